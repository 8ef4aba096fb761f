"""A captured step as plain data. Nothing here needs nnabla or JAX."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

Shape = tuple[int, ...]

SOLVER_SLOTS = {"adam": ("mean", "var"), "momentum": ("m",)}


@dataclass(frozen=True)
class Node:
    """One nnabla function. Values are numbered within their program."""

    function: str
    args: dict[str, Any]
    inputs: tuple[int, ...]
    stopped: tuple[bool, ...]
    """For each input, whether the gradient stops there."""
    outputs: tuple[int, ...]
    shapes: tuple[Shape, ...]

    def overwritten(self) -> tuple[int, ...]:
        """The inputs that nnabla changes in place during the forward pass."""
        if self.function == "Assign":
            return self.inputs[:1]
        if self.function == "BatchNormalization" and self.args["batch_stat"]:
            return self.inputs[-2:]
        if self.function == "FusedBatchNormalization" and self.args["batch_stat"]:
            return self.inputs[3:5]
        return ()


@dataclass(frozen=True)
class Update:
    """A solver, and which of its parameters one loss reaches."""

    kind: str
    settings: dict[str, float]
    weight_decay: float
    clip_value: float | None
    clip_norm: float | None
    scope: str
    parameters: tuple[str, ...]
    """All that the solver owns, sorted: the order of its vector of update counts."""
    trained: tuple[str, ...]
    sparse: bool

    @property
    def counts(self) -> str:
        return f"solver/counts/{self.scope}/all"

    def slots(self, parameter: str) -> dict[str, str]:
        """The names of the solver's state for one parameter."""
        return {slot: f"solver/{slot}/{parameter}" for slot in SOLVER_SLOTS[self.kind]}


@dataclass(frozen=True)
class Program:
    name: str
    every: int
    nodes: tuple[Node, ...]
    inputs: dict[str, int]
    input_shapes: dict[str, Shape]
    """Of the whole batch, all its parts together."""
    state: dict[str, int]
    constants: dict[int, np.ndarray]
    outputs: dict[str, int]
    output_shapes: dict[str, Shape]
    assigns: dict[str, int]
    loss: int | None
    update: Update | None
    parts: int
    precision: str

    @property
    def health(self) -> str:
        """The state that counts this step's (runs, skips, skips in a row)."""
        return f"health/{self.name}"

    @property
    def loss_scale(self) -> str | None:
        """In float16, the state that holds (the loss's scale, finite steps since it changed)."""
        return f"solver/loss_scale/{self.name}" if self.precision == "float16" else None

    def overwritten(self) -> list[str]:
        """State that the forward pass itself changes, such as batch-norm statistics."""
        values = {value for node in self.nodes for value in node.overwritten()}
        return [name for name, value in self.state.items() if value in values]

    def written(self) -> set[str]:
        """All the state that the step may change."""
        names = {*self.assigns, *self.overwritten()}
        if self.update is not None:
            names |= {self.health, self.update.counts, *self.update.trained}
            names |= {n for p in self.update.trained for n in self.update.slots(p).values()}
        return names | {self.loss_scale} if self.loss_scale else names
