"""Picture files. Their classes come from a list, from WebDataset samples or from sub-folders."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np

from nnabla_core.data.formats.files import ARCHIVE_ERRORS, File
from nnabla_core.data.formats.label_files import LABEL_FILES, listed_columns
from nnabla_core.data.formats.splits import pictures_in_split, without_masks
from nnabla_core.data.labels import label_column, labels_from, labels_of
from nnabla_core.data.listing import Columns, Item, Labels, Listing, Reading
from nnabla_core.data.names import Parts, names_masks
from nnabla_core.data.tiff import tiff_pages
from nnabla_core.errors import UserError


def picture_listing(found: list[File], others: list[File], reading: Reading) -> Listing:
    """The pictures, in the order of their names. `others` are the files that lie with them."""
    found = sorted(found, key=lambda file: (file.shard, file.name))
    samples = set(map(_sample, found))
    sidecars = [file for file in others if _sample(file) in samples]
    lists = [file for file in others if file.path.name.lower() in LABEL_FILES]
    _mention_strays(others, {*lists, *sidecars}, reading)
    files, folders = pictures_in_split(_one_picture_each(found, sidecars, reading), reading)

    as_stored = sorted(range(len(files)), key=lambda i: (files[i].shard, files[i].offset))
    pages = np.ones(len(files), int)
    pages[as_stored] = [_page_count(files[index]) for index in as_stored]
    starts = np.cumsum(pages) - pages
    owners = np.repeat(np.arange(len(files)), pages)
    pictures = [files[owner] for owner in owners]
    names = [name for file, count in zip(files, pages) for name in _page_names(file, count)]

    def items() -> Iterator[Item]:
        for index in as_stored:
            file = files[index]
            start = int(starts[index])
            place = f" in {file.shard}" if file.shard else ""
            if pages[index] == 1:
                yield Item(start, names[start] + place, file.open)
                continue
            with file.open() as opened, tiff_pages(opened) as contents:
                for position, page in enumerate(contents, start):
                    yield Item(position, names[position] + place, page)

    by_folders = reading.config.labels in ("folders", "none")
    listed = listed_columns(lists, pictures, found, reading, must_be_readable=not by_folders)
    beside = _sidecar_columns(pictures, sidecars)
    # Outside WebDataset, a .json or .txt file beside a picture holds boxes or a caption.
    labelling = {**(beside if found[0].shard else {}), **listed}
    origin = lists[0].name if listed else str(reading.config.path)
    column = label_column(labelling, origin, reading) if labelling and not by_folders else None
    if column is not None:
        labels = labels_from(labelling[column](), column, reading)
    else:
        if labelling and not by_folders:
            reading.notices.append(f"data.labels may name a column: {', '.join(labelling)}.")
        labels = _folder_labels([folders[owner] for owner in owners], reading)
    return Listing(len(pictures), items, labels, names, {**beside, **listed})


def _page_count(file: File) -> int:
    if file.path.suffix.lower() in (".tif", ".tiff", ""):
        # An unreadable file is reported when it is decoded.
        with suppress(*ARCHIVE_ERRORS), file.open() as opened, tiff_pages(opened) as pages:
            return len(pages)
    return 1


def _page_names(file: File, count: int) -> list[str]:
    if count == 1:
        return [file.name]
    stem, _, suffix = file.name.rpartition(".")
    return [f"{stem} (page {number}).{suffix}" for number in range(1, count + 1)]


def _folder_labels(folders: Sequence[Parts], reading: Reading) -> Labels | None:
    """The top sub-folders, below any that wrap all the pictures but a few loose ones."""
    if reading.config.labels in ("folders", "none") and reading.setting("labels") == "none":
        return None
    depth = _shared_depth(folders)
    inner = [parts for parts in folders if len(parts) > depth]
    if 2 * len(inner) > len(folders):
        depth = _shared_depth(inner)
    tops = [parts[depth] if len(parts) > depth else None for parts in folders]
    return labels_of(tops, "folders")


def _shared_depth(folders: Sequence[Parts]) -> int:
    return len(list(takewhile(lambda level: len(set(level)) == 1, zip(*set(folders)))))


def _mention_strays(others: Sequence[File], used: set[File], reading: Reading) -> None:
    strays = [file.name for file in others if file not in used]
    if strays:
        reading.notices.append(
            f"Passed over {len(strays):,} files that are not pictures, as {strays[0]}."
        )


def _sample(file: File) -> tuple[str, str, str]:
    """What a picture shares with its sidecars. In a tar, as in WebDataset, a name's first part."""
    folder, _, name = file.name.rpartition("/")
    return file.shard, folder, name.partition(".")[0] if file.shard else file.parts[-1]


def _ending(file: File) -> str:
    """The rest of the name, which is WebDataset's name for the field."""
    name = file.name.rpartition("/")[2]
    return name[len(_sample(file)[2]) + 1 :].lower().replace("jpeg", "jpg")


def _one_picture_each(pictures: list[File], sidecars: list[File], reading: Reading) -> list[File]:
    """Without masks, and where WebDataset samples have several pictures, the wanted ones."""
    wanted = reading.config.image_column
    if wanted == "all" or not pictures[0].shard:
        return without_masks(pictures, reading)
    if wanted is not None:
        field = wanted.lower().replace("jpeg", "jpg")
        chosen = [f for f in pictures if field in (_ending(f), _ending(f).rpartition(".")[0])]
        if chosen:
            reading.setting("image_column")
            return chosen
        if names_masks(wanted):
            return without_masks(pictures, reading)
    else:
        pictures = without_masks(pictures, reading)
    endings = sorted(set(map(_ending, pictures)))
    sizes = Counter(map(_sample, pictures))
    with_several = sum(size > 1 for size in sizes.values())
    # Names like cat.1.jpg, cat.2.jpg have many endings for few samples, and are plain files.
    are_plain = len(sizes) <= len(endings) and any(
        ending[0].isdecimal() for ending in endings if ending
    )
    is_usual = with_several > 0 and (bool(sidecars) or 10 * with_several >= len(sizes))
    if wanted is None and (are_plain or not is_usual):
        return pictures
    raise UserError(
        f"The samples in {reading.config.path} have the pictures {', '.join(endings[:9])}. "
        "Set data.image_column to one of them, or to all."
    )


def _sidecar_columns(pictures: Sequence[File], sidecars: Sequence[File]) -> Columns:
    """A column for each ending, such as cls or txt, and in a tar for each field of the json."""
    by_ending = defaultdict(list)
    for file in sidecars:
        by_ending[_ending(file)].append(file)

    def read(ending: str, field: str | None = None) -> list[Any]:
        files = by_ending[ending]
        values = {_sample(f): _text(f) if field is None else _record(f).get(field) for f in files}
        return [values.get(_sample(file)) for file in pictures]

    records = [file for file in by_ending.get("json", []) if file.shard]
    fields = dict.fromkeys(field for file in records[:100] for field in _record(file))
    columns = {field: partial(read, "json", field) for field in fields}
    return {**columns, **{ending: partial(read, ending) for ending in by_ending}}


def _text(file: File) -> str:
    try:
        return file.read().decode("utf-8-sig").strip()
    except UnicodeDecodeError:
        raise UserError(f"{file.name} is not UTF-8 text. Save it as UTF-8.") from None


def _record(file: File) -> dict[str, Any]:
    try:
        record = json.loads(file.read())
    except ValueError as error:
        raise ValueError(f"{file.name} in {file.shard} is not JSON ({error})") from error
    return record if isinstance(record, dict) else {}
