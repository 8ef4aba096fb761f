"""The forward pass of a Program, as a pure JAX function of its state and inputs."""

from __future__ import annotations

import itertools
import zlib
from collections import ChainMap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Callable

import jax
import jax.numpy as jnp

from nnabla_core.engine.program import Node, Program
from nnabla_core.engine.xla.chains import Chain, chained, passing_on
from nnabla_core.engine.xla.elementwise import elementwise_assigns, run_assigns, without_formulas
from nnabla_core.engine.xla.packing import PackedLayer
from nnabla_core.engine.xla.precision import (
    HALF_PRECISIONS,
    Rounding,
    cast_inputs,
    cast_result,
    precision_on_device,
)
from nnabla_core.engine.xla.recomputation import recomputed, stretches
from nnabla_core.engine.xla.rules import Call, find_rule, refusal
from nnabla_core.engine.xla.rules.fused import run_chain
from nnabla_core.engine.xla.target import among_devices, products_in
from nnabla_core.engine.xla.value import Value, plain_order, state_order
from nnabla_core.errors import GraphError

Arrays = dict[str, jax.Array]

# The first axis of these is surely a batch. From them, XLA works out how to split the rest.
_BATCHED = ("Convolution", "Deconvolution", "Affine", "Chain")


def check_supported(program: Program) -> None:
    """Raise one error that names everything in the program that XLA cannot run."""
    origins: dict[str, str] = {}
    for node in program.all_nodes():
        reason = refusal(node)
        if reason is not None:
            origins.setdefault(reason, f", built at {node.origin}" if node.origin else "")
    if origins:
        reasons = "; and ".join(reason + origin for reason, origin in origins.items())
        raise GraphError(
            f"Step '{program.name}': the XLA engine has {reasons}. "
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

    shared_keys = _keys(program.stream or program.name, clock)
    precision = precision_on_device(program.precision)
    weights = set(program.state.values())
    has_loss = program.loss is not None
    rounding = Rounding(program.nodes, weights, program.constants, precision, has_loss)
    written = {**{name: program.state[name] for name in program.overwritten()}, **program.assigns}
    formulas = elementwise_assigns(program, {n: values[v].shape for n, v in program.state.items()})
    written = {name: number for name, number in written.items() if name not in formulas}
    kept = [*written.values(), *program.outputs.values(), program.loss]
    all_nodes = without_formulas(program.nodes, list(formulas.values()), kept)
    if precision not in HALF_PRECISIONS:
        shapes = {number: value.shape for number, value in values.items()}
        all_nodes = list(chained(all_nodes, shapes, kept).values())
        all_nodes = all_nodes if program.loss is None else passing_on(all_nodes)

    def run(nodes: Sequence[Node]) -> dict[int, Value]:
        made: dict[int, Value] = {}
        seen = ChainMap(made, values)
        for node in nodes:
            keys = shared_keys
            if "seed" in node.args:  # as in nnabla, functions with one seed draw the same numbers
                keys = _keys("seeded", clock.at[0].set(jnp.uint32(node.args["seed"] % 2**32)))
            given, own_precision = rounding.prepared(node, [seen[n] for n in node.inputs])
            made.update(run_node(node, given, keys.__next__, own_precision))
        return made

    if program.recompute:
        for nodes in stretches(all_nodes):
            values.update(recomputed(partial(run, nodes)))
    else:
        values.update(run(all_nodes))

    def fetch(number: int, order: Callable[[int], tuple[int, ...]] = plain_order) -> jax.Array:
        return values[number].stored_as(order(values[number].rank)).astype(jnp.float32)

    changed = {name: fetch(number, state_order) for name, number in written.items()}
    changed.update(run_assigns(formulas, state, values))
    outputs = {name: fetch(number) for name, number in program.outputs.items()}
    loss = jnp.zeros(()) if program.loss is None else fetch(program.loss).reshape(())
    return loss, (changed, outputs)


def _keys(stream_name: str, clock: jax.Array) -> Iterator[jax.Array]:
    """A Philox state for each draw: the key is (seed, draw), the counter starts at the iteration.

    Philox needs no hashing to make streams independent, and compiles to no loop.
    """
    for draw in itertools.count():
        stream = jnp.uint32(zlib.crc32(f"{stream_name} {draw}".encode())) + clock[2]
        state = jnp.stack([clock[0], stream, jnp.uint32(0), clock[1]])
        yield jax.random.wrap_key_data(state, impl="rbg")


def run_node(
    node: Node, given: Sequence[Value], new_key: Callable[[], jax.Array], precision: str
) -> dict[int, Value]:
    """Apply a node's rule. Gives its outputs, and the inputs that it overwrites, by number."""
    call = Call(node.function, node.shapes, node.stopped, new_key, precision)
    inputs = [value.stopped() if stop else value for value, stop in zip(given, node.stopped)]
    if precision in HALF_PRECISIONS:
        inputs = cast_inputs(node, inputs, jnp.dtype(precision))
    args = {name: value for name, value in node.args.items() if name != "seed"}
    try:
        with jax.named_scope(node.function), products_in(precision):
            result = _rule_of(node)(call, *inputs, **args)
    except GraphError as error:
        if not node.origin:
            raise
        raise GraphError(f"{error} It was built at {node.origin}.") from error
    results = [cast_result(node, v) for v in (result if isinstance(result, list) else [result])]
    shapes = tuple(value.shape for value in results)
    if shapes != node.shapes:
        raise GraphError(
            f"The XLA rule for {node} with {node.args} gives {shapes} where nnabla gives "
            f"{node.shapes}. If a variable got its shape after the graph was built, build the "
            "graph again. Otherwise use the nnabla engine for it."
        )
    if node.function.removesuffix("DataGrad") in _BATCHED:
        results = [replace(v, data=among_devices(v.data, v.position(0))) for v in results]

    overwritten = dict(zip(node.overwritten(), call.overwrites))
    if node.function == "Assign":
        overwritten = {n: _assigned(given[0], new) for n, new in overwritten.items()}
    return {**dict(zip(node.outputs, results)), **overwritten}


def _rule_of(node: Node) -> Callable[..., Any]:
    if isinstance(node, Chain):
        return partial(run_chain, node)
    return node.run if isinstance(node, PackedLayer) else find_rule(node.function)


def _assigned(old: Value, new: Value) -> Value:
    """A variable after an assign. It is still that variable, so its gradient is its own."""
    contents = new.stored_as(old.order).astype(old.data.dtype)
    return old.holding(_with_gradient_of(old.data, contents))


@jax.custom_jvp
def _with_gradient_of(old: jax.Array, contents: jax.Array) -> jax.Array:
    return contents


@_with_gradient_of.defjvp
def _tangent_of_old(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    return primals[1], tangents[0]
