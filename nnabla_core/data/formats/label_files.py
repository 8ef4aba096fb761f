"""Classes that are listed beside the pictures: in dataset.json or a metadata table."""

from __future__ import annotations

import csv
import io
import json
import posixpath
import re
from collections.abc import Sequence
from typing import Any

from nnabla_core.data.formats.columns import column_named, label_column
from nnabla_core.data.formats.files import File, normalised
from nnabla_core.data.formats.tables import table_rows
from nnabla_core.data.source import Reading
from nnabla_core.errors import UserError

LABEL_FILES = ("dataset.json", "metadata.csv", "metadata.jsonl", "metadata.parquet")
_FILE_COLUMNS = ("file_name", "file", "path", "file_path", "image", "image_path")
_DELIMITERS = ",;\t|"
_REMEDY = "Correct it, or set data.labels=folders to pass it over."


def listed_labels(lists: Sequence[File], reading: Reading) -> dict[str, Any] | None:
    """The label of each picture that these files name; None if none is a list of labels."""
    labels: dict[str, Any] = {}
    has_list = False
    for file in lists:
        try:
            is_nvidia = file.path.name.lower() == "dataset.json"
            pairs = _nvidia_pairs(file, reading) if is_nvidia else _metadata_pairs(file, reading)
        except UserError:
            raise
        except (ValueError, csv.Error) as error:
            raise UserError(f"Cannot read {file.name}: {error}. {_REMEDY}") from error
        has_list = has_list or pairs is not None
        for name, label in pairs or ():
            relative = normalised(str(name)).strip().replace("\\", "/")
            full_name = posixpath.normpath(file.path.parent / relative)
            if labels.setdefault(full_name, label) != label:
                raise UserError(
                    f"{file.name} gives {name} the class {label!r}, but it already has "
                    f"{labels[full_name]!r}. {_REMEDY}"
                )
    return labels if has_list else None


def _nvidia_pairs(file: File, reading: Reading) -> list[Any] | None:
    """StyleGAN's dataset_tool.py writes {"labels": [[name, label], ...]}, or null for none."""
    content = json.loads(file.read())
    if isinstance(content, dict) and "labels" in content:
        pairs = content["labels"] or []
        if isinstance(pairs, list) and all(map(_is_pair, pairs)):
            return pairs
    reading.warnings.append(
        f'{file.name} is passed over: it is not {{"labels": [[file name, label], ...]}}.'
    )
    return None


def _is_pair(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2


def _metadata_pairs(file: File, reading: Reading) -> list[Any] | None:
    """Hugging Face's image folders have a row for each picture, with its file_name."""
    rows = _rows(file)
    columns = list(dict.fromkeys(column for row in rows for column in row))
    names = column_named(columns, _FILE_COLUMNS)
    labels = label_column(columns, file.name, reading)
    if names is None or labels is None:
        lacking = "file_name" if names is None else "label (data.labels names another)"
        reading.warnings.append(
            f"{file.name} is passed over: its columns, {columns}, do not include {lacking}."
        )
        return None
    pairs = [(row[names], row.get(labels)) for row in rows if row.get(names)]
    if not pairs:
        raise ValueError(f"its column {names} is empty")
    return pairs


def _rows(file: File) -> list[dict[str, Any]]:
    suffix = file.path.suffix.lower()
    if suffix == ".parquet":
        return table_rows(file)
    try:
        text = file.read().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text") from None
    return _csv_rows(text) if suffix == ".csv" else _json_rows(text)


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
    return column_named(re.split(f"[{_DELIMITERS}]", line), _FILE_COLUMNS) is not None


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
