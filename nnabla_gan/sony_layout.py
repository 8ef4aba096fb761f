"""The tensor names and conventions of the StyleGAN2 in Sony's nnabla-examples."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Callable, NamedTuple

import numpy as np

from nnabla_core import UserError
from nnabla_gan.architecture import Architecture

Arrays = Mapping[str, np.ndarray]
_Convert = Callable[[np.ndarray], np.ndarray]

LABEL = "G_mapping/Label/W"  # ours: Sony's generator is unconditional


class Entry(NamedTuple):
    theirs: str
    ours: str
    to_ours: _Convert = np.asarray
    to_theirs: _Convert = np.asarray


def _flipped(w: np.ndarray) -> np.ndarray:
    return w[..., ::-1, ::-1]


def _layer(theirs: str, ours: str) -> list[Entry]:
    return [Entry(f"{theirs}/{name}", f"{ours}/{name}") for name in ("W", "b")]


def _modulated(theirs: str, ours: str, noise: bool = True, up: bool = False) -> Iterator[Entry]:
    theirs, ours = f"G_synthesis/{theirs}", f"synthesis/{ours}"
    yield Entry(f"{theirs}/affine/W", f"{ours}/style/W")
    # They add 1 to the style in the graph; here the bias starts at 1.
    yield Entry(f"{theirs}/affine/b", f"{ours}/style/b", lambda b: b + 1, lambda b: b - 1)
    w, b = _layer(f"{theirs}/conv", ours)
    yield from (w._replace(to_ours=_flipped, to_theirs=_flipped) if up else w, b)
    if noise:
        yield Entry(f"{theirs}/noise_strength", f"{ours}/noise_strength", np.ravel, np.squeeze)


def generator_entries(architecture: Architecture) -> Iterator[Entry]:
    if architecture.classes:
        yield Entry(LABEL, "mapping/label/W")
    for index in range(architecture.mapping_layers):
        yield from _layer(f"G_mapping/Dense{index}/affine", f"mapping/dense{index}")
    yield Entry("dlatent_avg", "dlatent_avg", np.atleast_2d)
    yield Entry("G_synthesis/4x4/Const/const", "synthesis/constant")
    for size in architecture.sizes:
        if size > 4:
            yield from _modulated(f"{size}x{size}/Conv0_up", f"{size}/up", up=True)
        yield from _modulated(f"{size}x{size}/{'Conv1' if size > 4 else 'Conv'}", f"{size}/conv")
        yield from _modulated(f"{size}x{size}/ToRGB", f"{size}/to_image", noise=False)


def noise_entries(architecture: Architecture) -> list[Entry]:
    """Constant noise maps, which a file need not have."""
    return [
        Entry(f"G_synthesis/noise{i}", f"noise/{i}") for i in range(len(architecture.noise_sizes))
    ]


def discriminator_entries(architecture: Architecture) -> Iterator[Entry]:
    yield from _layer("Convinitial", "from_image")
    for size in architecture.sizes[1:]:
        yield from _layer(f"res_block_{size}x{size}/Conv1", f"{size}/conv")
        yield from _layer(f"res_block_{size}x{size}/Conv2", f"{size}/down")
        yield Entry(f"res_block_{size}x{size}/ConvSkip/W", f"{size}/skip/W")
    yield from _layer("Convfinal", "head/conv")
    yield from _layer("final_linear_1/affine", "head/dense")
    yield from _layer("final_linear_2/affine", "head/logit")


def read_architecture(generator: Arrays, discriminator: Arrays | None) -> Architecture:
    """From the shapes alone: published generators differ in width at the same size."""
    sizes = sorted(
        {int(m[1]) for name in generator if (m := re.match(r"G_synthesis/(\d+)x", name))}
    )
    try:
        to_image = [generator[f"G_synthesis/{size}x{size}/ToRGB/conv/W"].shape for size in sizes]
        widths = d_widths = tuple(shape[1] for shape in to_image)
        if discriminator is not None:
            blocks = [f"res_block_{size}x{size}/Conv1/W" for size in sizes[1:]]
            d_widths = tuple(len(discriminator[name]) for name in ["Convfinal/W", *blocks])
        latent_size = generator["G_mapping/Dense0/affine/W"].shape[1]
    except KeyError as error:
        raise UserError(
            f"The weights lack {error}. Are they from one StyleGAN2 of Sony's?"
        ) from None
    return Architecture(
        channels=to_image[0][0],
        classes=len(generator.get(LABEL, ())),
        latent_size=latent_size,
        mapping_layers=sum(
            bool(re.fullmatch(r"G_mapping/Dense\d+/affine/W", n)) for n in generator
        ),
        generator_widths=widths,
        discriminator_widths=d_widths,
        stddev_group=4,
    )


def converted(tensors: Arrays, entries: list[Entry]) -> dict[str, np.ndarray]:
    """Our weights by local name. Nothing may be missing, and nothing left over."""
    expected = {entry.theirs for entry in entries}
    for problem, names in (
        ("lack", expected - tensors.keys()),
        ("have an unknown tensor,", tensors.keys() - expected),
    ):
        if names:
            raise UserError(f"The weights {problem} '{min(names)}'. Are they Sony's StyleGAN2?")
    return {entry.ours: entry.to_ours(tensors[entry.theirs]) for entry in entries}
