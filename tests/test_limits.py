"""Input past the stated limits is refused, within 200 MB of memory."""

import gzip
import struct
import zipfile
import zlib

import h5py
import pytest

from tests.trainers import start


def png_header(width, height):
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT" + zlib.compress(bytes(999)))


def architecture(text):
    def write(folder):
        (folder / "a.yaml").write_text(text)
        return "enas-retrain", f"architecture={folder}/a.yaml"

    return write


def huge_picture(folder):
    (folder / "huge.png").write_bytes(png_header(12_000, 12_000))
    return "stylegan2", f"data.path={folder}"


def zip_bomb(folder):
    with (
        zipfile.ZipFile(folder / "a.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("a.png", "w") as member,
    ):
        for _ in range(513):
            member.write(bytes(2**20))
    return "stylegan2", f"data.path={folder}/a.zip"


def idx(*shape):
    def write(folder):
        (folder / "a.gz").write_bytes(gzip.compress(struct.pack(">4I", 0x803, *shape) + bytes(99)))
        return "diffusion", f"data.path={folder}/a.gz", "data.size=1024"

    return write


def hollow_checkpoint(folder):
    with h5py.File(folder / "a.h5", "w") as file:
        file.attrs["format_version"] = 1
        file.create_dataset("step", (2**40,), "f4", chunks=(64,)).attrs.create(
            "sha256", b"0", dtype="S1"
        )
    return "agent", f"run.init_from={folder}/a.h5"


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{i}: &a{i} [{f'*a{i - 1},' * 9}]\n" for i in range(1, 12))
CASES = {
    "256 KiB": architecture("# a comment\n" * 30_000),
    "nested more than 32": architecture("[" * 100_000),
    "anchors and aliases": architecture(ALIASES),
    "120,000,000 pixels": huge_picture,
    "512 MiB": zip_bomb,
    "120,000,000 values": idx(1, 60_000, 60_000),
    "is free": idx(4_000_000_000, 8, 8),
    "damaged": hollow_checkpoint,
    "more than this process may have": lambda _: ("agent", "train.buffer_size=2e9"),
    "train.buffer_size=50000000 needs": lambda _: ("agent", "train.buffer_size=5e7"),
}


@pytest.mark.parametrize("complaint", CASES)
def test_it_is_refused_by_name(complaint, tmp_path):
    (inputs := tmp_path / "inputs").mkdir()
    trainer, *keys = CASES[complaint](inputs)
    keys += ["run.engine=nnabla", f"run.dir={tmp_path}/run"]
    process = start(trainer, tmp_path / "log", *keys, spare_memory=200_000_000)
    process.join()
    printed = (tmp_path / "log").read_text()
    assert process.exitcode == 2 and complaint in printed, printed
    assert not (tmp_path / "run").exists()
