"""Apply a static graph, which has one batch size, to any number of rows."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Callable

import nnabla as nn
import numpy as np

from nnabla_core.engine.engine import Engine
from nnabla_core.errors import UserError
from nnabla_core.graph.step import Step

Shapes = Mapping[str, Sequence[int]]


def row_batches(count: int, size: int, shrink: bool = False) -> Iterator[tuple[np.ndarray, int]]:
    """Split `count` rows into equal batches: (the rows' indices, how many of them are new).

    The last batch is filled up with its last row. With `shrink`, batches are the smallest that
    need no more calls than batches of `size` would.
    """
    if shrink and count:
        size = math.ceil(count / math.ceil(count / size))
    for first in range(0, count, size):
        yield np.minimum(np.arange(first, first + size), count - 1), min(size, count - first)


class Inference:
    """A graph without a loss as a function of arrays with any number of rows, 0 included.

    `build(**variables)` returns the outputs by name. `inputs` has the shape of one row of each
    input, and `shared` the whole shape of each input that is the same for all rows.
    The graph is built at once for `batch_size`. With `shrink`, it is instead built when needed,
    for each size that `row_batches` picks, so that a few rows do not cost a whole batch.
    """

    def __init__(
        self,
        engine: Engine,
        name: str,
        build: Callable[..., Mapping[str, nn.Variable]],
        inputs: Shapes,
        batch_size: int,
        shared: Shapes | None = None,
        shrink: bool = False,
    ) -> None:
        self.batch_size = batch_size
        self._engine = engine
        self._name = name
        self._build = build
        self._inputs = {key: tuple(shape) for key, shape in inputs.items()}
        self._shared = dict(shared or {})
        self._shrink = shrink
        self._compiled: dict[int, Callable[..., Mapping[str, Any]]] = {}
        self._output_shapes: Shapes = {}
        if not shrink:
            self._compiled_for(batch_size)

    def __call__(self, **arrays: Any) -> dict[str, np.ndarray]:
        """Each output for all the rows, as float32."""
        parts = list(self.batches(**arrays))
        if not self._compiled:  # no rows, and only a graph knows the shapes of its outputs
            self._compiled_for(1)
        return {
            name: np.concatenate([np.empty((0, *shape), np.float32), *(p[name] for p in parts)])
            for name, shape in self._output_shapes.items()
        }

    def batches(self, **arrays: Any) -> Iterator[dict[str, np.ndarray]]:
        """The outputs one batch at a time, for results that are too large to hold at once."""
        by_row = {name: np.asarray(arrays[name]) for name in self._inputs}
        count = self._row_count(by_row)
        for rows, new in row_batches(count, self.batch_size, self._shrink):
            batch = {name: array[rows] for name, array in by_row.items()}
            outputs = self._compiled_for(len(rows))(**{**arrays, **batch})
            yield {name: np.asarray(value)[:new] for name, value in outputs.items()}

    def _row_count(self, arrays: Mapping[str, np.ndarray]) -> int:
        rows = next(iter(arrays.values())).shape[:1] or (1,)
        for name, array in arrays.items():
            expected = (*rows, *self._inputs[name])
            if array.shape != expected:
                raise UserError(f"{name} has shape {array.shape}; this model needs {expected}.")
        return rows[0]

    def _compiled_for(self, size: int) -> Callable[..., Mapping[str, Any]]:
        with self._engine.lock:
            if size not in self._compiled:
                self._compiled[size] = self._compile(size)
        return self._compiled[size]

    def _compile(self, size: int) -> Callable[..., Mapping[str, Any]]:
        variables = {name: nn.Variable((size, *shape)) for name, shape in self._inputs.items()}
        variables.update({name: nn.Variable(shape) for name, shape in self._shared.items()})
        with self._engine.building():
            outputs = self._build(**variables)
        self._output_shapes = {name: output.shape[1:] for name, output in outputs.items()}
        return self._engine.compile(Step(self._name, variables, outputs))
