"""Sets that the first or the second release read otherwise than today's code does."""

import json

import numpy as np
import tifffile
from PIL import PngImagePlugin

from tests.nnabla_core.data.samples import PIXELS, linear_profile, png, save, write_files


def write_set(root, name):
    """Returns its path. Each has the plain picture 0.png somewhere, but for the array."""
    folder = root / name
    layouts = {
        "splits": "train/a/0 train/b/1 test/a/2",
        "masks": "images/0 images/1 masks/0 masks/1",
        "train_masks": "train/0 train_masks/0 test/1",
        "test_file": "0 1 test_0",
        "numbered": "10/0 2/1 1/2",
        "loose": "a/0 b/1 2",
        "many_loose": "a/0 b/1 2 3",
        "one_hot": "0 1",
        "listed": "a/0 b/1",
    }
    stems = layouts.get(name, "0").split()
    write_files(folder, {f"{stem}.png": png(pixels) for stem, pixels in zip(stems, PIXELS)})
    if name == "one_hot":
        labels = [["0.png", [0, 1]], ["1.png", [1, 0]]]
        write_files(folder, {"dataset.json": json.dumps({"labels": labels})})
    elif name == "listed":
        write_files(folder, {"dataset.json": '{"labels": null}'})
    elif name == "no_suffix":
        write_files(folder, {"1": png(PIXELS[1])})
    elif name == "profile":
        save(folder, "1.png", PIXELS[1], icc_profile=linear_profile())
    elif name == "pages":
        tifffile.imwrite(folder / "1.tif", PIXELS[1:3])
    elif name == "twelve_bits":
        save(folder, "1.png", np.uint16(PIXELS[1, ..., 0]) * 16)
    elif name == "skipped":
        notes = PngImagePlugin.PngInfo()
        notes.add_text("history", "edit " * 300_000, zip=True)
        save(folder, "1.png", PIXELS[1], pnginfo=notes)
    elif name == "array":
        np.save(root / "array.npy", np.uint16(PIXELS) * 16)
        return root / "array.npy"
    return folder
