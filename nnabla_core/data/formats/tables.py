"""Parquet and Arrow tables with an image in each row, as Hugging Face's `datasets` writes them."""

from __future__ import annotations

import io
import json
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from typing import IO, Any, Callable

from nnabla_core.data.formats.files import File
from nnabla_core.data.formats.splits import shards_in_split
from nnabla_core.data.labels import column_named, label_column, labels_from
from nnabla_core.data.listing import Item, Labels, Listing, Opener, Reading
from nnabla_core.data.names import masks_among, names_masks
from nnabla_core.errors import UserError

_ROWS_AT_ONCE = 64
_READ_BUFFER_BYTES = 2**20
Finder = Callable[[str], "Opener | None"]
"""Gives the data set's file of a name, or None for a name that leads out of the data set."""


def table_listing(shards: Sequence[File], find: Finder, reading: Reading) -> Listing:
    """The rows of the wanted split. A row holds its picture, or names one that `find` gives."""
    if reading.config.image_column != "all":
        # A table counts as a folder of pictures.
        masks = masks_among([(*shard.parts, "rows") for shard in shards])
        shards = [shard for shard in shards if (*shard.parts, "rows") not in masks]
    shards = shards_in_split(shards, reading)
    _check_one_data_set(shards, reading)
    schema = _schema(shards[0])
    image_column = _image_column(schema, shards[0].name, reading)
    others = [name for name in schema.names if name not in _picture_columns(schema)]
    column = label_column(others, shards[0].name, reading)
    if column is None and reading.config.labels is None:
        named = [name for name in others if _class_names(schema, name)]
        column = named[0] if len(named) == 1 else None
        if column is None and others:
            reading.notices.append(f"There are no classes; data.labels may name one of {others}.")

    def items() -> Iterator[Item]:
        position = 0
        for shard in shards:
            for row, cell in enumerate(_cells(shard, image_column)):
                name = f"row {row} of {shard.name}"
                yield Item(position, name, partial(_open_cell, cell, name, shard, find))
                position += 1

    def read(column: str) -> list[Any]:
        return [cell for shard in shards for cell in _cells(shard, column)]

    size = sum(map(_row_count, shards))
    if size == 0:
        raise UserError(f"{reading.config.path} has no rows.")
    labels = None if column is None else _labels(shards, column, reading)
    return Listing(size, items, labels, columns={name: partial(read, name) for name in others})


def holds_pictures(table: File) -> bool:
    """Whether a table has a column of picture files."""
    return bool(_picture_columns(_schema(table)))


def table_rows(file: File) -> list[dict[str, Any]]:
    """All the rows of a small table."""
    with _opened(file) as (schema, batches):
        return [row for batch in batches(schema.names) for row in batch.to_pylist()]


def _labels(shards: Sequence[File], column: str, reading: Reading) -> Labels | None:
    names = _class_names(_schema(shards[0]), column)
    values = []
    for shard in shards:
        if _class_names(_schema(shard), column) != names:
            raise UserError(f"{shard.name} and {shards[0].name} name different classes.")
        # In a column with names, -1 marks a row that has no label.
        values += [None if names and cell == -1 else cell for cell in _cells(shard, column)]
    return labels_from(values, column, reading, names)


def _check_one_data_set(shards: Sequence[File], reading: Reading) -> None:
    """A repository may hold several versions of a data set, each with a shard of the same name."""
    first_shards = [shard for shard in shards if "-00000-of-" in shard.name]
    if len(first_shards) > 1 and (reading.config.split or "").partition("/")[0] != "all":
        raise UserError(
            f"{reading.config.path} holds several data sets or splits, as {first_shards[0].name} "
            f"and {first_shards[1].name}. Point data.path at one, or set data.split=all."
        )


def _picture_columns(schema: Any) -> list[str]:
    import pyarrow as pa

    def holds_files(kind: Any) -> bool:
        if pa.types.is_struct(kind):
            return bool(kind.get_field_index("bytes") >= 0)
        return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))

    return [field.name for field in schema if holds_files(field.type)]


def _image_column(schema: Any, origin: str, reading: Reading) -> str:
    columns = _picture_columns(schema)
    if not columns:
        raise UserError(f"None of the columns of {origin}, {schema.names}, holds picture files.")
    wanted = reading.setting("image_column")
    masks = [column for column in columns if names_masks(column)]
    if wanted in (None, "all"):
        usable = [column for column in columns if column not in masks] or columns
        wanted = usable[0] if len(usable) == 1 else column_named(usable, ("image", "img"))
    elif wanted not in columns and names_masks(wanted) and len(masks) == 1:
        wanted = masks[0]
    if wanted not in columns:
        raise UserError(
            f"{origin} has pictures in {', '.join(columns)}. Set data.image_column to one of them."
        )
    return str(wanted)


def _class_names(schema: Any, column: str) -> list[str]:
    """The names that `datasets` keeps for a ClassLabel column; none for any other."""
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    feature = described.get("info", {}).get("features", {}).get(column)
    return list(feature.get("names", [])) if isinstance(feature, dict) else []


def _open_cell(cell: Any, row: str, shard: File, find: Finder) -> IO[bytes]:
    if isinstance(cell, bytes):
        return io.BytesIO(cell)
    if cell and cell["bytes"] is not None:
        return io.BytesIO(cell["bytes"])
    if cell and cell.get("path"):
        open_file = find(posixpath.normpath(shard.path.parent / cell["path"]))
        if open_file is None:
            raise UserError(
                f"The picture of {row}, {cell['path']}, is not inside the data set, and so is not "
                "read. Store the pictures in the table, or in a folder beside it."
            )
        return open_file()
    raise ValueError("it has no image")


def _schema(shard: File) -> Any:
    with _opened(shard) as (schema, _):
        return schema


def _row_count(shard: File) -> int:
    with _opened(shard) as (_, batches):
        return sum(map(len, batches([])))


def _cells(shard: File, column: str) -> Iterator[Any]:
    with _opened(shard) as (schema, batches):
        if column not in schema.names:
            raise UserError(f"{shard.name} lacks the column '{column}', which other files have.")
        for batch in batches([column]):
            yield from batch.column(column).to_pylist()


@contextmanager
def _opened(shard: File) -> Iterator[tuple[Any, Callable[[list[str]], Iterable[Any]]]]:
    """A file's schema, and a function that yields its rows in batches, with these columns."""
    if find_spec("pyarrow") is None:
        raise UserError(
            f"Reading {shard.name} needs the extra 'parquet': "
            "run pip install '.[parquet]' in the checkout."
        )
    import pyarrow as pa
    from pyarrow import parquet

    with shard.open() as file:
        start = file.read(6)
        file.seek(0)
        try:
            if start.startswith(b"PAR1"):
                table = parquet.ParquetFile(file, buffer_size=_READ_BUFFER_BYTES)
                yield table.schema_arrow, partial(table.iter_batches, _ROWS_AT_ONCE, None)
            elif start == b"ARROW1":
                table = pa.ipc.open_file(file)
                yield table.schema, lambda _: map(table.get_batch, range(table.num_record_batches))
            else:
                stream = pa.ipc.open_stream(file)
                yield stream.schema, lambda _: stream
        except (pa.ArrowException, OSError) as error:
            raise UserError(
                f"{shard.name} is damaged, or is no Parquet or Arrow file ({error}). "
                "Download it again; in a git clone, run git lfs pull."
            ) from error
