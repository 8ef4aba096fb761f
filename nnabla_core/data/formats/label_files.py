"""Columns that are listed beside the pictures: in dataset.json or a metadata table."""

from __future__ import annotations

import csv
import io
import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

from nnabla_core.data.formats.files import File, normalised
from nnabla_core.data.formats.tables import table_rows
from nnabla_core.data.labels import column_named, label_column
from nnabla_core.data.listing import Columns, Reading
from nnabla_core.errors import UserError
from nnabla_core.io.pictures import has_picture_suffix

_CELEBA_FILES = ("list_attr_celeba.txt", "list_attr_celeba.csv")
LABEL_FILES = ("dataset.json", "metadata.csv", "metadata.jsonl", "metadata.parquet", *_CELEBA_FILES)
_FILE_COLUMNS = ("file_name", "file", "path", "file_path", "image", "image_path", "image_id", "id")
_DELIMITERS = ",;\t|"
_REMEDY = "Correct it, or set data.labels to folders or none to pass it over."
_Row = dict[str, Any]


def listed_columns(
    lists: Sequence[File],
    pictures: Sequence[File],
    found: Sequence[File],
    reading: Reading,
    must_be_readable: bool,
) -> Columns:
    """What these lists say of `pictures`. A row only ever stands for one of the `found` files."""
    rows: dict[str, list[_Row]] = defaultdict(list)
    columns: dict[str, None] = {}
    for file in lists:
        try:
            header, named_rows = _named_rows(file, reading)
            names = _pictures_named([name for name, _ in named_rows], file, found, reading)
        except (ValueError, csv.Error) as error:
            if must_be_readable:
                cause = str(error).rstrip(".")
                raise UserError(f"Cannot read {file.name}: {cause}. {_REMEDY}") from error
            continue
        columns.update(dict.fromkeys(header))
        for name, (_, row) in zip(names, named_rows):
            if name is not None:
                rows[name].append(row)

    def value(picture: File, column: str) -> Any:
        first, *others = [row[column] for row in rows[picture.name] if column in row] or [None]
        for other in others:
            if other != first:
                raise UserError(
                    f"{lists[0].path.name} gives {picture.name} the {column} {other!r}, but it "
                    f"already has {first!r}. {_REMEDY}"
                )
        return first

    def read(column: str) -> list[Any]:
        return [value(picture, column) for picture in pictures]

    return {column: partial(read, column) for column in columns}


def _pictures_named(
    written: list[str], file: File, found: Sequence[File], reading: Reading
) -> list[str | None]:
    """The picture that each row names, by its path or, in a list without paths, its own name."""
    folder = posixpath.dirname(file.name)
    inside = [p.name for p in found if p.name.startswith(f"{folder}/") or not folder]
    paths = [normalised(name).strip().replace("\\", "/") for name in written]
    paths = [posixpath.normpath(posixpath.join(folder, path)) for path in paths]
    exact = {picture.name for picture in found}
    names: list[str | None] = []
    for key in (_loose, lambda path: _loose(posixpath.basename(path))):
        candidates = defaultdict(list)
        for name in inside:
            candidates[key(name)].append(name)
        unique = {loose: name for loose, (name, *others) in candidates.items() if not others}
        names = [path if path in exact else unique.get(key(path)) for path in paths]
        if any(names):
            break
    absent = [name for name, picture in zip(written, names) if picture is None]
    if absent and inside and len(absent) == len(written):
        raise ValueError(f"it names none of the pictures. It has {absent[0]}, for {inside[0]}")
    if absent:
        reading.warnings.append(
            f"{file.name} names {len(absent):,} pictures that are not there, as {absent[0]}."
        )
    return names


def _loose(name: str) -> str:
    return (name.rpartition(".")[0] if has_picture_suffix(name) else name).casefold()


def _named_rows(file: File, reading: Reading) -> tuple[list[str], list[tuple[str, _Row]]]:
    """A list's columns, and each row with the file name in it."""
    if file.path.name.lower() == "dataset.json":
        return _nvidia_rows(file, reading)
    rows = _rows(file)
    columns = list(dict.fromkeys(column for row in rows for column in row))
    names = column_named(columns, _FILE_COLUMNS)
    if names is None:
        if label_column(columns, file.name, reading) is not None:
            raise ValueError(f"its columns, {columns}, do not include file_name")
        reading.notices.append(f"Passed over {file.name}, which has no column file_name.")
        return [], []
    named_rows = [(str(row[names]), row) for row in rows if row.get(names) not in (None, "")]
    if not named_rows:
        raise ValueError(f"its column {names} is empty")
    return [column for column in columns if column and column != names], named_rows


def _nvidia_rows(file: File, reading: Reading) -> tuple[list[str], list[tuple[str, _Row]]]:
    """StyleGAN's dataset_tool.py writes {"labels": [[name, label], ...]}, or null for none."""
    content = json.loads(file.read())
    pairs = content.get("labels", False) if isinstance(content, dict) else False
    if isinstance(pairs, dict) and all(map(has_picture_suffix, pairs)):
        pairs = list(map(list, pairs.items()))
    if pairs is None or (isinstance(pairs, list) and all(map(_is_pair, pairs))):
        return ["label"], [(str(name), {"label": label}) for name, label in pairs or ()]
    reading.notices.append(f'Passed over {file.name}: it is not {{"labels": [[file, label]]}}.')
    return [], []


def _is_pair(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2


def _rows(file: File) -> list[dict[str, Any]]:
    suffix = file.path.suffix.lower()
    if suffix == ".parquet":
        return table_rows(file)
    try:
        text = file.read().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text") from None
    return {".csv": _csv_rows, ".jsonl": _json_rows, ".txt": _celeba_rows}[suffix](text)


def _celeba_rows(text: str) -> list[dict[str, Any]]:
    """A line with the count, a line of column names, and then a file name and values in each."""
    _, header, *rows = (line.split() for line in text.strip().splitlines())
    return [dict(zip(["file_name", *header], row)) for row in rows]


def _csv_rows(text: str) -> list[dict[str, Any]]:
    """The rows under the header. A spreadsheet may have put a title above it."""
    lines = io.StringIO(text, newline="").readlines() or [""]
    skipped = next((number for number, line in enumerate(lines) if _is_header(line)), 0)
    delimiter = max(_DELIMITERS, key=lines[skipped].count)
    reader = csv.DictReader(lines[skipped:], delimiter=delimiter, skipinitialspace=True)
    rows = []
    for row in reader:
        if any(cell.strip() for cell in row.pop(None, ())):
            raise ValueError(f"line {skipped + reader.line_num} has more cells than the header")
        rows.append(row)
    return rows


def _is_header(line: str) -> bool:
    cells = [cell for cell in re.split(f"[{_DELIMITERS}]", line) if cell.strip()]
    return len(cells) > 1 and column_named(cells, _FILE_COLUMNS) is not None


def _json_rows(text: str) -> list[dict[str, Any]]:
    rows = []
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        try:
            row = json.loads(line) if line.strip() else {}
        except ValueError:
            row = None
        if not isinstance(row, dict):
            raise ValueError(f"line {number} is not a JSON object")
        rows.append(row)
    return rows
