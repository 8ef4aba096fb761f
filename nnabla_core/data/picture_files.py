"""Folders and zip archives of picture files. The top sub-folders are the classes."""

from __future__ import annotations

import io
import os
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import IO, Callable

import numpy as np

from nnabla_core.data.decoding import DECODING_ERRORS, SUFFIXES, Target, decode
from nnabla_core.data.source import Decoded, Source, Unreadable
from nnabla_core.errors import UserError

MAX_MEMBER_BYTES = 512 * 2**20
# RuntimeError is zipfile's word for an encrypted member.
_READING_ERRORS = (*DECODING_ERRORS, zipfile.BadZipFile, zlib.error, RuntimeError)


def list_folder(folder: Path) -> list[str]:
    """Relative names of the files that are not hidden. Links are followed, but not in circles."""

    def walk(directory: Path, above: frozenset[Path]) -> Iterator[str]:
        if (real := directory.resolve()) not in above:
            for entry in os.scandir(directory):
                if _is_hidden(entry.name):
                    continue
                if entry.is_dir():
                    inside = walk(Path(entry.path), above | {real})
                    yield from (f"{entry.name}/{name}" for name in inside)
                else:
                    yield entry.name

    return sorted(walk(folder, frozenset()))


def is_picture(name: str) -> bool:
    return bool(SUFFIXES.fullmatch(os.path.splitext(name)[1][1:]))


def folder_source(folder: Path) -> Source:
    return _source(folder, list_folder(folder), lambda name: (folder / name).open("rb"))


def zip_source(path: Path, archive: zipfile.ZipFile) -> Source:
    members = {_member_name(member): member for member in archive.infolist()}

    def open_member(name: str) -> IO[bytes]:
        if members[name].file_size > MAX_MEMBER_BYTES:
            raise ValueError(f"it expands to more than {MAX_MEMBER_BYTES >> 20} MiB")
        with archive.open(members[name]) as member:
            return io.BytesIO(member.read(members[name].file_size + 1))

    files = [name for name in members if not name.endswith("/")]
    visible = [n for n in files if not any(map(_is_hidden, PurePosixPath(n).parts))]
    return _source(path, visible, open_member)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def _member_name(member: zipfile.ZipInfo) -> str:
    name = member.filename.replace("\\", "/")
    if not member.flag_bits & 0x800:  # many archivers write UTF-8 names without saying so
        with suppress(UnicodeError):
            return name.encode("cp437").decode("utf-8")
    return name


def _source(path: Path, files: list[str], open_file: Callable[[str], IO[bytes]]) -> Source:
    # macOS stores accents decomposed; the order and the classes should not depend on that.
    names = sorted(filter(is_picture, files), key=_normalised)
    if not names:
        found = f" It holds {', '.join(files[:5])}." if files else ""
        raise UserError(
            f"There are no picture files in {path}.{found} Point data.path at a folder or zip "
            "of pictures, or at one .npz, .npy or IDX file."
        )

    def decode_all(target: Target) -> Iterator[Decoded]:
        for name in names:
            try:
                with open_file(name) as file:
                    yield decode(file, target)
            except _READING_ERRORS as error:
                yield Unreadable(name, getattr(error, "strerror", None) or str(error))

    notes = []
    if strays := [name for name in files if not is_picture(name)]:
        notes.append(f"Passed over {len(strays)} files that are not pictures, as {strays[0]}.")
    folders = [PurePosixPath(_normalised(name)).parts[:-1] for name in names]
    # Levels that all pictures share, such as the one folder that a zip wraps them in.
    shared = len(list(takewhile(lambda level: len(set(level)) == 1, zip(*folders))))
    tops = [parts[shared] if len(parts) > shared else None for parts in folders]
    if None in tops:
        if any(tops):
            notes.append("Some pictures lie outside the sub-folders, so there are no classes.")
        return Source(len(names), decode_all, notes=notes)
    classes, labels = np.unique(np.array(tops), return_inverse=True)
    return Source(len(names), decode_all, labels, classes.tolist(), notes)


def _normalised(name: str) -> str:
    readable = name.encode("utf-8", "backslashreplace").decode()
    return unicodedata.normalize("NFC", readable)
