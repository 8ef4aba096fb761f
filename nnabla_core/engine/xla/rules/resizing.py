"""Resizing, one axis at a time. Positions are worked out in float32, to round as nnabla's do."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Callable

import jax
import jax.numpy as jnp
import numpy as np

from nnabla_core.engine.program import Shape
from nnabla_core.engine.xla.banded import picked, times_matrix
from nnabla_core.engine.xla.rules.table import Call, array_rule, rule
from nnabla_core.engine.xla.value import Value

_HALF = np.float32(0.5)
_ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda positions: np.ceil(positions - _HALF),
    "round_prefer_ceil": lambda positions: np.floor(positions + _HALF),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _nearest(x: jax.Array, positions: np.ndarray, axis: int) -> jax.Array:
    return picked(x, np.clip(positions, 0, x.shape[axis] - 1).astype(np.int32), axis)


def _linear_weights(positions: np.ndarray, old: int) -> np.ndarray:
    distances = np.abs(np.arange(old) - np.clip(positions, 0, old - 1)[:, None])
    return np.maximum(1 - distances, 0)


def _cubic_weights(positions: np.ndarray, old: int, a: float, exclude_outside: bool) -> np.ndarray:
    """Cubic convolution (Keys 1981, equation 4, with the free parameter a)."""
    neighbours = np.floor(positions).astype(int)[:, None] + np.arange(-1, 3)
    distance = np.abs(neighbours - positions[:, None])
    near = (a + 2) * distance**3 - (a + 3) * distance**2 + 1
    far = a * (distance**3 - 5 * distance**2 + 8 * distance - 4)
    taps = np.where(distance <= 1, near, far)
    if exclude_outside:
        taps = np.where((neighbours >= 0) & (neighbours < old), taps, 0)
        taps /= taps.sum(1, keepdims=True)
    weights = np.zeros((len(positions), old))
    np.add.at(weights, (np.arange(len(positions))[:, None], np.clip(neighbours, 0, old - 1)), taps)
    return weights


@rule("Interpolate")
def interpolate(
    call: Call, x: Value, output_size: Shape, mode: str, channel_last: bool, **args: Any
) -> Value:
    """Resize the spatial axes, linearly or to the nearest pixel."""
    data = x.data
    first_axis = -len(output_size) - 1 if channel_last else -len(output_size)
    for axis, new in enumerate(output_size, first_axis):
        old = x.shape[axis]
        positions = _positions(old, new, mode, **args)
        if mode == "nearest":
            data = _nearest(data, np.floor(positions), x.position(axis))
        else:
            data = times_matrix(data, _linear_weights(positions, old), x.position(axis))
    return x.holding(data)


def _positions(
    old: int, new: int, mode: str, align_corners: bool, half_pixel: bool, half_pixel_for_nn: bool
) -> np.ndarray:
    """Where each new pixel lies on the old axis."""
    target = np.arange(new, dtype=np.float32)
    if mode == "nearest" and half_pixel_for_nn:
        return np.float32(old / new) * (target + _HALF)
    if new == 1:
        return target
    scale = np.float32((old - 1) / (new - 1) if align_corners else old / new)
    return scale * (target + _HALF) - _HALF if half_pixel else scale * target


@array_rule("ONNXResize")
def onnx_resize(
    call: Call,
    x: jax.Array,
    roi: Sequence[float],
    scales: Sequence[float],
    sizes: Shape,
    mode: str,
    coordinate_transformation_mode: str,
    cubic_coeff_a: float,
    exclude_outside: int,
    extrapolation_value: float,
    nearest_mode: str,
) -> jax.Array:
    """ONNX's Resize, in which any axis may change."""
    outside = np.zeros((1,) * x.ndim, bool)
    for axis, (old, new) in enumerate(zip(x.shape, call.shape)):
        scale = np.float32(scales[axis] if len(scales) else new / old)
        if scale == 1:
            continue
        region = np.array(roi[axis :: x.ndim], np.float32)
        positions = _onnx_positions(old, new, scale, region, coordinate_transformation_mode)
        if mode == "nearest":
            x = _nearest(x, _ROUNDINGS[nearest_mode](positions), axis)
        elif mode == "linear":
            x = times_matrix(x, _linear_weights(positions, old), axis)
        else:
            x = times_matrix(
                x, _cubic_weights(positions, old, cubic_coeff_a, exclude_outside != 0), axis
            )
        beyond = (positions < 0) | (positions > old - 1)
        outside = outside | beyond.reshape(new, *(1,) * (x.ndim - axis - 1))
    if coordinate_transformation_mode == "tf_crop_and_resize":
        return jnp.where(outside, extrapolation_value, x)
    return x


def _onnx_positions(old: int, new: int, scale: Any, region: np.ndarray, mode: str) -> np.ndarray:
    """Where each new pixel lies on the old axis, by ONNX's coordinate transformation `mode`."""
    target = np.arange(new, dtype=np.float32)
    last_old = np.float32(old - 1)
    last_new = np.float32(new - 1)
    if mode == "tf_crop_and_resize":
        start, end = region
        if new == 1:
            return target + _HALF * (start + end) * last_old
        return start * last_old + target * (end - start) * last_old / last_new
    if new == 1 and mode in ("align_corners", "pytorch_half_pixel"):
        return target
    if mode == "align_corners":
        return target * last_old / last_new
    if mode == "asymmetric":
        return target / scale
    if mode == "tf_half_pixel_for_nn":
        return (target + _HALF) / scale
    return (target + _HALF) / scale - _HALF
