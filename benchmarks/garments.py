"""Whether a model draws the right kind of garment within the edges of a held-out one.

python -m benchmarks.garments write train-images-idx3-ubyte.gz edges.npy
nnabla-lab diffusion train diffusion/auto data.path=train-images-idx3-ubyte.gz data.labels=none \\
    data.paired=edges.npy run.minutes=5 run.dir=RUN
python -m benchmarks.garments judge train-images-idx3-ubyte.gz RUN
"""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np

import diffusion
from nnabla_core import open_images
from nnabla_core.io import grid, save_picture

_JUDGED = 256
_SHOWN = 20
_STEEP = 50  # grey levels to a pixel
_BACKGROUND = 30


def edges(pictures: np.ndarray) -> np.ndarray:
    """White where grey pictures (N, H, W) change steeply."""
    slopes = np.gradient(pictures.astype(np.float32), axis=(1, 2))
    return np.uint8(255) * (np.hypot(*slopes) > _STEEP)


def judge(training_file: Path, run: Path) -> None:
    """Print the scores on Fashion-MNIST's test pictures, and write RUN/edges.png."""
    training = open_images(training_file, 32, 1)
    test = open_images(training_file.with_name(training_file.name.replace("train", "t10k")), 32, 1)
    real = test[:_JUDGED][:, 0]
    drawn = diffusion.load(run).sample(paired=edges(real), output="uint8")[..., 0]

    assert training.labels is not None and test.labels is not None
    known = training[:].reshape(len(training), -1).astype(np.float32)
    for name, pictures in (("real", real), ("drawn", drawn)):
        products = pictures.reshape(_JUDGED, -1) @ known.T
        nearest = np.argmin(np.square(known).sum(1) - 2 * products, axis=1)
        is_right = training.labels[nearest] == test.labels[:_JUDGED]
        print(
            f"{name}: the nearest training picture is of the right kind for {is_right.mean():.1%}"
        )
    ours = drawn > _BACKGROUND
    theirs = real > _BACKGROUND
    overlaps = (ours & theirs).sum((1, 2)) / (ours | theirs).sum((1, 2))
    print(f"Intersection over union with the real garment: {overlaps.mean():.2f}")
    rows = np.concatenate([x[:_SHOWN] for x in (edges(real), drawn, real)])
    save_picture(grid(rows[..., None], _SHOWN), run / "edges.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["write", "judge"])
    parser.add_argument("training_file", type=Path)
    parser.add_argument("path", type=Path, help="the edges to write, or the run to judge")
    arguments = parser.parse_args()
    if arguments.action == "write":
        np.save(arguments.path, edges(open_images(arguments.training_file, 32, 1)[:][:, 0]))
    else:
        judge(arguments.training_file, arguments.path)
