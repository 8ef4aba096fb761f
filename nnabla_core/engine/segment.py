"""A stretch of a user's graph as plain data, for XLA to compile. It needs neither nnabla nor JAX.

Values and gradients are numbered apart. A variable that is assigned has several values in turn,
but only one gradient, and an unlinked variable has the value of another but its own gradient.
"""

from __future__ import annotations

from dataclasses import dataclass

from nnabla_core.engine.program import Node, Shape


@dataclass(frozen=True)
class Instruction:
    """One function, and the values that it reads and writes."""

    node: Node
    """Its inputs are numbered from 0, and its outputs after them."""
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    """The outputs, and then the new contents of the inputs that it overwrites."""


@dataclass(frozen=True)
class Segment:
    """A forward pass from some values to others."""

    inputs: dict[int, Shape]
    instructions: tuple[Instruction, ...]
    outputs: tuple[int, ...]


@dataclass(frozen=True)
class Flow:
    """The gradients that one instruction takes, and those to which it adds."""

    outputs: tuple[int, ...]
    inputs: tuple[int | None, ...]
    """None where the gradient stops."""


@dataclass(frozen=True)
class Backward:
    """A backward pass through a segment, from the gradients that are given to those wanted."""

    given: dict[int, Shape]
    flows: dict[int, Flow]
    """By the instruction's position. No gradient reaches the other instructions."""
    wanted: tuple[int, ...]
