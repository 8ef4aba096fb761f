"""Pictures as cameras, scanners and editors write them."""

import struct
import zlib

import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageOps, PngImagePlugin

from nnabla_core import UserError, open_images
from nnabla_core.data import decoding, open_data
from nnabla_core.data.config import DataConfig
from tests.nnabla_core.data.samples import NCHW, PIXELS, png, save, write_files

GREY = PIXELS[0, ..., 0] | np.eye(8, dtype=np.uint8) * 255
CORNER = np.pad(np.full((16, 16, 3), 255, np.uint8), [(0, 16), (0, 32), (0, 0)])


def orientation(value):
    exif = Image.Exif()
    exif[0x0112] = value
    return exif


def deep_colour_png(values):
    """Pillow cannot write one."""

    def chunk(kind, content):
        checksum = struct.pack(">I", zlib.crc32(kind + content))
        return struct.pack(">I", len(content)) + kind + content + checksum

    header = struct.pack(">IIBBBBB", values.shape[1], values.shape[0], 16, 2, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    chunks = [chunk(b"IHDR", header), chunk(b"IDAT", zlib.compress(rows)), chunk(b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_every_orientation_turns_as_pillow_turns_it(tmp_path, suffix):
    for value in range(1, 9):
        save(tmp_path, f"{value}.{suffix}", PIXELS[0], exif=orientation(value))
    expected = [ImageOps.exif_transpose(Image.open(path)) for path in sorted(tmp_path.iterdir())]
    assert np.array_equal(open_images(tmp_path, 8)[:], np.stack(expected).transpose(0, 3, 1, 2))
    assert len({image.tobytes() for image in expected}) == 8


def test_an_odd_exif_tag_does_not_stop_the_turn(tmp_path):
    exif = orientation(8)
    exif[0x0131] = "an editor"
    # The software's name gets the number of YResolution, which should hold a fraction.
    odd = exif.tobytes().replace(b"\x01\x31\x00\x02", b"\x01\x1b\x00\x02")
    assert odd != exif.tobytes()
    save(tmp_path, "a.png", PIXELS[0], exif=odd)
    assert np.array_equal(open_images(tmp_path, 8)[0], np.rot90(NCHW[0], 1, (1, 2)))


@pytest.mark.parametrize("suffix", ["heic", "avif"])
def test_photos_from_phones_are_turned_once(tmp_path, suffix):
    image = Image.fromarray(CORNER)
    exif = orientation(6).tobytes()
    if suffix == "heic":
        pillow_heif.from_pillow(image).save(tmp_path / "a.HEIC", quality=-1, exif=exif)
    else:
        image.save(tmp_path / "a.avif", quality=100, exif=exif)
    read = open_images(tmp_path, (48, 32))[0].transpose(1, 2, 0)
    assert np.abs(read.astype(int) - np.rot90(CORNER, -1)).max() <= 3


def test_heic_without_its_plug_in_names_the_extra(tmp_path, monkeypatch):
    pillow_heif.from_pillow(Image.fromarray(CORNER)).save(tmp_path / "a.heic")
    monkeypatch.setattr(decoding, "find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"a\.heic: HEIC needs the extra 'heic'"):
        open_images(tmp_path)
    monkeypatch.undo()
    assert len(open_images(tmp_path)) == 1


def test_a_png_with_megabytes_of_metadata(tmp_path):
    limit = PngImagePlugin.MAX_TEXT_CHUNK
    notes = PngImagePlugin.PngInfo()
    notes.add_itxt("workflow", "node " * 1_000_000, zip=True)
    save(tmp_path, "a.png", PIXELS[0], pnginfo=notes, icc_profile=bytes(3_000_000))
    assert np.array_equal(open_images(tmp_path, 8)[0], NCHW[0])
    assert limit == PngImagePlugin.MAX_TEXT_CHUNK


@pytest.mark.parametrize(
    ("dtype", "black", "white"),
    [("u2", 0, 255), ("u2", 0, 1023), ("u2", 0, 4095), ("u2", 0, 65535), ("i4", 0, 16383),
     ("f4", 0, 1), ("f4", -1, 1), ("f4", 0, 255)],
)  # fmt: skip
def test_deep_files_share_one_scale_which_is_printed(tmp_path, capsys, dtype, black, white):
    expected = np.stack([GREY // 200, GREY])  # alone, the first would pass for another range
    for number, pixels in enumerate(expected):
        values = black + pixels / 255 * (white - black)
        values = values if dtype == "f4" else np.rint(values)
        save(tmp_path, f"{number}.tif", values.astype(dtype))
    for _ in range(2):
        assert np.array_equal(open_images(tmp_path, 8, 1)[:][:, 0], expected)
        assert (
            f"{black} is black and {white} is white (data.value_range)" in capsys.readouterr().out
        )


def test_twelve_bits_in_a_colour_file_beside_an_ordinary_one(tmp_path):
    deep = deep_colour_png(np.rint(PIXELS[0] / 255 * 4095))
    write_files(tmp_path, {"0.png": deep, "1.png": png(PIXELS[1])})
    assert np.array_equal(open_images(tmp_path, 8)[:], NCHW[:2])


def test_an_unusual_range_needs_its_key(tmp_path):
    save(tmp_path, "scan.tif", np.float32([[-1000, -200], [0, 3000]]))
    with pytest.raises(UserError, match=r"data\.value_range=\[-1000,3000\]"):
        open_images(tmp_path, 2, 1)
    read = open_images(tmp_path, 2, 1, value_range=(-400, 600))[0]
    assert read.ravel().tolist() == [0, 51, 102, 255]
    with pytest.raises(UserError, match="must rise"):
        open_images(tmp_path, value_range=(1, 0))


def test_the_start_says_what_is_shrunk_cropped_or_put_on_white(tmp_path, capsys):
    save(tmp_path, "big.png", Image.new("RGB", (30, 30), "red"))
    save(tmp_path, "clear.png", Image.new("RGBA", (8, 8)))
    save(tmp_path, "opaque.png", Image.new("RGBA", (8, 8), "red"))
    save(tmp_path, "wide.png", Image.new("RGB", (12, 8)))
    for _ in range(2):
        open_data(DataConfig(path=tmp_path, size=8))
        assert capsys.readouterr().out.splitlines() == [
            "Data: 4 images, 8 px, colour.",
            "  1 of 4 images are shrunk to 8 px, from up to 30x30 (data.size).",
            "  1 of 4 images are not square, and are cropped to their centre (data.fit).",
            "  1 of 4 images are put on white, and lose their transparency (data.channels=4).",
        ]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.tif", {"truncate": True, "byteorder": ">"}),
        ("a.tif", {"truncate": True, "imagej": True}),
        ("stack", {}),
    ],
)
def test_every_picture_of_a_tiff_stack_is_read(tmp_path, name, options):
    deep = PIXELS if "imagej" in options else PIXELS.astype("u2") * 257
    tifffile.imwrite(tmp_path / name, deep, photometric="rgb", **options)
    assert np.array_equal(open_images(tmp_path, 8)[:], NCHW)


def test_floats_that_overshoot_a_little_still_run_from_0_to_1(tmp_path):
    values = np.where(GREY == 255, 1.04, GREY / 255)
    values[0, 1] = -0.06
    tifffile.imwrite(tmp_path / "a.tif", values.astype("f4"))
    assert np.array_equal(open_images(tmp_path, 8, 1)[0][0], np.rint(255 * values.clip(0, 1)))
