"""A captured step as plain data, and as JSON. Nothing here needs nnabla or JAX."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Shape = tuple[int, ...]

SLOT = "slot/"
"""In an optimiser's program, the names of the optimiser's own state start with this."""

_RANDOM = ("Rand", "Dropout", "ImageAugmentation", "INQ")  # how such functions' names start

# The positions of the inputs that a function changes in place, whatever its arguments.
_OVERWRITTEN = {
    "Assign": (0,),
    "BinaryConnectAffine": (2,),  # the signs of the weights
    "BinaryConnectConvolution": (2,),
    "BinaryWeightAffine": (2, 3),  # the signs, and their scales
    "BinaryWeightConvolution": (2, 3),
    "INQAffine": (1, 2),  # the weights, and which of them are fixed
    "INQConvolution": (1, 2),
    "MinMaxQuantize": (1, 2),  # the range
    "QuantizeLinear": (2,),  # the zero point, which it rounds
}
_WITH_RUNNING_STATISTICS = ("FusedBatchNormalization", "SyncBatchNormalization")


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
    origin: str = field(default="", compare=False)
    """The 'file:line' that built the function, if it is known. It is not saved."""

    def __str__(self) -> str:
        return f"{self.function} (built at {self.origin})" if self.origin else self.function

    def overwritten(self) -> tuple[int, ...]:
        """The inputs that nnabla changes in place during the forward pass."""
        positions = _overwritten_inputs(self.function, self.args, len(self.inputs))
        return tuple(self.inputs[position] for position in positions)


def _overwritten_inputs(function: str, args: Mapping[str, Any], count: int) -> tuple[int, ...]:
    """The positions of the inputs that this function changes in place."""
    if function == "BatchNormalization" and args["batch_stat"]:
        return (count - 2, count - 1)
    if function in _WITH_RUNNING_STATISTICS and args["batch_stat"]:
        return (3, 4)
    if function == "FusedConvolution" and args["batch_stat"] and count >= 6:
        return (4, 5)
    if function == "SpectralNorm" and not args["test"]:
        return (1,)
    if function == "MeanSubtraction" and args["update_running_mean"]:
        return (1, 2)
    if function in ("ScatterNd", "BoolScatter") and count == 3:
        return (2,)
    return _OVERWRITTEN.get(function, ())


@dataclass(frozen=True)
class Update:
    """A captured solver, for the parameters that one loss reaches."""

    clip_value: float | None
    clip_norm: float | None
    scope: str
    parameters: tuple[str, ...]
    """The solver's parameters, sorted. Its vector of update counts has the same order."""
    trained: dict[str, int]
    """Each parameter that the loss reaches, and which of `programs` updates it."""
    programs: tuple[Program, ...]
    """The optimiser, once for each shape. Its inputs are rate and count, and its state is
    parameter, gradient and the slots. It assigns the parameter and the slots."""
    sparse: bool

    @property
    def counts(self) -> str:
        """The name of the state that holds how often each parameter was updated."""
        return f"solver/counts/{self.scope}/all"

    def assigned(self, parameter: str) -> dict[str, str]:
        """From the names that a parameter's program assigns to the engine's names for them."""
        program = self.programs[self.trained[parameter]]
        slots = [name for name in program.assigns if name.startswith(SLOT)]
        names = {name: slot_name(name.removeprefix(SLOT), parameter) for name in slots}
        return {"parameter": parameter, **names}


def slot_name(slot: str, parameter: str) -> str:
    """The engine's name for one array that an optimiser keeps for a parameter."""
    return f"solver/{slot}/{parameter}"


@dataclass(frozen=True)
class Program:
    """A captured step. `inputs`, `state`, `outputs` and `assigns` give each name's value."""

    name: str
    every: int
    nodes: tuple[Node, ...]
    inputs: dict[str, int]
    input_shapes: dict[str, Shape]
    """The shapes for a whole batch, with all its parts together."""
    state: dict[str, int]
    constants: dict[int, np.ndarray]
    outputs: dict[str, int]
    output_shapes: dict[str, Shape]
    assigns: dict[str, int]
    loss: int | None
    update: Update | None
    parts: int
    precision: str
    stream: str = ""
    """Names the step's random numbers, if an earlier step already draws under `name`."""
    recompute: bool = False
    """Whether the backward pass computes activations again, to save memory."""

    @property
    def health(self) -> str:
        """The state that counts this step's (runs, skips, skips in a row)."""
        return f"health/{self.name}"

    @property
    def loss_scale(self) -> str | None:
        """In float16, the state that holds (the loss's scale, finite steps since it changed)."""
        return f"solver/loss_scale/{self.name}" if self.precision == "float16" else None

    def all_nodes(self) -> list[Node]:
        """The step's nodes, and those of its optimiser."""
        programs = [self] if self.update is None else [self, *self.update.programs]
        return [node for program in programs for node in program.nodes]

    def draws(self) -> bool:
        """Whether the step draws random numbers."""
        return any(node.function.startswith(_RANDOM) for node in self.all_nodes())

    def overwritten(self) -> list[str]:
        """State that the forward pass itself changes, such as batch-norm statistics."""
        values = {value for node in self.nodes for value in node.overwritten()}
        return [name for name, value in self.state.items() if value in values]

    def written(self) -> set[str]:
        """All the state that the step may change."""
        names = {*self.assigns, *self.overwritten()}
        if self.update is not None:
            names.update([self.health, self.update.counts])
            for parameter in self.update.trained:
                names.update(self.update.assigned(parameter).values())
        if self.loss_scale:
            names.add(self.loss_scale)
        return names


def to_plain(program: Program, prefix: str = "") -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """(all but the constants, as JSON; the constants, under names that start with `prefix`)."""
    constants = {f"{prefix}{number}": value for number, value in program.constants.items()}
    description = {
        **vars(program),
        "nodes": [{**vars(node), "origin": ""} for node in program.nodes],
        "constants": sorted(program.constants),
    }
    if program.update is not None:
        description["update"] = {**vars(program.update), "programs": []}
        for index, inner in enumerate(program.update.programs):
            inner_description, inner_constants = to_plain(inner, f"{prefix}update/{index}/")
            description["update"]["programs"].append(inner_description)
            constants.update(inner_constants)
    return description, constants


def from_plain(
    description: Mapping[str, Any], constants: Mapping[str, np.ndarray], prefix: str = ""
) -> Program:
    """The program that `to_plain` described."""
    fields = _with_tuples(description)
    fields["nodes"] = tuple(Node(**node) for node in fields["nodes"])
    fields["constants"] = {number: constants[f"{prefix}{number}"] for number in fields["constants"]}
    if fields["update"] is not None:
        programs = tuple(
            from_plain(inner, constants, f"{prefix}update/{index}/")
            for index, inner in enumerate(fields["update"]["programs"])
        )
        fields["update"] = Update(**{**fields["update"], "programs": programs})
    return Program(**fields)


def _with_tuples(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _with_tuples(item) for key, item in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
