"""Six small pictures in two classes, and ways to store them."""

import io
import tarfile

import numpy as np
from imagecodecs import cms_profile
from PIL import Image

PIXELS = np.random.default_rng(0).integers(256, size=(6, 8, 8, 3), dtype=np.uint8)
NCHW = PIXELS.transpose(0, 3, 1, 2)
NAMES = ["owl", "fox", "fox", "owl", "fox", "owl"]
NUMBERS = [1, 0, 0, 1, 0, 1]


def save(folder, name, image, **options):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(folder / name, **options)


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "png")
    return file.getvalue()


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def write_tar(path, files, mode="w"):
    with tarfile.open(path, mode) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def class_names(images):
    return None if images.labels is None else [images.classes[i] for i in images.labels]


def assert_samples(images, names=NAMES, rows=slice(None)):
    """`images` are these rows of the six pictures, with their classes."""
    assert np.array_equal(images[:], NCHW[rows])
    assert class_names(images) == (None if names is None else [str(n) for n in names[rows]])


def linear_profile(grey=False):
    """An ICC profile with sRGB's primaries and no gamma."""
    if grey:
        return cms_profile("gray", gamma=1.0)
    primaries = [0.64, 0.33, 1, 0.3, 0.6, 1, 0.15, 0.06, 1]
    return cms_profile("rgb", whitepoint=[0.3127, 0.329, 1], primaries=primaries, gamma=1.0)


def encoded(linear):
    """sRGB's levels, 0 to 255, of light from 0 to 1."""
    return 255 * np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
