"""Adaptive discriminator augmentation (Karras et al. 2020), differentiable to any order.

Each transform is applied to each image with probability p. While p stays well below 1, the
untransformed images remain the most likely ones, and nothing leaks into the generator.
R1 needs second derivatives, which nnabla's warp_by_grid lacks, so images are resampled by matrix
products and look-ups.
"""

from __future__ import annotations

import itertools
import math
from functools import partial
from typing import Callable, Literal

import nnabla as nn
import nnabla.functions as F
import numpy as np
from pydantic import model_validator

from nnabla_core import Config, Scope, Step, UserError, aligned, constant, detach
from nnabla_core.config import Fraction, Positive, Tunable

Transform = Literal["flip", "rotation", "translation", "scaling", "colour", "tilt", "subpixel"]
TRANSFORMS: tuple[Transform, ...] = ("flip", "rotation", "translation", "scaling", "colour")
SIGN_INTERVAL = 4
"""Iterations over which the sign controller gathers the discriminator's outputs."""
_MOST_PIXELS = 2**24  # in one look-up table: an index is a float32
# The low-pass filter of the wavelet sym6, which sums to the root of 2.
_SYM6 = (
    *(0.0154041093, 0.0034907121, -0.1179901111, -0.0483117426, 0.4910559419, 0.7876411410),
    *(0.3379294217, -0.0726375228, -0.0210602925, 0.0447249018, 0.0017677119, -0.0078007083),
)


class AugmentConfig(Config):
    """The settings of discriminator augmentation."""

    mode: Tunable[Literal["off", "fixed", "adaptive"]] = "off"
    """Augment all that the discriminator sees. adaptive (ADA) suits small data sets."""
    p: Tunable[Fraction] = 0.0
    """Probability of each transform; when adaptive, at the start."""
    transforms: Tunable[tuple[Transform, ...]] = TRANSFORMS
    """Any of flip, rotation (quarter turns), translation, scaling, colour, tilt (any angle) and
    subpixel (shifts by fractions of a pixel). The paper uses all."""
    resampling: Tunable[Literal["bilinear", "wavelet"]] = "bilinear"
    """wavelet is the paper's: one warp at twice the resolution, which is sharper and slower."""
    controller: Tunable[Literal["proportional", "sign"]] = "proportional"
    """p moves by the mean sign's distance from its target, or as in the paper by a fixed step."""
    target: Tunable[Fraction] = 0.6
    """p moves to hold the mean sign of the discriminator on real images at this."""
    reaction_images: Tunable[Positive] = 20_000
    """Over this many images, p moves by that distance, or by 1. The paper uses 500,000."""
    max_p: Tunable[Fraction] = 0.8
    """The highest adaptive p. Nearer to 1, the transforms leak into the samples."""

    @model_validator(mode="after")
    def _check(self) -> AugmentConfig:
        if self.mode == "fixed" and not self.p:
            raise ValueError("augment.mode is fixed, so give augment.p")
        if self.mode == "off" and self.p:
            raise ValueError(
                "augment.p has no effect until augment.mode is fixed or adaptive. "
                "Choose one of those, or set augment.p=0"
            )
        return self


class Augmenter:
    """The transforms, and their probability p as state."""

    def __init__(self, config: AugmentConfig, state: Scope) -> None:
        self.config = config
        self.p = state.buffer("augment_p", [config.p])
        self._excess = None  # the sum of the mean sign's distances, since p last moved
        if config.mode == "adaptive" and config.controller == "sign":
            self._excess = state.buffer("augment_excess", [0.0])

    def __call__(self, images: nn.Variable) -> nn.Variable:
        """Transform images (N, C, H, W), each in its own way."""
        transforms = self.config.transforms
        draws = _Draws(self.p, images.shape[0])
        if self.config.resampling == "wavelet" and set(transforms) - {"colour"}:
            images = _wavelet_geometry(images, draws, transforms)
        else:
            if set(transforms) - {"colour", "tilt"}:
                images = _geometry(images, draws, transforms)
            if "tilt" in transforms:
                images = rotated(images, draws.uniform(math.pi))
        return _colour(images, draws) if "colour" in transforms else images

    def adjust(self, real_sign: nn.Variable, batch_size: int) -> list[nn.Variable]:
        """Assigns that raise p while the mean sign of D(real) is above target, else lower it."""
        if self.config.mode != "adaptive":
            return []
        error = aligned(detach(real_sign), self.p) - self.config.target
        if self._excess is not None:
            return [F.assign(self._excess, self._excess + error)]
        return [self._move(error, batch_size)]

    def steps(self, batch_size: int) -> list[Step]:
        """The sign controller's step, which moves p by what `adjust` has gathered."""
        if self._excess is None:
            return []
        move = self._move(F.sign(self._excess, alpha=0), SIGN_INTERVAL * batch_size)
        assigns = [move, F.assign(self._excess, self._excess * 0)]
        return [Step("augment", {}, assigns=assigns, every=SIGN_INTERVAL)]

    def _move(self, direction: nn.Variable, images: int) -> nn.Variable:
        moved = self.p + direction * (images / self.config.reaction_images)
        return F.assign(self.p, F.clip_by_value(moved, 0, self.config.max_p))


class _Draws:
    """One random number for each image, which is 0 unless the image gets this transform."""

    def __init__(self, p: nn.Variable, batch: int) -> None:
        self.p = p
        self.shape = (batch,)

    def normal(self, std: float) -> nn.Variable:
        """From a Gaussian around 0."""
        return self._gated(F.randn(0, std, self.shape))

    def uniform(self, limit: float) -> nn.Variable:
        """Between -limit and limit."""
        return self._gated(F.rand(-limit, limit, self.shape))

    def pair(self, draw: Callable[..., nn.Variable]) -> tuple[nn.Variable, nn.Variable]:
        """Two numbers from `draw(shape=...)`, which an image gets both or neither of."""
        values = draw(shape=(*self.shape, 2))
        values = values * aligned(self._gate(), values)
        return values[:, 0], values[:, 1]

    def choice(self, count: int) -> nn.Variable:
        """One of 0 to count - 1, as a float."""
        return self._gated(F.randint(0, count, self.shape) * 1.0)

    def _gated(self, values: nn.Variable) -> nn.Variable:
        return values * self._gate()

    def _gate(self) -> nn.Variable:
        return F.less(F.rand(shape=self.shape), self.p)


def _geometry(x: nn.Variable, draws: _Draws, transforms: tuple[str, ...]) -> nn.Variable:
    """The geometric transforms. Apart from a transpose, they act along one axis at a time."""
    height, width = x.shape[2:]
    zoom_y = F.constant(1, draws.shape)
    zoom_x = F.constant(1, draws.shape)
    shift_y = F.constant(0, draws.shape)
    shift_x = F.constant(0, draws.shape)
    if "flip" in transforms:
        zoom_x = zoom_x * (1 - 2 * draws.choice(2))
    if "rotation" in transforms:  # quarter turns: a transpose and one flip, or two flips
        turns = draws.choice(4) if height == width else 2 * draws.choice(2)
        one, two, three = (F.equal_scalar(turns, count) for count in (1, 2, 3))
        if height == width:
            odd = aligned(one + three, x)
            x = x * (1 - odd) + F.transpose(x, (0, 1, 3, 2)) * odd
        zoom_y = zoom_y * (1 - 2 * (one + two))
        zoom_x = zoom_x * (1 - 2 * (two + three))
    if "translation" in transforms:  # by whole pixels, which blurs nothing
        shift_y = F.round(draws.uniform(height / 8))
        shift_x = F.round(draws.uniform(width / 8))
    if "scaling" in transforms:
        both = draws.normal(0.2)
        stretch = draws.normal(0.2)
        zoom_y = zoom_y * 2 ** (both + stretch)
        zoom_x = zoom_x * 2 ** (both - stretch)
    if "subpixel" in transforms:
        across, down = draws.pair(partial(F.randn, 0, 1 / 8))
        shift_y = shift_y + down * height
        shift_x = shift_x + across * width
    rows = interpolation_matrices(height, zoom_y, shift_y)
    return warp(x, rows, interpolation_matrices(width, zoom_x, shift_x))


def _wavelet_geometry(x: nn.Variable, draws: _Draws, transforms: tuple[str, ...]) -> nn.Variable:
    """The paper's geometric transforms (appendix B.1): upsample, warp once, and downsample."""
    height, width = x.shape[2:]
    up_y, down_y = _wavelet_matrices(height)
    up_x, down_x = _wavelet_matrices(width)
    # The warp's output points, in the image's pixels from its centre. Even filters shift by 1/4.
    grid_y, grid_x = np.meshgrid(
        *((np.arange(len(down)) + 1 - len(down) / 2) / 2 for down in (down_y, down_x)),
        indexing="ij",
    )
    across, down = _sources(constant(grid_x[None]), constant(grid_y[None]), draws, transforms, x)
    rows = 2 * down + (up_y.shape[1] / 2 - 1)
    columns = 2 * across + (up_x.shape[1] / 2 - 1)
    return _by_matrices(_sampled(_by_matrices(x, up_y, up_x), rows, columns), down_y, down_x)


def _sources(
    x: nn.Variable, y: nn.Variable, draws: _Draws, transforms: tuple[str, ...], images: nn.Variable
) -> tuple[nn.Variable, nn.Variable]:
    """Where points (1, H, W) of the transformed images come from: the last transform is undone
    first."""
    height, width = images.shape[2:]
    # Either of the two tilts happens with probability p.
    tilts = _Draws(1 - (1 - draws.p) ** 0.5, images.shape[0])
    if "subpixel" in transforms:
        across, down = draws.pair(partial(F.randn, 0, 1 / 8))
        x = x - aligned(across * width, x)
        y = y - aligned(down * height, y)
    if "tilt" in transforms:
        x, y = _turned(x, y, tilts.uniform(math.pi))
    if "scaling" in transforms:
        stretch = aligned(draws.normal(0.2), x)
        both = aligned(draws.normal(0.2), x)
        x = x / 2 ** (both + stretch)
        y = y / 2 ** (both - stretch)
    if "tilt" in transforms:
        x, y = _turned(x, y, tilts.uniform(math.pi))
    if "translation" in transforms:
        across, down = draws.pair(partial(F.rand, -1 / 8, 1 / 8))
        x = x - aligned(F.round(across * width), x)
        y = y - aligned(F.round(down * height), y)
    if "rotation" in transforms:
        x, y = _turned(x, y, draws.choice(4) * (math.pi / 2))
    if "flip" in transforms:
        x = x * aligned(1 - 2 * draws.choice(2), x)
    return x, F.broadcast(y, x.shape)


def _turned(x: nn.Variable, y: nn.Variable, angle: nn.Variable) -> tuple[nn.Variable, nn.Variable]:
    cos = aligned(F.cos(angle), x)
    sin = aligned(F.sin(angle), x)
    return cos * x - sin * y, cos * y + sin * x


def _wavelet_matrices(size: int) -> tuple[np.ndarray, np.ndarray]:
    """The matrices (old, new) that double an axis before the warp, and halve it afterwards.

    The first also mirrors the axis once on each side, and ends it in a zero. The second takes the
    filter's reach, of 3 pixels on each side, away.
    """

    def taps(places: np.ndarray) -> np.ndarray:
        return np.interp(places, range(len(_SYM6)), _SYM6, left=0, right=0)

    mirrored = np.pad(np.eye(size), [(0, 0), (size - 1, size - 1)], "reflect")
    old = np.arange(mirrored.shape[1])[:, None]
    up = mirrored @ taps(np.arange(2 * len(old)) + 5 - 2 * old) * math.sqrt(2)
    down = taps(np.arange(2 * size + 12)[:, None] - 1 - 2 * np.arange(size)) / math.sqrt(2)
    return np.pad(up, [(0, 0), (1, 1)]), down


def _by_matrices(x: nn.Variable, rows: np.ndarray, columns: np.ndarray) -> nn.Variable:
    for matrix in (columns, rows):  # each pass acts on the last axis, then swaps the two
        x = F.transpose(F.affine(x, constant(matrix), base_axis=3), (0, 1, 3, 2))
    return x


def _colour(images: nn.Variable, draws: _Draws) -> nn.Variable:
    """Brightness, contrast, luma flip, hue and saturation. Alpha is left alone."""
    x = images[:, :3] if images.shape[1] == 4 else images
    x = (x + aligned(draws.normal(0.2), x)) * aligned(2 ** draws.normal(0.5), x)
    luma = F.mean(x, axis=1, keepdims=True)
    result = luma * aligned(1 - 2 * draws.choice(2), x)
    if x.shape[1] == 3:
        hue = aligned(draws.uniform(math.pi), x)
        saturation = aligned(2 ** draws.normal(1.0), x)
        # Rodrigues' rotation about the grey axis: the cross product is a difference of channels.
        cross = constant(np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]])[..., None, None] / 3**0.5)
        chroma = (x - luma) * F.cos(hue) + F.convolution(x, cross) * F.sin(hue)
        result = result + chroma * saturation
    return F.concatenate(result, images[:, 3:], axis=1) if images.shape[1] == 4 else result


def interpolation_matrices(size: int, zoom: nn.Variable, shift: nn.Variable) -> nn.Variable:
    """Linear interpolation along one axis, mirrored at the edges: (N, new position, old one)."""
    centre = (size - 1) / 2
    new = constant(np.arange(size)[None, :, None])
    old = constant(np.arange(size)[None, None, :])
    source = (new - centre - aligned(shift, new)) / aligned(zoom, new) + centre
    return F.relu(1 - F.abs(_mirrored(source, size) - old))


def warp(x: nn.Variable, rows: nn.Variable, columns: nn.Variable) -> nn.Variable:
    """Resample images (N, C, H, W) by a matrix for each image and axis."""
    for matrices in (columns, rows):  # each pass acts on the last axis, then swaps the two
        shape = x.shape
        lines = F.batch_matmul(F.reshape(x, (shape[0], -1, shape[3])), matrices, transpose_b=True)
        x = F.transpose(F.reshape(lines, shape), (0, 1, 3, 2))
    return x


def rotated(x: nn.Variable, angle: nn.Variable) -> nn.Variable:
    """Images (N, C, H, W), turned anticlockwise by their angles: bilinear, with mirrored edges."""
    height, width = x.shape[2:]
    down = constant(np.arange(height)[None, :, None] - (height - 1) / 2)
    across = constant(np.arange(width)[None, None, :] - (width - 1) / 2)
    across, down = _turned(across, down, angle)
    rows = _mirrored(down + (height - 1) / 2, height)
    return _sampled(x, rows, _mirrored(across + (width - 1) / 2, width))


def _sampled(x: nn.Variable, rows: nn.Variable, columns: nn.Variable) -> nn.Variable:
    """Images (N, C, H, W), interpolated bilinearly at the positions (N, new H, new W)."""
    batch, channels, height, width = x.shape
    most = _MOST_PIXELS // (height * width)
    if not most:
        raise UserError("The images are too large for augment.resampling=wavelet, or for tilt.")
    if batch > most:
        parts = [slice(start, start + most) for start in range(0, batch, most)]
        return F.concatenate(*(_sampled(x[at], rows[at], columns[at]) for at in parts), axis=0)
    pixels = F.reshape(F.transpose(x, (0, 2, 3, 1)), (-1, channels))
    first_pixel = constant(np.arange(batch)[:, None, None] * height * width)
    corners = itertools.product(_neighbours(rows, height), _neighbours(columns, width))
    terms = []
    for (row, row_weight), (column, column_weight) in corners:
        weight = F.reshape(row_weight * column_weight, (*rows.shape, 1))
        terms.append(F.embed(first_pixel + row * width + column, pixels) * weight)
    return F.transpose(sum(terms[1:], terms[0]), (0, 3, 1, 2))


def _neighbours(position: nn.Variable, size: int) -> list[tuple[nn.Variable, nn.Variable]]:
    """(index, weight) of the pixel on each side of a position. The edge stands for all beyond."""
    position = F.clip_by_value(position, 0, size - 1)
    below = F.floor(position)
    share = position - below
    return [(below, 1 - share), (F.minimum_scalar(below + 1, size - 1), share)]


def _mirrored(position: nn.Variable, size: int) -> nn.Variable:
    """A position along an axis, reflected at the image's edges until it lies inside."""
    phase = (position + 0.5) / (2 * size)
    reflected = F.abs(phase - F.round(phase)) * (2 * size) - 0.5
    return F.clip_by_value(reflected, 0, size - 1)
