"""WebDataset's convention for tar shards: the files of a sample differ only after the first dot."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from nnabla_core.data.formats.columns import label_column
from nnabla_core.data.formats.files import File
from nnabla_core.data.source import Reading
from nnabla_core.errors import UserError


def one_picture_each(pictures: list[File], reading: Reading) -> list[File]:
    """Where each sample has several pictures, such as an image and a mask, the wanted ones."""
    samples = {_sample(file) for file in pictures}
    endings = sorted({_ending(file) for file in pictures})
    # Names like cat.1.jpg, cat.2.jpg have many endings for few samples, and are plain files.
    is_grid = len(pictures) == len(samples) * len(endings) and len(samples) > len(endings)
    wanted = reading.setting("image_column")
    if wanted is None and (len(endings) == 1 or not is_grid):
        return pictures
    if wanted not in endings:
        raise UserError(
            f"The samples in {reading.config.path} have the pictures {', '.join(endings[:9])}. "
            "Set data.image_column to one of them."
        )
    return [file for file in pictures if _ending(file) == wanted]


def companions(pictures: Sequence[File], others: Sequence[File]) -> list[File]:
    """The files that belong to a picture's sample, such as its label and its caption."""
    samples = {_sample(file) for file in pictures}
    return [file for file in others if _sample(file) in samples]


def sample_labels(
    pictures: Sequence[File], parts: Sequence[File], reading: Reading
) -> list[Any] | None:
    """Each picture's label, from its sample's .cls file or a field of its .json file."""
    if not parts:
        return None
    records = [file for file in parts if _ending(file) == "json"]
    endings = sorted({_ending(file) for file in parts} - {"json"})
    fields = list(_record(records[0])) if records else []
    column = label_column([*endings, *fields], str(reading.config.path), reading)
    if column is None:
        return None
    labels: dict[tuple[str, str, str], Any]
    if column in endings:
        labels = {_sample(file): file.read() for file in parts if _ending(file) == column}
    else:
        labels = {_sample(file): _record(file).get(column) for file in records}
    return [labels.get(_sample(file)) for file in pictures]


def _record(file: File) -> dict[str, Any]:
    try:
        record = json.loads(file.read())
    except ValueError as error:
        raise ValueError(f"{file.name} in {file.shard} is not JSON ({error})") from error
    return record if isinstance(record, dict) else {}


def _sample(file: File) -> tuple[str, str, str]:
    folder, _, name = file.name.rpartition("/")
    return file.shard, folder, name.partition(".")[0]


def _ending(file: File) -> str:
    return file.name.rpartition("/")[2].partition(".")[2]
