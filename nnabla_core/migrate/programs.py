"""Bring a saved program up to date. Nothing here needs nnabla.

Format 1 named its optimiser, which was Adam or momentum. Format 2 holds the optimiser's graph.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from nnabla_core.engine.program import SLOT, Node, Program, Shape, to_plain


def migrate_program(header: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    """Change a saved program's header, in place, to today's format."""
    if header["format_version"] > 1:
        return
    for call in header["calls"]:
        for program in call["programs"]:
            update = program["update"]
            if update is None:
                continue
            shapes = {name: arrays[f"state/{name}"].shape for name in update["trained"]}
            distinct = sorted(set(shapes.values()))
            optimiser = [update.pop(key) for key in ("kind", "settings", "weight_decay")]
            update["trained"] = {name: distinct.index(shape) for name, shape in shapes.items()}
            update["programs"] = [to_plain(_program(s, *optimiser))[0] for s in distinct]


class _NodeWriter:
    """Writes down elementwise functions as the nodes that capturing them would give."""

    def __init__(self) -> None:
        self.shapes: list[Shape] = []
        self.nodes: list[Node] = []

    def value(self, shape: Shape) -> int:
        """The number of a new value."""
        self.shapes.append(shape)
        return len(self.shapes) - 1

    def __call__(self, function: str, *inputs: int, **args: float) -> int:
        shape = np.broadcast_shapes(*(self.shapes[number] for number in inputs))
        output = self.value(shape)
        self.nodes.append(Node(function, args, inputs, (True,) * len(inputs), (output,), (shape,)))
        return output

    def scaled(self, x: int, factor: float) -> int:
        """factor * x."""
        return self("MulScalar", x, val=factor)


def _program(shape: Shape, kind: str, settings: dict[str, float], weight_decay: float) -> Program:
    graph = _NodeWriter()
    scalar_shape = (1,) * len(shape)
    inputs = {name: graph.value(scalar_shape) for name in ("rate", "count")}
    state = {name: graph.value(shape) for name in ("parameter", "gradient")}
    gradient = state["gradient"]
    if weight_decay:
        gradient = graph("Add2", gradient, graph.scaled(state["parameter"], weight_decay))
    optimiser, slot_names = _OPTIMISERS[kind]
    slots = {SLOT + name: graph.value(shape) for name in slot_names}
    move, *new_slots = optimiser(graph, settings, gradient, *inputs.values(), *slots.values())
    moved = graph("Sub2", state["parameter"], move)
    return Program(
        name=kind,
        every=1,
        nodes=tuple(graph.nodes),
        inputs=inputs,
        input_shapes=dict.fromkeys(inputs, scalar_shape),
        state={**state, **slots},
        constants={},
        outputs={},
        output_shapes={},
        assigns={"parameter": moved, **dict(zip(slots, new_slots))},
        loss=None,
        update=None,
        parts=1,
        precision="float32",
    )


def _adam(graph: _NodeWriter, settings: dict[str, float], *values: int) -> list[int]:
    """(the move, the new mean, the new var)."""
    gradient, rate, count, mean, var = values
    beta1 = settings["beta1"]
    beta2 = settings["beta2"]

    def total_weight(beta: float) -> int:
        half = graph("Tanh", graph.scaled(count, -math.log(beta) / 2))
        return graph("Div2", graph.scaled(half, 2), graph("AddScalar", half, val=1))

    mean = graph("Add2", graph.scaled(mean, beta1), graph.scaled(gradient, 1 - beta1))
    square = graph("Mul2", graph.scaled(gradient, 1 - beta2), gradient)
    var = graph("Add2", graph.scaled(var, beta2), square)
    if beta2:
        rate = graph("Mul2", rate, graph("PowScalar", total_weight(beta2), val=0.5))
    if beta1:
        rate = graph("Div2", rate, total_weight(beta1))
    root = graph("AddScalar", graph("PowScalar", var, val=0.5), val=settings["eps"])
    return [graph("Div2", graph("Mul2", rate, mean), root), mean, var]


def _momentum(graph: _NodeWriter, settings: dict[str, float], *values: int) -> list[int]:
    """(the move, the new velocity)."""
    gradient, rate, _, velocity = values
    kept = graph.scaled(velocity, settings["momentum"])
    velocity = graph("Add2", kept, graph("Mul2", rate, gradient))
    return [velocity, velocity]


_OPTIMISERS = {"adam": (_adam, ("mean", "var")), "momentum": (_momentum, ("m",))}
