"""Training data: images or points, behind one interface."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from diffusion.config import ExamplesConfig
from diffusion.sampling.inputs import read_array
from nnabla_core import ImageSet, UserError
from nnabla_core.conditions import Condition, shown_examples
from nnabla_core.data import Rows, open_data, open_held_out, random_stream
from nnabla_core.io import say, to_unit_range, warn

_POINTS = 100_000
_LEAST_TO_HOLD_OUT = 100
GAUSSIAN_CENTRES = 2 * np.stack([f(np.arange(8) * np.pi / 4) for f in (np.cos, np.sin)], axis=1)
GAUSSIAN_SPREAD = 0.15


@dataclass(frozen=True, eq=False)
class Examples:
    """Images or points, which indexing gives as float32 in the network's units."""

    values: ImageSet | np.ndarray
    """uint8 (N, C, H, W), or float32 (N, D)."""
    labels: np.ndarray | None
    classes: tuple[str, ...]
    fingerprint: str
    conditions: Mapping[Condition, Any] = field(default_factory=dict)
    """The rows of each condition beside the classes."""

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> np.ndarray:
        chosen = np.asarray(self.values[index])
        return to_unit_range(chosen) if self.are_images else chosen

    @property
    def shape(self) -> tuple[int, ...]:
        """(C, H, W) of an image, or (D,) of a point."""
        return self.values.shape[1:]

    @property
    def are_images(self) -> bool:
        """Whether these are images, not points."""
        return len(self.shape) == 3

    def with_conditions(self, conditions: Sequence[Condition], config: Any) -> Examples:
        """The examples with each condition's rows. A missing one is refused."""
        images: Any = self.values
        return replace(self, conditions={one: one.opened(images, config) for one in conditions})

    def trained(self) -> np.ndarray:
        """The indices to train on. Those whose conditions the report shows are held out."""
        is_holding_out = self.conditions and len(self) >= _LEAST_TO_HOLD_OUT
        return np.delete(np.arange(len(self)), shown_examples(len(self)) if is_holding_out else [])

    def conditions_of(self, chosen: np.ndarray) -> dict[str, Rows]:
        """The arguments that sample with these examples' conditions, beside their classes."""
        return {one.key: Rows(chosen, rows.__getitem__) for one, rows in self.conditions.items()}


def open_examples(data: ExamplesConfig) -> Examples:
    """The images or points that the `data` section names."""
    if data.points is None:
        images = open_data(data)
        return Examples(images, images.labels, images.classes, images.fingerprint)
    if data.points in _POINT_SETS:
        points, labels = _POINT_SETS[data.points](random_stream(0, "points"))
        classes = tuple(map(str, np.unique(labels)))
        fingerprint = data.points
    else:
        points = _read_points(data.points)
        labels = None
        classes = ()
        fingerprint = f"{points.shape}, sha256 {hashlib.sha256(points.tobytes()).hexdigest()[:16]}"
    say(f"Data: {len(points):,} points in {points.shape[1]} dimensions.")
    return Examples(points.astype(np.float32), labels, classes, fingerprint)


def held_out_examples(trained: Examples, classes: Sequence[str], config: Any) -> Examples | None:
    """Examples of the data's validation or test split, with the model's classes and conditions."""
    if not isinstance(trained.values, ImageSet) or not config.eval.held_out:
        return None
    try:
        images = open_held_out(trained.values, config.eval.held_out)
        if images is None:
            return None
        labels = None
        if classes:
            if images.labels is None or not set(images.classes) <= set(classes):
                raise UserError("its images do not have the classes of the training images.")
            labels = np.array([classes.index(name) for name in images.classes])[images.labels]
        examples = Examples(images, labels, tuple(classes), images.fingerprint)
        # Copies, since reading sets the fingerprint that the run's facts hold.
        return examples.with_conditions(list(map(copy, trained.conditions)), config)
    except UserError as error:
        warn(f"There will be no held-out loss (eval.held_out=0). The held-out split: {error}")
        return None


def _read_points(path: str) -> np.ndarray:
    if not os.path.isfile(os.path.expanduser(path)):
        raise UserError(f"data.points is '{path}'; give {', '.join(_POINT_SETS)} or an .npy file.")
    points = read_array("data.points", path)
    if points.ndim != 2 or not points.size or points.dtype.kind not in "fiu":
        raise UserError(f"{path} holds {points.dtype} {points.shape}; points are numbers, (N, D).")
    points = points.astype(np.float32)
    if not np.isfinite(points).all():
        raise UserError(f"{path} holds NaN or infinite values. Remove those rows.")
    return points


def _eight_gaussians(random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    labels = np.arange(_POINTS) % 8
    return random.normal(GAUSSIAN_CENTRES[labels], GAUSSIAN_SPREAD), labels


def _moons(random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    labels = np.arange(_POINTS) % 2
    angle = random.uniform(0, np.pi, _POINTS)
    arc = 1.5 * np.stack([np.cos(angle) - 0.5, np.sin(angle) - 0.25], axis=1)
    return random.normal(arc * (1 - 2 * labels[:, None]), 0.1), labels


_POINT_SETS = {"eight_gaussians": _eight_gaussians, "moons": _moons}
