"""Find out what a path holds, and hand it to the reader of that format."""

from __future__ import annotations

import re
import tarfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from nnabla_core.data.decoding import holds_picture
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
from nnabla_core.data.formats.pictures import picture_listing
from nnabla_core.data.formats.splits import HUB_SHARD, shards_in_split
from nnabla_core.data.formats.tables import Finder, holds_pictures, table_listing
from nnabla_core.data.listing import Listing, Opener, Reading
from nnabla_core.errors import UserError
from nnabla_core.io.pictures import has_picture_suffix

# `datasets` keeps the results of its `map` calls beside the data, as cache-*.arrow.
_TABLE_NAME = re.compile(r"(?!cache-).*\.(parquet|arrow|feather)", re.IGNORECASE)
_NUMBERED_TAR = re.compile(r"(.*[-_])?0\d{2,}\.tar", re.IGNORECASE)
_MOST_ILLUSTRATIONS = 20
_TABLE_SIGNATURES = (b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")


@contextmanager
def open_listing(path: Path, reading: Reading) -> Iterator[Listing]:
    """The images at `path`. A failure to read them, inside the block too, is a UserError."""
    try:
        with ExitStack() as stack:
            if path.is_dir():
                files = [on_disk(path, name) for name in list_folder(path)]
                yield _listing_of_files(files, reading, stack, _finder_in(path, reading))
            else:
                yield _listing_of_one_file(path, reading, stack)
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


def _listing_of_one_file(path: Path, reading: Reading, stack: ExitStack) -> Listing:
    """Goes by the contents as well as the name, which a file in a download cache may lack."""
    file = on_disk(path.parent, path.name)
    suffix = path.suffix.lower()
    with file.open() as opened:
        start = opened.read(6)
    if cifar.BATCH_NAME.fullmatch(path.name):
        beside = [on_disk(path.parent, other.name) for other in files_at(path)]
        return cifar.cifar_listing([file], beside, reading)
    if suffix == ".npy" or start == b"\x93NUMPY":
        return arrays.npy_listing(path, reading)
    if suffix in (".npz", ".zip") or start.startswith(b"PK\x03\x04"):
        archive = stack.enter_context(zipfile.ZipFile(path))
        names = archive.namelist()
        if suffix == ".npz" or (names and all(name.endswith(".npy") for name in names)):
            return arrays.npz_listing(path, archive, reading)
        return _listing_of_files(zip_files(archive), reading, stack)
    if _TABLE_NAME.fullmatch(path.name) or start.startswith(_TABLE_SIGNATURES):
        return table_listing([file], _finder_in(path.parent, reading), reading)
    if TAR_NAME.fullmatch(path.name) or tarfile.is_tarfile(path):
        members = stack.enter_context(TarReader()).files([file])
        return _listing_of_files(members, reading, stack)
    if has_picture_suffix(path.name) or holds_picture(file.open):
        return picture_listing([file], [], reading)
    return arrays.idx_listing(path, reading)


def _listing_of_files(
    files: list[File], reading: Reading, stack: ExitStack, find: Finder | None = None
) -> Listing:
    """The images among the files of an archive or, with its `find`, of a folder."""
    pictures: list[File] = []
    others: list[File] = []
    for file in files:
        name = file.path.name
        is_picture = has_picture_suffix(name) or ("." not in name and holds_picture(file.open))
        (pictures if is_picture else others).append(file)
    if pictures:
        if not _are_illustrations(pictures, others, reading):
            return picture_listing(pictures, others, reading)
        reading.notices.append(f"Reading the shards, not the {len(pictures):,} picture files.")

    tables = _named(others, _TABLE_NAME)
    if tables:
        return table_listing(tables, find or {file.name: file.open for file in files}.get, reading)
    batches = _named(others, cifar.BATCH_NAME)
    if batches:
        return cifar.cifar_listing(batches, others, reading)
    shards = _named(others, TAR_NAME)
    if shards:
        members = stack.enter_context(TarReader()).files(shards_in_split(shards, reading))
        return _listing_of_files(members, reading, stack)
    raise UserError(_nothing_to_read(files, reading))


def _are_illustrations(pictures: list[File], others: list[File], reading: Reading) -> bool:
    """Whether pictures only illustrate the README of a repository whose data lies in shards."""
    if reading.config.image_column == "all":
        return False
    if _named(others, HUB_SHARD):
        return True
    if len(pictures) > _MOST_ILLUSTRATIONS:
        return False
    tables = [t for t in _named(others, _TABLE_NAME) if t.path.name.lower() not in LABEL_FILES]
    return bool(_named(others, _NUMBERED_TAR)) or any(map(holds_pictures, tables))


def _finder_in(folder: Path, reading: Reading) -> Finder:
    root = folder.resolve()

    def find(name: str) -> Opener | None:
        path = (root / name).resolve()
        if not path.is_relative_to(root):
            return None
        reading.named_files.append(str(path))
        return lambda: path.open("rb")

    return find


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
