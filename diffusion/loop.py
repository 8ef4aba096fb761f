"""The sample loop: one static step that evaluates a field once and assigns x and t."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Callable, NamedTuple

import nnabla as nn
import nnabla.functions as F
import numpy as np

from diffusion.processes.table import COLUMNS, Table
from nnabla_core import Engine, Step, assign_all


class Field(NamedTuple):
    value: nn.Variable
    share: nn.Variable | None = None
    """Of a learned variance."""
    divergence: nn.Variable | None = None


class SampleLoop:
    """Runs any table on batches of one shape. Changing the table compiles nothing."""

    def __init__(
        self,
        engine: Engine,
        shape: tuple[int, ...],
        field: Callable[[nn.Variable, nn.Variable], Field],
        inputs: Mapping[str, nn.Variable],
    ) -> None:
        """`inputs` are the variables, beside x and t, that `field` builds on."""
        self._engine, self._silence = engine, np.zeros(shape, np.float32)
        self._state = engine.scope(f"loop{len(engine.scopes())}")
        x, previous = (self._state.buffer(name, self._silence) for name in ("x", "previous"))
        t = self._state.buffer("t", [0.0])
        row, z = nn.Variable((len(COLUMNS),)), nn.Variable(shape)
        c = {name: F.reshape(row[i : i + 1], (1,) * x.ndim) for i, name in enumerate(COLUMNS)}

        f = field(x, F.broadcast(t, shape[:1]))
        x0 = c["x0_from_x"] * x + c["x0_from_field"] * f.value
        limit = F.broadcast(c["limit"], shape)
        x0 = F.where(F.greater(F.abs(x0), limit), F.sign(x0) * limit, x0)  # NaN stays NaN
        noise = c["noise"] if f.share is None else c["noise"] * F.exp(c["log_range"] * f.share)
        moved = c["keep"] * x + c["field"] * f.value + c["estimate"] * x0
        moved = moved + c["previous"] * previous + noise * z

        outputs = {"x": moved, "x0": x0}
        if f.divergence is not None:
            outputs["divergence"] = f.divergence
        assigns = assign_all([(x, moved), (previous, x0), (t, F.reshape(c["next_time"], (1,)))])
        step = Step("sample", {"row": row, "z": z, **inputs}, outputs, assigns=[assigns])
        self._step = engine.compile(step)

    def run(
        self,
        table: Table,
        start: np.ndarray,
        inputs: Mapping[str, Any],
        noise: Iterator[np.ndarray] | None = None,
    ) -> Iterator[dict[str, Any]]:
        """After each evaluation: x as it now is, and the x0 that was predicted on the way."""
        self._engine.write(
            {"x": start, "previous": self._silence, "t": table.times[:1]}, self._state
        )
        for row in table.rows():
            z = next(noise) if noise and row[COLUMNS.index("noise")] else self._silence
            yield self._step(row=row, z=z, **inputs)
