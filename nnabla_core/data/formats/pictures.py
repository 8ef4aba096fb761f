"""Picture files. Their classes come from a list, from WebDataset samples or from sub-folders."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import takewhile

import numpy as np

from nnabla_core.data.formats import webdataset
from nnabla_core.data.formats.columns import labels_from
from nnabla_core.data.formats.files import File
from nnabla_core.data.formats.label_files import LABEL_FILES, listed_labels
from nnabla_core.data.formats.splits import Folders, chosen_by_split, split_level, split_named
from nnabla_core.data.source import Item, Labels, Reading, Source


def picture_source(pictures: list[File], others: list[File], reading: Reading) -> Source:
    """The pictures, in the order of their names. `others` are the files that lie with them."""
    config = reading.config
    pictures = sorted(pictures, key=lambda file: (file.shard, file.name))
    lists = [file for file in others if file.path.name.lower() in LABEL_FILES]
    parts = []
    if pictures[0].shard:
        parts = webdataset.companions(pictures, others)
        pictures = webdataset.one_picture_each(pictures, reading)
    _mention_strays(others, {*lists, *parts}, reading)

    all_names = {file.name for file in pictures}
    folders = [file.path.parts[:-1] for file in pictures]
    if config.split is not None or not config.legacy_reading:
        pictures, folders = _in_split(pictures, folders, reading)

    if config.labels == "folders" or (config.labels is None and config.legacy_reading):
        reading.setting("labels")
        labels = _folder_labels(folders, reading)
    else:
        listed = listed_labels(lists, reading)
        if listed is None:
            labels = _unlisted_labels(pictures, parts, folders, reading)
        elif listed:
            _mention_absent(sorted(listed.keys() - all_names), lists[0], reading)
            values = [listed.get(file.name) for file in pictures]
            labels = labels_from(values, lists[0].name, reading)
        else:  # an empty list says that there are no classes, whatever the folders
            labels = None

    def items() -> Iterator[Item]:
        as_stored = sorted(enumerate(pictures), key=lambda pair: (pair[1].shard, pair[1].offset))
        for position, file in as_stored:
            name = f"{file.name} in {file.shard}" if file.shard else file.name
            yield Item(position, name, file.open)

    return Source(len(pictures), items, labels)


def _in_split(
    pictures: list[File], folders: list[Folders], reading: Reading
) -> tuple[list[File], list[Folders]]:
    """The pictures of the wanted split, and their folders without the one that names it."""
    level = split_level(folders)
    if level is None:
        return pictures, folders
    splits = [split_named(parts[level]) if len(parts) > level else "" for parts in folders]
    chosen = chosen_by_split(splits, reading)
    folders = [parts[:level] + parts[level + 1 :] for parts in folders]
    return [pictures[index] for index in chosen], [folders[index] for index in chosen]


def _unlisted_labels(
    pictures: list[File], parts: list[File], folders: list[Folders], reading: Reading
) -> Labels | None:
    """Those of WebDataset samples, or else the sub-folders."""
    values = webdataset.sample_labels(pictures, parts, reading)
    if values is None:
        return _folder_labels(folders, reading)
    return labels_from(values, str(reading.config.path), reading)


def _folder_labels(folders: Sequence[Folders], reading: Reading) -> Labels | None:
    # Levels that all pictures share, such as the one folder that a zip wraps them in.
    shared = len(list(takewhile(lambda level: len(set(level)) == 1, zip(*folders))))
    tops = [parts[shared] if len(parts) > shared else None for parts in folders]
    if None in tops:
        if any(tops):
            reading.warnings.append(
                "Some pictures lie outside the sub-folders, so there are no classes."
            )
        return None
    classes, positions = np.unique(np.array(tops), return_inverse=True)
    return Labels(positions, classes.tolist())


def _mention_strays(others: Sequence[File], used: set[File], reading: Reading) -> None:
    strays = [file.name for file in others if file not in used]
    if strays:
        reading.warnings.append(
            f"Passed over {len(strays)} files that are not pictures, as {strays[0]}."
        )


def _mention_absent(names: Sequence[str], first_list: File, reading: Reading) -> None:
    if names:
        reading.warnings.append(
            f"{first_list.path.name} names {len(names):,} pictures that are not there, "
            f"as {names[0]}."
        )
