"""How well a model obeys its conditions, on planted shapes with a colour, a size and a place.

python -m benchmarks.obedience write FOLDER
nnabla-lab diffusion train diffusion/auto data.path=FOLDER/shapes data.captions=text run.dir=RUN
python -m benchmarks.obedience judge RUN

The other conditions are data.attributes=red,green,blue,radius,x,y and data.paired=FOLDER/outlines.
"""

from __future__ import annotations

import argparse
import csv
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

import diffusion

SIDE = 32
FINE = 4  # shapes are drawn this many times larger, and shrunk
KINDS = ("circle", "square", "triangle")
COLOURS = {
    "red": (230, 40, 40),
    "green": (40, 200, 60),
    "blue": (50, 80, 240),
    "yellow": (240, 220, 40),
    "purple": (170, 60, 210),
    "white": (240, 240, 240),
}
RADII = {"small": (4.0, 5.0), "large": (6.5, 7.5)}
ROWS = {"top": (8.0, 13.0), "bottom": (19.0, 24.0)}
COLUMNS = {"left": (8.0, 13.0), "right": (19.0, 24.0)}
HELD_OUT = [
    {"red", "square"},
    {"blue", "top", "left"},
    {"green", "large"},
    {"small", "triangle", "bottom", "right"},
]
"""No training picture has all the words of one of these."""


class Shape(NamedTuple):
    """One planted picture. `words` are its size, colour, kind, row and column."""

    words: tuple[str, ...]
    radius: float
    x: float
    y: float

    @property
    def caption(self) -> str:
        """The words as a sentence."""
        return "a {} {} {} at the {} {}".format(*self.words)

    @property
    def attributes(self) -> dict[str, float]:
        """The colour, the size and the place as numbers."""
        colour = dict(zip(("red", "green", "blue"), COLOURS[self.words[1]]))
        return {**colour, "radius": self.radius, "x": self.x, "y": self.y}

    def cover(self, inset: float = 0.0) -> np.ndarray:
        """How much of each pixel the shape covers, once its radius is `inset` smaller."""
        return cover(self.words[2], self.radius - inset, self.x, self.y)

    def outline(self) -> np.ndarray:
        """A white line on black, uint8 (H, W)."""
        return (255 * (self.cover() - self.cover(inset=1.2))).astype(np.uint8)


def cover(kind: str, radius: float, x: float, y: float) -> np.ndarray:
    """(H, W) from 0 to 1. Each kind has the area of the circle, and its centroid at (x, y)."""
    down, across = (np.indices((FINE * SIDE,) * 2) + 0.5) / FINE - np.reshape([y, x], (2, 1, 1))
    distances = {
        "circle": np.hypot(across, down),
        "square": np.maximum(abs(across), abs(down)) / 0.886,
        "triangle": np.maximum(down, 0.866 * abs(across) - down / 2) / 0.778,
    }
    return (distances[kind] < radius).reshape(SIDE, FINE, SIDE, FINE).mean((1, 3))


def draw_shapes(count: int, held_out: bool, seed: int) -> list[Shape]:
    """Random shapes, all of the held-out combinations or all of the others."""
    random = np.random.default_rng(seed)
    shapes: list[Shape] = []
    while len(shapes) < count:
        words = tuple(str(random.choice(list(x))) for x in (RADII, COLOURS, KINDS, ROWS, COLUMNS))
        if any(combination <= set(words) for combination in HELD_OUT) == held_out:
            ranges = (RADII[words[0]], COLUMNS[words[4]], ROWS[words[3]])
            shapes.append(Shape(words, *(round(random.uniform(*one), 2) for one in ranges)))
    return shapes


def write(folder: Path) -> None:
    """Write 2,000 pictures with their table, and their outlines."""
    rows = []
    for name in ("shapes", "outlines"):
        (folder / name).mkdir(parents=True)
    for index, shape in enumerate(draw_shapes(2000, held_out=False, seed=0)):
        name = f"{index:04}.png"
        pixels = shape.cover()[..., None] * COLOURS[shape.words[1]]
        Image.fromarray(pixels.astype(np.uint8)).save(folder / "shapes" / name)
        Image.fromarray(shape.outline()).save(folder / "outlines" / name)
        rows.append({"file_name": name, "text": shape.caption, **shape.attributes})
    with (folder / "shapes/metadata.csv").open("w", newline="") as file:
        table = csv.DictWriter(file, list(rows[0]))
        table.writeheader()
        table.writerows(rows)


def checks(picture: np.ndarray, wanted: Shape) -> dict[str, dict[str, bool]]:
    """For each condition, what a uint8 picture (H, W, 3) gets right of it."""
    brightness = picture.max(2)
    mask = brightness > max(brightness.max() / 2, 50)
    if not mask.any():
        return {key: {"drawn": False} for key in ("attributes", "prompt", "paired")}
    y, x = np.argwhere(mask).mean(0) + 0.5
    radius = np.sqrt(mask.sum() / np.pi)
    median = np.median(picture[mask], axis=0)
    colour = min(COLOURS, key=lambda name: np.abs(median - COLOURS[name]).sum())
    kind = max(KINDS, key=lambda name: overlap(mask, cover(name, radius, x, y)))
    size = "small" if radius < 5.75 else "large"
    place = ("top" if y < SIDE / 2 else "bottom", "left" if x < SIDE / 2 else "right")
    return {
        "attributes": {
            "colour": colour == wanted.words[1],
            "size": abs(radius - wanted.radius) < 0.75,
            "place": np.hypot(x - wanted.x, y - wanted.y) < 1.5,
        },
        "prompt": {
            "colour": colour == wanted.words[1],
            "size": size == wanted.words[0],
            "kind": kind == wanted.words[2],
            "place": place == wanted.words[3:],
        },
        "paired": {"filled": overlap(mask, wanted.cover()) > 0.8},
    }


def overlap(mask: np.ndarray, covered: np.ndarray) -> float:
    """Intersection over union."""
    return float((mask & (covered > 0.5)).sum() / (mask | (covered > 0.5)).sum())


def judge(run: Path, count: int, **options: Any) -> None:
    """Print the share of samples that obey: each condition alone, and then all together."""
    model = diffusion.load(run)
    keys = [condition.key for condition in model.recipe.conditions]
    for held_out in (False, True):
        shapes = draw_shapes(count, held_out, seed=1)
        values = {
            "attributes": [list(shape.attributes.values()) for shape in shapes],
            "prompt": [shape.caption for shape in shapes],
            "paired": np.stack([shape.outline() for shape in shapes]),
        }
        for given in [[key] for key in keys] + [keys] * (len(keys) > 1):
            conditions = {key: values[key] for key in given}
            pictures = model.sample(output="uint8", **conditions, **options)
            results = [checks(picture, shape) for picture, shape in zip(pictures, shapes)]
            passed = [[(k, ok) for key in given for k, ok in one[key].items()] for one in results]
            failures = [name for one in passed for name, ok in one if not ok]
            share = np.mean([all(ok for _, ok in one) for one in passed])
            counts = {name: failures.count(name) for name in sorted(set(failures))}
            print("held out" if held_out else "seen", "+".join(given), f"{share:.0%}", counts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["write", "judge"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=128)
    arguments = parser.parse_args()
    if arguments.action == "write":
        write(arguments.folder)
    else:
        judge(arguments.folder, arguments.count)
