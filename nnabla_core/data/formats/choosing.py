"""Find out what a path holds, and hand it to the reader of that format."""

from __future__ import annotations

import re
import tarfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from nnabla_core.data.decoding import has_picture_suffix, holds_picture
from nnabla_core.data.formats import arrays, cifar
from nnabla_core.data.formats.files import (
    ARCHIVE_ERRORS,
    TAR_NAME,
    File,
    TarReader,
    list_folder,
    on_disk,
    zip_files,
)
from nnabla_core.data.formats.label_files import LABEL_FILES
from nnabla_core.data.formats.pictures import picture_source
from nnabla_core.data.formats.splits import HUB_SHARD, shards_in_split
from nnabla_core.data.formats.tables import table_source
from nnabla_core.data.source import Item, Reading, Source
from nnabla_core.errors import UserError

# `datasets` keeps the results of its `map` calls beside the data, as cache-*.arrow.
_TABLE_NAME = re.compile(r"(?!cache-).*\.(parquet|arrow|feather)", re.IGNORECASE)
_TABLE_SIGNATURES = (b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")


@contextmanager
def open_source(path: Path, reading: Reading) -> Iterator[Source]:
    """The images at `path`. A failure to read them, inside the block too, is a UserError."""
    try:
        with ExitStack() as stack:
            if path.is_dir():
                files = [on_disk(path, name) for name in list_folder(path)]
                yield _source_of_files(files, path, reading, stack)
            else:
                yield _source_of_one_file(path, reading, stack)
    except UserError:
        raise
    except ARCHIVE_ERRORS as error:
        raise UserError(f"Cannot read data.path {path}: {error}.") from error


def files_at(path: Path) -> list[Path]:
    """The files of a folder; or one file, and those beside it that hold its labels."""
    if path.is_dir():
        return [path / name for name in list_folder(path)]
    beside = [arrays.idx_labels_path(path), *map(path.with_name, cifar.NAME_FILES.values())]
    return [path, *(file for file in beside if file is not None and file.is_file())]


def may_be_read(name: str) -> bool:
    """Whether the contents of a file in a folder can matter, unlike those of a log, say."""
    patterns = (_TABLE_NAME, TAR_NAME, cifar.BATCH_NAME)
    return (
        has_picture_suffix(name)
        or "." not in name
        or name.lower() in (*LABEL_FILES, *cifar.NAME_FILES.values())
        or any(pattern.fullmatch(name) for pattern in patterns)
    )


def _source_of_one_file(path: Path, reading: Reading, stack: ExitStack) -> Source:
    """Goes by the contents as well as the name, which a file in a download cache may lack."""
    file = on_disk(path.parent, path.name)
    suffix = path.suffix.lower()
    with file.open() as opened:
        start = opened.read(6)
    if cifar.BATCH_NAME.fullmatch(path.name):
        beside = [on_disk(path.parent, other.name) for other in files_at(path)]
        return cifar.cifar_source([file], beside, reading)
    if suffix == ".npy" or start == b"\x93NUMPY":
        return arrays.npy_source(path)
    if suffix in (".npz", ".zip") or start.startswith(b"PK\x03\x04"):
        archive = stack.enter_context(zipfile.ZipFile(path))
        names = archive.namelist()
        if suffix == ".npz" or (names and all(name.endswith(".npy") for name in names)):
            return arrays.npz_source(path, archive, reading)
        return _source_of_files(zip_files(archive), path.parent, reading, stack)
    if _TABLE_NAME.fullmatch(path.name) or start.startswith(_TABLE_SIGNATURES):
        return table_source([file], path.parent, reading)
    if TAR_NAME.fullmatch(path.name) or tarfile.is_tarfile(path):
        members = stack.enter_context(TarReader()).files([file])
        return _source_of_files(members, path.parent, reading, stack)
    if has_picture_suffix(path.name) or holds_picture(file.open):
        return Source(1, lambda: iter([Item(0, file.name, file.open)]))
    return arrays.idx_source(path)


def _source_of_files(files: list[File], folder: Path, reading: Reading, stack: ExitStack) -> Source:
    legacy = reading.config.legacy_reading
    pictures = []
    others = []
    for file in files:
        lacks_suffix = "." not in file.name.rpartition("/")[2] and not legacy
        if has_picture_suffix(file.name) or (lacks_suffix and holds_picture(file.open)):
            pictures.append(file)
        else:
            others.append(file)

    # Pictures beside the shards of a Hugging Face repository only illustrate its README.
    has_hub_shards = not legacy and bool(_named(others, HUB_SHARD))
    if pictures and not has_hub_shards:
        return picture_source(pictures, others, reading)
    tables = _named(others, _TABLE_NAME)
    if tables:
        if pictures:
            reading.warnings.append(f"Reading the tables, not the {len(pictures)} picture files.")
        return table_source(tables, folder, reading)
    batches = _named(others, cifar.BATCH_NAME)
    if batches:
        return cifar.cifar_source(batches, others, reading)
    shards = _named(others, TAR_NAME)
    if shards:
        members = stack.enter_context(TarReader()).files(shards_in_split(shards, reading))
        return _source_of_files(members, folder, reading, stack)
    raise UserError(_nothing_to_read(files, reading))


def _named(files: Sequence[File], pattern: re.Pattern[str]) -> list[File]:
    matching = [file for file in files if pattern.fullmatch(file.path.name)]
    return sorted(matching, key=lambda file: file.name)


def _nothing_to_read(files: Sequence[File], reading: Reading) -> str:
    path = reading.config.path
    if any(file.path.name in ("batches.meta", "meta") for file in files):
        return f"{path} looks like CIFAR's pickles, which are not read. Get its binary version."
    found = f" It holds {', '.join(file.name for file in files[:5])}." if files else ""
    return (
        f"There are no picture files in {path}.{found} Point data.path at pictures, at Parquet, "
        "Arrow or tar files, or at one .npz, .npy or IDX file."
    )
