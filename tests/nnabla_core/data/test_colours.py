"""TIFF's layouts, colour profiles and PNG's transparency give what a viewer shows."""

import io
import struct
import zlib

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from imagecodecs import png_encode
from PIL import Image, ImageCms

from nnabla_core import UserError, open_images
from tests.nnabla_core.data.samples import NCHW, PIXELS, encoded, linear_profile, save

RGB = np.tile(PIXELS[0], (4, 4, 1)) | np.eye(32, dtype=np.uint8)[..., None] * 255
GREY = RGB[..., 0]
ALPHA = np.tile(np.uint8([255, 128]), (32, 16))
RGBA = np.dstack([RGB, ALPHA])
DEEP = RGB.astype(np.uint16) * 257
PALETTE = np.random.default_rng(0).integers(256, size=(3, 256), dtype=np.uint16)


def assert_shown(path, expected, tolerance=0):
    expected = np.atleast_3d(expected)
    read = open_images(path, expected.shape[:2], expected.shape[2])[0].transpose(1, 2, 0)
    assert np.abs(read - expected.astype(float)).max() <= tolerance


def chunk(kind, content):
    checksum = struct.pack(">I", zlib.crc32(kind + content))
    return struct.pack(">I", len(content)) + kind + content + checksum


@pytest.mark.parametrize(
    ("stored", "options", "expected"),
    [
        (DEEP.transpose(2, 0, 1), {"planarconfig": "separate", "photometric": "rgb"}, RGB),
        (DEEP, {"tile": (16, 16), "compression": "lzw", "byteorder": ">", "bigtiff": True}, RGB),
        (np.float32(RGB / 255), {"photometric": "rgb", "compression": "zlib"}, RGB),
        (np.float16(GREY / 255), {}, GREY),
        (np.float64(1 - GREY / 255), {"photometric": "miniswhite"}, GREY),
        (255 - GREY, {"photometric": "miniswhite"}, GREY),
        (GREY < 99, {"photometric": "miniswhite"}, (GREY >= 99) * 255),
        (GREY, {"photometric": "palette", "colormap": PALETTE * 257}, PALETTE.T[GREY]),
        (RGB, {"photometric": "minisblack", "planarconfig": "contig"}, RGB),
        (np.dstack([RGB] * 2), {"photometric": "minisblack", "planarconfig": "contig"}, RGB),
        (RGBA * np.uint16(257), {"photometric": "rgb", "extrasamples": ["unassalpha"]}, RGBA),
        (
            RGBA[..., 2:],
            {"photometric": "minisblack", "extrasamples": [2]},
            RGBA[..., [2, 2, 2, 3]],
        ),
        (np.dstack([RGB, 0 * GREY]), {"photometric": "rgb", "extrasamples": [0]}, RGB),
        (np.dstack([65535 - DEEP, 0 * DEEP[..., 0]]), {"photometric": "separated"}, RGB),
    ],
)
def test_tiff_layouts(tmp_path, stored, options, expected):
    tifffile.imwrite(tmp_path / "a.tif", stored, **options)
    assert_shown(tmp_path, expected)


def test_premultiplied_alpha_is_undone(tmp_path):
    stored = np.dstack([np.rint(DEEP * (ALPHA[..., None] / 255)), ALPHA * 257.0]).astype("u2")
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="rgb", extrasamples=["assocalpha"])
    assert_shown(tmp_path, RGBA)


def test_an_infrared_band_does_not_darken_the_colours_when_shrunk(tmp_path):
    stored = np.tile(np.uint8([200, 100, 50, 0]), (16, 16, 1))
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="rgb", extrasamples=[0])
    assert_shown(tmp_path, stored[:8, :8])


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("LAB", None), ("YCbCr", "tiff_lzw"), ("RGB", "jpeg"), ("YCbCr", "jpeg"), ("CMYK", "jpeg"),
     ("1", "group4"), ("P", "packbits"), ("LA", "tiff_lzw")],
)  # fmt: skip
def test_tiffs_that_pillow_writes_look_as_it_shows_them(tmp_path, mode, compression):
    save(tmp_path, "a.tif", Image.fromarray(RGB).convert(mode), compression=compression)
    assert_shown(tmp_path, np.asarray(Image.open(tmp_path / "a.tif").convert("RGBA")), 2)


def test_every_page_is_a_picture_and_no_thumbnail_is(tmp_path):
    (tmp_path / "stack").mkdir()
    with tifffile.TiffWriter(tmp_path / "stack/a.tif") as file:
        file.write(PIXELS[5, ::2, ::2], subfiletype=1)
        file.write(PIXELS[:3])
    tifffile.imwrite(tmp_path / "stack/b.tif", PIXELS[3:5], volumetric=True, tile=(2, 16, 16))
    save(tmp_path, "z/c.png", PIXELS[5])
    images = open_images(tmp_path, 8)
    assert np.array_equal(images[:], NCHW) and images.labels.tolist() == [0] * 5 + [1]
    assert images.names[1] == "stack/a (page 2).tif"
    assert len(open_images(tmp_path / "stack/a.tif", 8)) == 3


@settings(max_examples=80, derandomize=True, deadline=None)
@given(st.integers(4, 250), st.integers(0, 255), st.integers(0, 900))
def test_a_damaged_tiff_is_read_or_named(tmp_path_factory, place, byte, length):
    tifffile.imwrite(file := io.BytesIO(), PIXELS[0], compression="zlib")
    content = bytearray(file.getvalue())
    content[place] = byte
    path = tmp_path_factory.mktemp("tiff") / "a.tif"
    path.write_bytes(content[:length])
    try:
        assert open_images(path, 8)[0].shape == (3, 8, 8)
    except UserError as error:
        assert "a.tif" in str(error)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("RGB", "png"), ("RGB", "tif"), ("RGB", "webp"), ("RGBA", "png"), ("P", "png"), ("L", "png"),
     ("L", "tif"), ("LA", "png")],
)  # fmt: skip
def test_a_profile_is_applied(tmp_path, mode, suffix):
    image = Image.fromarray(RGBA if "A" in mode else RGB).convert(mode)
    profile = linear_profile(grey=mode.startswith("L"))
    save(tmp_path, f"a.{suffix}", image, icc_profile=profile, lossless=True)
    stored = np.asarray(image.convert("RGBA"))
    assert_shown(tmp_path, np.dstack([encoded(stored[..., :3] / 255), stored[..., 3]]), 1.5)
    assert open_images(tmp_path, channels=None).channels == (1 if mode.startswith("L") else 3)


def printing_profile():
    """A CMYK profile in which only black ink shows, and takes the lightness from 100 to 0."""
    table = b"".join(bytes([0 if corner % 2 else 255, 128, 128]) for corner in range(16))
    ramp = bytes(range(256))
    matrix = struct.pack(">9i", *np.eye(3, dtype=int).ravel() * 65536)
    lookup = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + matrix + ramp * 4 + table + ramp * 3
    header = struct.pack(">II", 144 + len(lookup), 0) + b"\2\x10\0\0prtrCMYKLab " + bytes(12)
    tags = struct.pack(">I4sII", 1, b"A2B0", 144, len(lookup))
    return (header + b"acsp").ljust(128, b"\0") + tags + lookup


@pytest.mark.parametrize("name", ["a.jpg", "a.tif", "deep.tif"])
def test_a_printing_profile_is_applied(tmp_path, name):
    inks = np.tile(np.uint8([200, 0, 90, 153]), (8, 8, 1))
    profile = printing_profile()
    if name == "deep.tif":
        deep = inks * np.uint16(257)
        tifffile.imwrite(tmp_path / name, deep, photometric="separated", iccprofile=profile)
    else:
        save(tmp_path, name, Image.frombytes("CMYK", (8, 8), inks.tobytes()), icc_profile=profile)
    lightness = 100 - 100 * 153 / 255
    assert_shown(tmp_path, encoded(np.full((8, 8, 3), ((lightness + 16) / 116) ** 3)), 2)


def test_a_profile_leaves_an_extra_band_alone(tmp_path):
    options = {"photometric": "rgb", "extrasamples": [0], "iccprofile": linear_profile()}
    tifffile.imwrite(tmp_path / "a.tif", RGBA, **options)
    assert_shown(tmp_path, np.dstack([encoded(RGB / 255), ALPHA]), 1.5)


@pytest.mark.parametrize("grey", [False, True])
@pytest.mark.parametrize("name", ["a.png", "a.tif", "float.tif"])
def test_dark_deep_values_keep_their_steps_under_a_profile(tmp_path, name, grey):
    stored = (GREY if grey else RGB).astype(np.uint16) * 3  # alone, these would pass for 10 bits
    profile = linear_profile(grey)
    if name == "a.png":
        plain = png_encode(stored)
        content = plain[:33] + chunk(b"iCCP", b"p\0\0" + zlib.compress(profile)) + plain[33:]
        (tmp_path / name).write_bytes(content)
    else:
        values = np.float32(stored / 65535) if name == "float.tif" else stored
        tifffile.imwrite(tmp_path / name, values, iccprofile=profile, photometric=1 if grey else 2)
    assert_shown(tmp_path, encoded(stored / 65535), 1)


@pytest.mark.parametrize(
    "profile",
    [ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), b"broken",
     linear_profile(grey=True)],
    ids=["sRGB", "broken", "of another mode"],
)  # fmt: skip
def test_srgb_and_an_unusable_profile_change_nothing(tmp_path, profile):
    save(tmp_path, "a.png", RGB, icc_profile=profile)
    assert_shown(tmp_path, RGB)


@pytest.mark.parametrize(("bits", "clear"), [(1, 0), (1, 1), (2, 2), (4, 9), (8, 77), (16, 300)])
def test_the_clear_level_of_a_grey_png(tmp_path, bits, clear):
    top = 2**bits - 1
    levels = np.resize([0, clear, top, clear // 2], (8, 8)).astype(">u2")
    digits = np.unpackbits(levels[..., None].view(np.uint8), axis=-1)[..., -bits:]
    rows = b"".join(b"\0" + np.packbits(row).tobytes() for row in digits)
    chunks = [
        chunk(b"IHDR", struct.pack(">IIBBBBB", 8, 8, bits, 0, 0, 0, 0)),
        chunk(b"tRNS", struct.pack(">H", clear)),
        chunk(b"IDAT", zlib.compress(rows)),
        chunk(b"IEND", b""),
    ]
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))
    assert_shown(tmp_path, np.where(levels == clear, 255, levels / top * 255), 0.5)
    assert np.array_equal(open_images(tmp_path, 8, 4)[0][3] == 0, levels == clear)
