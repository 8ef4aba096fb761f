"""Write a model's samples as a grid, an .npz file or a folder of PNG files."""

from __future__ import annotations

import math
import shutil
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from nnabla_core.errors import UserError
from nnabla_core.io.files import atomically
from nnabla_core.io.outputs import check_output, check_replaceable
from nnabla_core.io.pictures import (
    WRITTEN_FORMATS,
    Picture,
    as_image,
    check_picture,
    grid,
    grid_size,
    has_picture_suffix,
    save_picture,
)
from nnabla_core.io.progress import progress, say

MOST_SAMPLES = 1_000_000
"""The most samples, seeds or episodes that one command makes."""
_OTHER_FILES = (".mp4", ".npy", ".pdf", ".svg", ".zip")  # nobody means these for a folder
_MARK = "nnabla-lab sample"  # a PNG text field, which tells a sample from a user's picture


def seed_names(seeds: Iterable[int] | None) -> list[str] | None:
    """The `names` of the samples of these seeds, as seed0042."""
    return None if seeds is None else [f"seed{seed:04d}" for seed in seeds]


def check_samples(
    out: Path,
    count: int,
    shape: tuple[int, ...],
    columns: int | None = None,
    names: Sequence[str] | None = None,
) -> None:
    """Refuse, before the work, what `save_samples` would refuse of images of `shape` (C, H, W)."""
    suffix = out.suffix.lower()
    if count > MOST_SAMPLES:
        raise UserError(f"count={count} is over the limit of {MOST_SAMPLES:,} samples.")
    if suffix in WRITTEN_FORMATS:
        remedy = "count, or write a folder or an .npz file"
        check_picture(out, size=grid_size(count, shape[1:], columns), keys=remedy)
    elif suffix == ".npz":
        check_output(out)
        _check_space(out, count, shape)
    elif suffix in _OTHER_FILES or has_picture_suffix(out.name):
        raise UserError(f"out={out} must end in .png, .jpg or .npz, or name a folder.")
    else:
        check_output(out, is_file=False)
        _check_folder(out, _file_names(count, names))


def save_samples(
    batches: Iterable[np.ndarray],
    count: int,
    out: Path,
    columns: int | None = None,
    names: Sequence[str] | None = None,
) -> None:
    """Write `count` images, which arrive in uint8 (N, H, W, C) batches.

    x.png or x.jpg is a grid, x.npz holds arr_0, and any other name is a folder of PNG files,
    which are numbered unless they have `names`. Only a grid is held in memory.
    """
    each = iter(progress((image for batch in batches for image in batch), "Sampling", count))
    first = next(each)
    height, width, channels = first.shape
    check_samples(out, count, (channels, height, width), columns, names)
    images = chain([first], each)
    if out.suffix.lower() in WRITTEN_FORMATS:
        save_picture(grid(np.stack(list(images)), columns), out)
    elif out.suffix.lower() == ".npz":
        _save_npz(images, (count, *first.shape), out)
    else:
        _save_folder(images, _file_names(count, names), out)
    say(f"Wrote {count} images to {out}")


def _file_names(count: int, names: Sequence[str] | None) -> Iterator[str]:
    if names is None:
        yield from (f"{index:06d}.png" for index in range(count))
        return
    uses: Counter[str] = Counter()
    for name in names:
        uses[name] += 1
        yield f"{name}.png" if uses[name] == 1 else f"{name} ({uses[name]}).png"


def _pictures_in(folder: Path) -> list[Path]:
    visible = (path for path in folder.glob("*") if not path.name.startswith("."))
    return sorted(path for path in visible if has_picture_suffix(path.name))


def _check_folder(folder: Path, file_names: Iterable[str]) -> None:
    """A folder may hold no pictures but earlier samples that the new ones all replace."""
    pictures = _pictures_in(folder)
    for path in pictures:
        check_replaceable(path)
    staying = {path.name for path in pictures}.difference(file_names)
    obstacles = sorted(staying) or [path.name for path in pictures if not _is_sample(path)]
    if obstacles:
        danger = "mix with" if staying else "overwrite"
        raise UserError(
            f"out={folder} already holds pictures that the samples would {danger}: "
            f"{len(obstacles):,}, as {obstacles[0]}. Choose another folder, or delete them."
        )


def _is_sample(path: Path) -> bool:
    try:
        with Image.open(path, formats=["png"]) as image:
            return image.info.get(_MARK) == path.name
    except OSError:
        return False


def _check_space(out: Path, count: int, shape: tuple[int, ...]) -> None:
    needed = count * math.prod(shape)
    free = shutil.disk_usage(next(filter(Path.exists, out.absolute().parents))).free
    if needed > free:
        raise UserError(
            f"count={count} needs {needed / 1e9:.1f} GB for out={out}, and {free / 1e9:.1f} GB "
            "is free. Lower it, or write to another disk."
        )


def _save_npz(images: Iterable[Picture], shape: tuple[int, ...], path: Path) -> None:
    header = {"descr": "|u1", "fortran_order": False, "shape": tuple(map(int, shape))}
    with (
        atomically(path) as partial,
        zipfile.ZipFile(partial, "w") as archive,
        archive.open("arr_0.npy", "w", force_zip64=True) as file,
    ):
        np.lib.format.write_array_header_1_0(file, header)
        written = sum(file.write(image.tobytes()) for image in images)
        assert written == math.prod(shape), "the batches do not hold `count` uint8 images"


def _save_folder(images: Iterable[Picture], file_names: Iterable[str], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for earlier in _pictures_in(folder):  # first, so that an interruption leaves no mixture
        earlier.unlink()
    for image, name in zip(images, file_names):
        mark = PngImagePlugin.PngInfo()
        mark.add_text(_MARK, name)
        as_image(image).save(folder / name, pnginfo=mark)
