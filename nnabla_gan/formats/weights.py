"""What every file format is converted to: weights under our names, and the settings they need."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Callable, NamedTuple

import numpy as np

from nnabla_core import UserError
from nnabla_gan.networks import GanArchitecture

Arrays = Mapping[str, np.ndarray]
Conversion = Callable[[np.ndarray], np.ndarray]

WHOLE_BATCH = 1024
"""The stddev_group for NVIDIA's "no groups": its nearest divisor is any usual batch size."""


class Entry(NamedTuple):
    """One tensor: its name in a file, its name here, and the conversions between the two."""

    theirs: str
    ours: str
    to_ours: Conversion = np.asarray
    to_theirs: Conversion = np.asarray


@dataclass(frozen=True)
class Imported:
    """A StyleGAN2 from another implementation, with each network's weights by our local names."""

    generator: Arrays
    average: Arrays
    """The averaged generator."""
    discriminator: Arrays | None
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Keys under generator and discriminator that the shapes do not tell."""
    classes: Sequence[str] | None = None
    """By default the classes are named by their positions."""

    def architecture(self) -> GanArchitecture:
        """The shapes, read from the weights: published networks differ in width at one size."""
        G = self.average
        sizes = sizes_in(G, r"synthesis/(\d+)/")
        widths = tuple(len(G[f"synthesis/{size}/conv/W"]) for size in sizes)
        discriminator_widths = widths
        if self.discriminator is not None:
            blocks = ["head", *sizes_in(self.discriminator, r"(\d+)/")]
            discriminator_widths = tuple(len(self.discriminator[f"{b}/conv/W"]) for b in blocks)
        if len(discriminator_widths) != len(widths):
            raise UserError("The generator and the discriminator are for different image sizes.")
        classes, label_size = G["mapping/label/W"].shape if "mapping/label/W" in G else (0, 0)
        return GanArchitecture(
            channels=len(G["synthesis/4/to_image/W"]),
            classes=classes,
            latent_size=len(G["mapping/dense0/W"]) - label_size,
            generator_widths=widths,
            discriminator_widths=discriminator_widths,
        )

    def network_settings(self) -> dict[str, Any]:
        """All the keys under generator and discriminator that these weights need."""
        settings = dict(self.settings)
        settings["generator.mapping_layers"] = count_in(self.average, r"mapping/dense\d+/W")
        w_size = self.average["dlatent_avg"].size
        if w_size != self.architecture().latent_size:
            settings["generator.w_size"] = w_size
        return settings


def sizes_in(tensors: Arrays, pattern: str) -> list[int]:
    """The resolutions that occur in the tensors' names, as the pattern's group. Smallest first."""
    matches = (re.match(pattern, name) for name in tensors)
    return sorted({int(match[1]) for match in matches if match})


def count_in(tensors: Arrays, pattern: str) -> int:
    """How many of the tensors' names match the pattern."""
    return len([name for name in tensors if re.fullmatch(pattern, name)])


def synthesis_layers(sizes: Iterable[int]) -> Iterator[tuple[str, str]]:
    """Each modulated layer's name in NVIDIA's TensorFlow code and in Sony's, and its name here."""
    for size in sizes:
        if size > 4:
            yield f"{size}x{size}/Conv0_up", f"synthesis/{size}/up"
        yield f"{size}x{size}/{'Conv1' if size > 4 else 'Conv'}", f"synthesis/{size}/conv"
        yield f"{size}x{size}/ToRGB", f"synthesis/{size}/to_image"


def flipped(w: np.ndarray) -> np.ndarray:
    """Filters (..., k, k), reversed along both spatial axes."""
    return w[..., ::-1, ::-1]


def converted(tensors: Arrays, entries: Iterable[Entry], layout: str) -> dict[str, np.ndarray]:
    """The weights by our local names. Nothing may be missing, and nothing left over."""
    entries = list(entries)
    expected = {entry.theirs for entry in entries}
    missing = expected - tensors.keys()
    if missing:
        raise UserError(f"The weights lack '{min(missing)}'. Are they {layout}?")
    unknown = tensors.keys() - expected
    if unknown:
        raise UserError(f"The weights have an unknown tensor, '{min(unknown)}'. Are they {layout}?")
    return {entry.ours: entry.to_ours(tensors[entry.theirs]) for entry in entries}


def label_embedding(weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """A dense layer on one-hot labels, with weight (classes, width), as a table of embeddings.

    The layer gives weight / sqrt(classes) + bias. That is normalised next, so its scale is free,
    and the table is kept at unit variance like every other weight.
    """
    return weight + bias * math.sqrt(len(weight))


def require(setting: str, value: Any, *supported: Any) -> None:
    """Refuse, by name, a setting that our networks cannot reproduce."""
    if not any(np.array_equal(value, option) for option in supported):
        options = " or ".join(map(repr, supported))
        raise UserError(f"Its {setting} is {value!r:.80}, and only {options} is supported.")
