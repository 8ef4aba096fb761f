"""The forward pass of a Program, as a pure JAX function of its state and inputs."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Callable

import jax
import jax.numpy as jnp

from nnabla_core.engine.program import Node, Program
from nnabla_core.engine.xla.precision import cast_inputs, cast_result
from nnabla_core.engine.xla.rules import RULES, Call
from nnabla_core.engine.xla.target import among_devices
from nnabla_core.engine.xla.value import Value, plain_order, state_order
from nnabla_core.errors import GraphError

Arrays = dict[str, jax.Array]

# The first axis of these is surely a batch. From them, XLA works out how to split the rest.
_BATCHED = ("Convolution", "Deconvolution", "Affine")


def check_supported(program: Program) -> None:
    if missing := sorted({node.function for node in program.nodes} - RULES.keys()):
        raise GraphError(
            f"The XLA engine has no rule for {', '.join(missing)}, used in '{program.name}'. "
            "Use the nnabla engine for this graph."
        )


def forward(
    program: Program, state: Arrays, inputs: Arrays, clock: jax.Array
) -> tuple[jax.Array, tuple[Arrays, Arrays]]:
    """(the loss, (the state that is assigned, the outputs)).

    `clock` is the seed, the iteration, and which part of the batch this is.
    """
    values = {number: Value.plain(inputs[name]) for name, number in program.inputs.items()}
    for name, number in program.state.items():
        values[number] = Value(state[name], state_order(state[name].ndim))
    for number, known in program.constants.items():
        values[number] = Value(jnp.asarray(known), plain_order(known.ndim), known)

    keys = _keys(program.name, clock)
    for node in program.nodes:
        values.update(_run_node(node, values, lambda: next(keys), program.precision))

    def fetch(number: int, order: Callable[[int], tuple[int, ...]] = plain_order) -> jax.Array:
        return values[number].stored_as(order(values[number].rank)).astype(jnp.float32)

    written = {**{name: program.state[name] for name in program.overwritten()}, **program.assigns}
    changed = {name: fetch(number, state_order) for name, number in written.items()}
    outputs = {name: fetch(number) for name, number in program.outputs.items()}
    loss = jnp.zeros(()) if program.loss is None else fetch(program.loss).reshape(())
    return loss, (changed, outputs)


def _keys(step: str, clock: jax.Array) -> Iterator[jax.Array]:
    """A Philox state for each draw: the key is (seed, draw), the counter starts at the iteration.

    Philox needs no hashing to make streams independent, and compiles to no loop.
    """
    for draw in itertools.count():
        stream = jnp.uint32(zlib.crc32(f"{step} {draw}".encode())) + clock[2]
        state = jnp.stack([clock[0], stream, jnp.uint32(0), clock[1]])
        yield jax.random.wrap_key_data(state, impl="rbg")


def _run_node(
    node: Node, values: Mapping[int, Value], new_key: Callable[[], jax.Array], precision: str
) -> dict[int, Value]:
    call = Call(node.function, node.shapes, new_key)
    inputs = [
        values[n].stopped() if stop else values[n] for n, stop in zip(node.inputs, node.stopped)
    ]
    if precision != "float32":
        inputs = cast_inputs(node, inputs, jnp.dtype(precision))
    with jax.named_scope(node.function):
        result = RULES[node.function](call, *inputs, **node.args)
    results = [cast_result(node, v) for v in (result if isinstance(result, list) else [result])]
    if (shapes := tuple(value.shape for value in results)) != node.shapes:
        raise GraphError(
            f"The XLA rule for {node.function} with {node.args} gives {shapes} where nnabla "
            f"gives {node.shapes}. Use the nnabla engine for this graph."
        )
    if node.function.removesuffix("DataGrad") in _BATCHED:
        results = [replace(v, data=among_devices(v.data, v.position(0))) for v in results]
    return {**dict(zip(node.outputs, results)), **dict(zip(node.overwritten(), call.overwrites))}
