"""Keep few activations for the backward pass, and compute the others again (Chen et al. 2016)."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Callable

import jax
import numpy as np

from nnabla_core.engine.program import Node
from nnabla_core.engine.xla.value import Value

Values = dict[int, Value]
_STRETCHES = 16


def stretches(nodes: Sequence[Node]) -> list[Sequence[Node]]:
    """The nodes in consecutive runs, whose activations are about equally large."""
    sizes = np.cumsum([sum(map(math.prod, node.shapes)) for node in nodes])
    cuts = np.searchsorted(sizes, sizes[-1] * np.arange(1, _STRETCHES) / _STRETCHES)
    edges = sorted({0, *cuts.tolist(), len(nodes)})
    return [nodes[start:stop] for start, stop in zip(edges, edges[1:])]


def recomputed(run: Callable[[], Mapping[int, Value]]) -> Values:
    """What `run` gives. The backward pass keeps only what it reads, and runs it again."""
    made: Values = {}

    def arrays() -> dict[int, Any]:
        made.update(run())
        return {number: value.data for number, value in made.items()}

    results = jax.checkpoint(arrays)()
    return {number: replace(made[number], data=data) for number, data in results.items()}
