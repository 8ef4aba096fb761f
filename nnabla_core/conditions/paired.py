"""A second picture for each: a sketch, a mask, a depth map, a grey or a small copy."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Literal, Optional

import nnabla as nn
import nnabla.functions as F
import nnabla.initializer as I
import nnabla.parametric_functions as PF
import numpy as np

from nnabla_core.conditions.condition import Condition, ConditionConfig, Context
from nnabla_core.config import Count
from nnabla_core.data.batches import Rows
from nnabla_core.data.config import DataConfig
from nnabla_core.data.images import ImageSet, load_images
from nnabla_core.data.pairing import open_paired
from nnabla_core.data.survey import survey
from nnabla_core.errors import UserError
from nnabla_core.graph.seeds import random_stream
from nnabla_core.io.outputs import note_input
from nnabla_core.io.pictures import to_pixels, to_unit_range
from nnabla_core.io.progress import say

_USUAL_CLASSES = 48  # partners with more colours are taken for pictures
_MOST_CLASSES = 1024
_CLASS_CHANNELS = 8
_SAME_PROPORTIONS = 0.1  # rounding moves those of a small copy
_MOST_UNKNOWN = 0.1  # of a given mask's pixels; a brush's soft edge makes fewer


class Paired(Condition):
    """The partners of data.paired, which the network sees as extra channels."""

    class Config(ConditionConfig):
        """How the partners are read."""

        channels: Optional[Literal[1, 3, 4]] = None
        """1 is grey, 3 colour, 4 colour with transparency. By default 1 if all is grey, else 3."""
        mask: Optional[bool] = None
        """Each colour is a class, and is never interpolated. By default, if there are at most 48
        colours, which are small numbers or fill areas."""
        factor: Count = 4
        """With data.paired=small, how many times smaller the copy is."""
        value_range: Optional[tuple[float, float]] = None
        """[black, white] of float and 16-bit partners. By default, the usual range that fits."""

    def read(self, images: ImageSet, config: Any) -> Rows:
        """(C, H, W) from -1 to 1, or for masks (1, H, W) of classes."""
        source = config.data.paired
        _, _, height, width = images.shape
        reading = dict(self.facts.get("reading", {}), size=[height, width], fit=config.data.fit)
        self.facts["reading"] = reading
        if self.config.value_range is not None:
            reading["value_range"] = list(self.config.value_range)
        if source == "small":
            factor = self.config.factor
            if height % factor or width % factor:
                raise UserError(f"conditions.paired.factor is {factor}; it must divide data.size.")
            reading["size"] = [height // factor, width // factor]
        if source in ("grey", "small"):
            reading.setdefault("channels", 1 if source == "grey" else images.channels)
            self.facts.setdefault("colours", [])
        elif "colours" not in self.facts:
            self.facts["colours"] = self._classes(images, source)
        if self.facts["colours"]:
            reading.update(channels=3, resample="nearest")
        partners = _partners(images, source, {"channels": self.config.channels, **reading})
        if partners.value_range is not None and "value_range" not in reading:
            # Or a single depth map at sampling would be scaled by its own largest value.
            reading["value_range"] = list(partners.value_range)
            return self.read(images, config)
        reading["channels"] = partners.channels
        if source in ("left", "right") and partners.config is not None:
            self.facts.setdefault("halves", [source, _proportions(partners.config)])
        if isinstance(source, Path):
            _refuse_other_proportions(images, partners)
        self.facts["enlarged"] = height // partners.shape[2]
        self.fingerprint = partners.fingerprint
        return Rows(partners, self._rows)

    def embed(self, value: nn.Variable) -> Context:
        """The partner at the picture's size, or a learned colour for each class."""
        if self.facts["colours"]:
            count = len(self.facts["colours"])
            colours = PF.embed(value[:, 0], count, _CLASS_CHANNELS, I.NormalInitializer(1))
            return Context(channels=F.transpose(colours, (0, 3, 1, 2)))
        factor = self.facts["enlarged"]
        return Context(channels=F.unpooling(value, (factor, factor)) if factor > 1 else value)

    def given(self, value: Any) -> Any:
        """The rows of pictures, given as data.path may be, or as floats (N, C, H, W)."""
        if isinstance(value, np.ndarray) and value.dtype.kind == "f":
            rows = super().given(value)
            classes = len(self.facts["colours"])
            if classes and not np.isin(rows, range(classes)).all():
                raise UserError(f"{self.key} as floats must hold classes, from 0 to {classes - 1}.")
            return rows
        if isinstance(value, (str, os.PathLike)):
            if not Path(value).expanduser().exists():
                raise UserError(f"{self.key}={value} does not exist.")
            note_input(Path(value).expanduser(), f"the input {self.key}")
        if isinstance(value, ImageSet):
            value = np.moveaxis(value[:], 1, -1)
        everything = {"path": value, "split": "all", "labels": "none", "image_column": "all"}
        data = DataConfig().changed({**everything, **self.facts["reading"]})
        if "halves" in self.facts:
            half, proportions = self.facts["halves"]
            if round(_proportions(data) / proportions, 1) == 2:  # side by side, as in training
                data = data.changed({"half": half})
        return Rows(load_images(data), self._rows)

    def mirrored(self, rows: np.ndarray) -> np.ndarray:
        """The partners' mirror images."""
        return rows[..., ::-1]

    def shown(self, row: np.ndarray, example: int) -> np.ndarray:
        """The partner. Classes get colours that the eye tells apart, unlike 0, 1 and 2."""
        if self.facts["colours"]:
            palette = random_stream(0, "palette").integers(256, size=(_MOST_CLASSES, 3), dtype="u1")
            return np.moveaxis(palette[row[0].astype(int)], -1, 0)
        return np.moveaxis(to_pixels(row[None])[0], -1, 0)

    def example(self, random: np.random.Generator, count: int) -> np.ndarray:
        """Random pixels, or random classes."""
        rows = super().example(random, count)
        return np.floor(rows * len(self.facts["colours"])) if self.facts["colours"] else rows

    def _rows(self, pixels: np.ndarray) -> np.ndarray:
        if not self.facts["colours"]:
            return to_unit_range(pixels)
        found, where = np.unique(_packed(pixels), return_inverse=True)
        distances = np.abs(_unpacked(found)[:, None] - _unpacked(self.facts["colours"])).sum(2)
        if (distances.min(1) > 0)[where].mean() > _MOST_UNKNOWN:
            known = _unpacked(self.facts["colours"])[:8].tolist()
            raise UserError(
                f"{self.key} has colours that are no class of the model's, as {known} are."
            )
        return distances.argmin(1)[where].reshape(len(pixels), 1, *pixels.shape[2:])

    def _classes(self, images: ImageSet, source: Any) -> list[int]:
        """The colours of the partners if they are masks, and else none."""
        if self.config.mask is False or self.config.channels == 4:
            return []
        exact = {**self.facts["reading"], "channels": 3, "resample": "nearest"}
        partners = _partners(images, source, exact)
        most = _MOST_CLASSES if self.config.mask else _USUAL_CLASSES
        colours: set[int] = set()
        with_areas: set[int] = set()
        edges = 0
        rarer = 0  # pixels of the rarer colour, if there are two
        for start in range(0, len(partners), 256):
            packed = _packed(partners[start : start + 256])
            colours.update(np.unique(packed).tolist())
            with_areas.update(_colours_of_areas(packed).tolist())
            edges += np.count_nonzero(np.diff(packed, axis=1)) + np.count_nonzero(np.diff(packed))
            rarer += min(
                np.count_nonzero(packed == value) for value in (packed.min(), packed.max())
            )
            if len(colours) > most:
                if self.config.mask:
                    raise UserError(f"data.paired has over {most} colours, so it holds no masks.")
                return []
        # Lines and their soft edges have few colours too, and shrinking must interpolate those.
        are_numbers = _unpacked(list(colours)).max() < _USUAL_CLASSES
        are_areas = len(with_areas) > max(len(colours) / 2, 2)
        are_silhouettes = len(colours) == 2 and edges < rarer  # a line has two edges to a pixel
        if not (self.config.mask or are_numbers or are_areas or are_silhouettes):
            return []
        say(f"  The partners are masks of {len(colours)} classes (conditions.paired.mask).")
        return sorted(colours)


def _partners(images: ImageSet, source: Any, reading: dict[str, Any]) -> ImageSet:
    if isinstance(source, Path):
        return open_paired(images, source, key="data.paired", for_training=True, **reading)
    return images.read_again(
        {**reading, **({"half": source} if source in ("left", "right") else {})}
    )


def _refuse_other_proportions(images: ImageSet, partners: ImageSet) -> None:
    """Cropping or padding would cut such a partner elsewhere than its picture."""
    if images.config is None or partners.config is None or images.config.fit == "stretch":
        return
    own = _proportions(images.config)
    theirs = _proportions(partners.config)
    if abs(own / theirs - 1) > _SAME_PROPORTIONS:
        raise UserError(
            f"data.paired: the pictures are {own:.2f} times as wide as high, and their partners "
            f"{theirs:.2f}. If both show the whole scene, set data.fit=stretch."
        )


def _proportions(data: DataConfig) -> float:
    """The pictures' usual width over their height."""
    pictures = survey(data)
    return pictures.width / pictures.height


def _colours_of_areas(packed: np.ndarray) -> np.ndarray:
    """The colours that fill a square of 2 x 2 pixels somewhere."""
    corner = packed[:, 1:, 1:]
    others = (packed[:, :-1, 1:], packed[:, 1:, :-1], packed[:, :-1, :-1])
    return np.unique(corner[np.all([corner == other for other in others], axis=0)])


def _packed(pixels: np.ndarray) -> np.ndarray:
    """(N, 3, H, W) -> (N, H, W), with a number for each colour."""
    red, green, blue = np.moveaxis(pixels, 1, 0).astype(np.int32)
    return np.asarray(red << 16 | green << 8 | blue)


def _unpacked(colours: Any) -> np.ndarray:
    return np.asarray(colours)[:, None] >> np.array([16, 8, 0]) & 255
