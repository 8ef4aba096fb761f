"""The files in a folder, a zip or tar archives, behind one interface."""

from __future__ import annotations

import io
import lzma
import os
import re
import tarfile
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from nnabla_core.data.listing import Opener
from nnabla_core.io.outputs import is_run

MAX_MEMBER_BYTES = 512 * 2**20
# RuntimeError is zipfile's word for an encrypted member.
ARCHIVE_ERRORS = (
    OSError,
    ValueError,
    EOFError,
    RuntimeError,
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
)
TAR_NAME = re.compile(r".*\.(tar|tar\.(gz|bz2|xz)|tgz|tbz2|txz)", re.IGNORECASE)


class File(NamedTuple):
    """A file, by its name from the top of its folder or archive."""

    name: str
    open: Opener
    shard: str = ""
    """The tar archive that holds it."""
    offset: int = 0
    """Its place in that archive. A compressed one can only be read quickly in this order."""

    @property
    def path(self) -> PurePosixPath:
        """The name, to take apart."""
        return PurePosixPath(self.name)

    @property
    def parts(self) -> tuple[str, ...]:
        """The folders and the name without its suffix, below those of its tar archive."""
        archive = _without_suffix(self.shard).split("/") if self.shard else []
        return (*archive, *_without_suffix(self.name).split("/"))

    def read(self) -> bytes:
        """The whole contents."""
        with self.open() as file:
            return file.read()


def normalised(name: str) -> str:
    """A name in one spelling. macOS stores accents decomposed."""
    readable = name.encode("utf-8", "backslashreplace").decode()
    return unicodedata.normalize("NFC", readable)


def on_disk(folder: Path, name: str) -> File:
    """One file of a folder."""
    return File(normalised(name), partial(_open_path, folder, name))


def list_folder(folder: Path) -> list[str]:
    """Relative names of the files, without hidden ones and without the runs that are kept there."""

    def walk(directory: Path, above: frozenset[Path]) -> Iterator[str]:
        real = directory.resolve()
        if real in above:  # links are followed, but not in circles
            return
        for entry in os.scandir(directory):
            if _is_hidden(entry.name):
                continue
            if not entry.is_dir():
                yield entry.name
            elif not is_run(Path(entry.path)):
                inside = walk(Path(entry.path), above | {real})
                yield from (f"{entry.name}/{name}" for name in inside)

    return sorted(walk(folder, frozenset()))


def zip_files(archive: zipfile.ZipFile) -> list[File]:
    """The files of a zip that are not hidden."""

    def open_member(member: zipfile.ZipInfo) -> IO[bytes]:
        _check_size(member.file_size)
        return io.BytesIO(archive.read(member))

    members = {_zip_name(member): member for member in archive.infolist()}
    return [
        File(normalised(name), partial(open_member, member))
        for name, member in members.items()
        if not name.endswith("/") and _is_visible(name)
    ]


class TarReader(ExitStack):
    """Reads tar archives, and keeps only one open, because a data set may have thousands."""

    _shard: File | None = None
    _archive: tarfile.TarFile

    def files(self, shards: Sequence[File]) -> list[File]:
        """The files of these archives that are not hidden."""
        files = []
        for shard in shards:
            try:
                members = self._members(shard)
            except ARCHIVE_ERRORS as error:
                cause = str(error).partition("\n")[0].rstrip(":")
                raise ValueError(f"{shard.name} is a damaged tar archive ({cause})") from error
            files += [
                File(name, partial(self._open_member, shard, member), shard.name, member.offset)
                for name, member in members.items()
                if _is_visible(name)
            ]
        return files

    def _members(self, shard: File) -> dict[str, tarfile.TarInfo]:
        archive = self._opened(shard)
        members = archive.getmembers()
        # tarfile takes a header that is cut short or damaged for the end of the archive.
        archive.fileobj.seek(archive.offset)
        if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it has no proper end")
        return {
            normalised(str(PurePosixPath(member.name))): member
            for member in members
            if not member.isdir()
        }

    def _opened(self, shard: File) -> tarfile.TarFile:
        if shard is not self._shard:
            self.close()
            self._shard = None
            file = self.enter_context(shard.open())
            self._archive = self.enter_context(tarfile.open(fileobj=file))  # noqa: SIM115
            self._shard = shard
        return self._archive

    def _open_member(self, shard: File, member: tarfile.TarInfo) -> IO[bytes]:
        _check_size(member.size)
        content = None
        with suppress(KeyError):
            content = self._opened(shard).extractfile(member)
        if content is None:
            raise ValueError("it is a link to something outside the archive")
        return io.BytesIO(content.read())


def _without_suffix(name: str) -> str:
    return re.sub(r"(\.tar)?\.[^./]*$", "", name)


def _open_path(folder: Path, name: str) -> IO[bytes]:
    return (folder / name).open("rb")


def _check_size(size: int) -> None:
    if size > MAX_MEMBER_BYTES:
        raise ValueError(f"a file expands to over {MAX_MEMBER_BYTES >> 20} MiB; unpack it first")


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def _is_visible(name: str) -> bool:
    return not any(map(_is_hidden, PurePosixPath(name).parts))


def _zip_name(member: zipfile.ZipInfo) -> str:
    name = member.filename.replace("\\", "/")
    if not member.flag_bits & 0x800:  # many archivers write UTF-8 names without saying so
        with suppress(UnicodeError):
            return name.encode("cp437").decode("utf-8")
    return name
