"""The binary version of CIFAR-10 and CIFAR-100: rows of label bytes, then 3 x 32 x 32 pixels."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from nnabla_core.data.formats.files import File
from nnabla_core.data.formats.splits import shards_in_split
from nnabla_core.data.labels import label_column, labels_from
from nnabla_core.data.listing import Item, Listing, Reading
from nnabla_core.errors import UserError

BATCH_NAME = re.compile(r"(?P<ten>data_batch_\d+|test_batch)\.bin|(train|test)\.bin")
NAME_FILES = {
    "label": "batches.meta.txt",
    "coarse_label": "coarse_label_names.txt",
    "fine_label": "fine_label_names.txt",
}
_SHAPE = (3, 32, 32)


def cifar_listing(batches: Sequence[File], others: Sequence[File], reading: Reading) -> Listing:
    """The batches of the wanted split. `others` may hold the names of the classes."""
    batches = shards_in_split(batches, reading)
    is_cifar_10 = "batch" in batches[0].path.name
    columns = ["label"] if is_cifar_10 else ["coarse_label", "fine_label"]
    column = label_column(columns, batches[0].name, reading)
    row_type = np.dtype([*((name, "u1") for name in columns), ("image", "u1", _SHAPE)])

    def rows(batch: File) -> np.ndarray:
        content = batch.read()
        if not content or len(content) % row_type.itemsize:
            raise UserError(
                f"{batch.name} is cut short, or is no CIFAR batch: its {len(content):,} bytes "
                f"are no whole number of rows of {row_type.itemsize:,}."
            )
        return np.frombuffer(content, row_type)

    def items() -> Iterator[Item]:
        images = (image for batch in batches for image in rows(batch)["image"])
        for position, image in enumerate(images):
            yield Item(position, f"image {position}", image.transpose(1, 2, 0))

    def read(name: str) -> list[int]:
        return [label for batch in batches for label in rows(batch)[name].tolist()]

    values = read(column or columns[0])
    labels = None
    if column is not None:
        name_files = [file for file in others if file.path.name == NAME_FILES[column]]
        names = name_files[0].read().decode().split() if name_files else []
        labels = labels_from(values, column, reading, names)
    return Listing(len(values), items, labels, columns={c: partial(read, c) for c in columns})
