"""A window that slides along one axis, for pooling and for blurs."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nnabla_core.engine.xla.target import stored


class Window(NamedTuple):
    """Spread the values by `up`, pad them, and look through a window at every `down`-th place."""

    size: int
    axis: int
    length: int
    before: int
    after: int
    up: int
    down: int

    @property
    def places(self) -> int:
        """How many positions the window can take, before every `down`-th is kept."""
        return (self.length - 1) * self.up + 2 + self.before + self.after - self.size

    def transposed(self) -> Window:
        """The window that carries a gradient back to the input."""
        reach = self.size - 1
        unused = (self.places - 1) % self.down
        length = (self.places - 1) // self.down + 1
        before = reach - self.before
        after = reach - self.after + unused
        return Window(self.size, self.axis, length, before, after, self.down, self.up)

    def sources(self) -> np.ndarray:
        """(size, outputs): the value that each place in the window meets, or -1 for none."""
        spread = np.arange(self.size)[:, None] + np.arange(0, self.places, self.down) - self.before
        index, between = np.divmod(spread, self.up)
        return np.where((index >= 0) & (index < self.length) & (between == 0), index, -1)

    def views(self, x: jax.Array, fill: float = 0) -> list[jax.Array]:
        """For each place in the window, the values that it meets."""
        x = stored(x)
        shape = [-1 if axis == self.axis else 1 for axis in range(x.ndim)]
        return [
            jnp.where(row.reshape(shape) < 0, fill, jnp.take(x, row, self.axis, mode="clip"))
            for row in self.sources()
        ]
