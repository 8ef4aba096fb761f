"""Max pooling on a CPU: by its kernel, or else along one axis at a time.

Along one axis, the gradient is written out as a window too. JAX's own would pad once for each place
in the window, inside a loop that XLA then cannot vectorise.
"""

from __future__ import annotations

from functools import partial
from typing import Any, Callable

import jax
import jax.numpy as jnp
from jax import lax

from nnabla_core.engine.xla.convolution import Geometry
from nnabla_core.engine.xla.target import cpu_kernels, on_each_device, stored
from nnabla_core.engine.xla.windows import Window


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def maximum(x: jax.Array, window: Window) -> jax.Array:
    """On a tie, the first takes the whole gradient."""
    return _maximum_and_place(x, window)[0]


def _maximum_and_place(x: jax.Array, window: Window) -> tuple[jax.Array, jax.Array]:
    best, *others = window.views(x, -jnp.inf)
    place = jnp.zeros_like(best)
    for k, view in enumerate(others, 1):
        place = jnp.where(view > best, k, place)
        best = jnp.where(view > best, view, best)
    return stored(best), lax.stop_gradient(place)


def _maximum_backward(window: Window, place: jax.Array, dy: jax.Array) -> tuple[jax.Array]:
    views = zip(*(reversed(window.transposed().views(part)) for part in (place, dy)))
    terms = [jnp.where(winner == k, slope, 0) for k, (winner, slope) in enumerate(views)]
    return (stored(sum(terms[1:], terms[0])),)


maximum.defvjp(_maximum_and_place, _maximum_backward)


def by_kernel(x: jax.Array, geometry: Geometry) -> jax.Array:
    """The maxima of images (batch, height, width, channels). No window may be all padding."""
    return _found(x, geometry)[0]


def _call(kernel: Callable[..., Any], geometry: Geometry, *arrays: jax.Array) -> Any:
    def run(*own: jax.Array) -> Any:
        channels = own[0].shape[-1]
        return kernel(geometry.layer(len(own[0]), channels, channels), *own)

    return on_each_device(run, *arrays)


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def _found(x: jax.Array, geometry: Geometry) -> list[jax.Array]:
    return _call(cpu_kernels().maxima.find, geometry, x)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _picked(x: jax.Array, places: jax.Array, geometry: Geometry) -> jax.Array:
    return _call(cpu_kernels().maxima.pick, geometry, x, places)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _spread(y: jax.Array, places: jax.Array, geometry: Geometry) -> jax.Array:
    return _call(cpu_kernels().maxima.spread, geometry, y, places)


def _found_forward(x: jax.Array, geometry: Geometry) -> Any:
    results = _found(x, geometry)
    return results, lax.stop_gradient(results[1])


_found.defvjp(_found_forward, lambda g, places, given: (_spread(given[0], places, g),))
_picked.defvjp(  # picking and spreading are each other's gradient
    lambda x, places, g: (_picked(x, places, g), places),
    lambda g, places, dy: (_spread(dy, places, g), None),
)
_spread.defvjp(
    lambda y, places, g: (_spread(y, places, g), places),
    lambda g, places, dx: (_picked(dx, places, g), None),
)
