"""Run any nnabla graph on an engine, with no scopes or steps to set up."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any, Callable

import nnabla as nn
import numpy as np

from nnabla_core.engine.arrays import has_data
from nnabla_core.engine.capture import capture
from nnabla_core.engine.compiled import Compiled
from nnabla_core.engine.selection import select_backend
from nnabla_core.graph.ops import functions_of
from nnabla_core.graph.step import Step


def compile_graph(
    inputs: Mapping[str, nn.Variable],
    outputs: Mapping[str, nn.Variable],
    engine: str = "auto",
    device: str = "auto",
    seed: int = 0,
) -> Callable[..., dict[str, np.ndarray]]:
    """A function from named arrays to named arrays.

    The graph's variables stay yours: a call sees weights that you have loaded or trained since,
    and leaves batch-norm statistics and assigns as `forward` would. Each call draws new noise.
    """
    backend = select_backend(engine, device, seed)
    step = Step("graph", inputs, outputs)
    used = [v for function in functions_of(*outputs.values()) for v in function.inputs]
    given = set(inputs.values())
    leaves = (v for v in [*used, *outputs.values()] if v.parent is None and v not in given)
    names = {v: f"leaf{i}" for i, v in enumerate(dict.fromkeys(filter(has_data, leaves)))}
    program = capture(step, names)
    variables = {name: v for v, name in names.items() if name in program.state}
    sent: dict[str, np.ndarray] = {}

    def refresh() -> None:
        # nnabla keeps no record of writes through `.d`, so the contents are compared.
        for name, variable in variables.items():
            contents = variable.data.get_data("r")
            if name not in sent or not np.array_equal(sent[name], contents):
                backend.adopt(name, variable)
                sent[name] = contents.copy()

    refresh()
    compiled = Compiled([program], [None], None, backend.compile([step], [program], 1))
    overwritten = program.overwritten()
    calls = itertools.count()

    def run(**arrays: Any) -> dict[str, np.ndarray]:
        refresh()
        results = compiled(next(calls), **arrays)
        for name in overwritten:
            sent[name] = backend.read(name)
            variables[name].d = sent[name]
        return {name: np.array(value) for name, value in results.items()}

    return run
