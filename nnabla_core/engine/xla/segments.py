"""Compile a Segment, with or without its backward pass, into a function of NumPy arrays."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, Callable

import jax
import jax.numpy as jnp
import numpy as np

from nnabla_core.engine.cluster import ALONE
from nnabla_core.engine.program import Node, Shape
from nnabla_core.engine.segment import Backward, Flow, Packing, Segment
from nnabla_core.engine.xla.chains import Chain, chained
from nnabla_core.engine.xla.devices import Devices
from nnabla_core.engine.xla.disk_cache import use_compile_cache
from nnabla_core.engine.xla.lowering import run_node
from nnabla_core.engine.xla.rules import refusal
from nnabla_core.engine.xla.target import compiler_options, stored, tracing_for
from nnabla_core.engine.xla.value import Order, Value
from nnabla_core.errors import GraphError

_CHEAP_TO_STORE = 2**17  # elements; these stay in the cache

PullBack = Callable[[Sequence[Any]], list[Value]]
"""The gradients of a node's outputs, each a Value or None -> the gradients of its inputs."""


def why_not_compiled(node: Node, input_shapes: Sequence[Shape]) -> str | None:
    """A phrase that names the function, if XLA cannot run this node."""
    reason = refusal(node)
    if reason is not None:
        return reason

    def run(*arrays: jax.Array) -> None:
        _run(node, [Value.plain(array) for array in arrays])

    try:
        with tracing_for(_devices()):
            jax.eval_shape(run, *map(_float_array, input_shapes))
    except GraphError as error:
        return str(error).partition(". ")[0]
    return None


class Executable:
    """A compiled segment. It takes packed inputs and gradients, and gives a list of arrays."""

    def __init__(self, segment: Segment, backward: Backward | None) -> None:
        self._segment = segment
        self._backward = backward
        self._inputs = Packing(segment.inputs.values())
        self._given = Packing([] if backward is None else backward.given.values())
        self._results = Packing([])
        arguments = [
            [_float_array(shape) for shape in packing.block_shapes]
            for packing in (self._inputs, self._given)
        ]
        with tracing_for(_devices()):
            lowered = jax.jit(self._traced).lower(*arguments)
        options = compiler_options(_devices().platform, backward is not None)
        self._compiled = lowered.compile(options)

    def __call__(
        self, inputs: Sequence[np.ndarray], given: Sequence[np.ndarray] = ()
    ) -> list[np.ndarray]:
        """The segment's outputs, and then the gradients that are wanted."""
        blocks = self._compiled(list(inputs), list(given))
        return self._results.unpack([np.asarray(block) for block in blocks])

    def _traced(self, inputs: list[jax.Array], given: list[jax.Array]) -> list[jax.Array]:
        values = _numbered(self._segment.inputs, self._inputs.unpack(inputs))
        segment, backward = _with_chains(self._segment, self._backward)
        pull_backs = _forward(segment, backward, values)
        results = [values[number].array for number in segment.outputs]
        if backward is not None:
            gradients = _numbered(backward.given, self._given.unpack(given))
            _backward(backward, pull_backs, gradients)
            results += [gradients[number].array for number in backward.wanted]
        self._results = Packing(result.shape for result in results)
        return self._results.pack([result.astype(jnp.float32) for result in results], jnp)


@cache
def _devices() -> Devices:
    use_compile_cache()
    return Devices("auto", ALONE)


def _float_array(shape: Shape) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def _numbered(numbers: Iterable[int], arrays: Sequence[jax.Array]) -> dict[int, Value]:
    return {number: Value.plain(array) for number, array in zip(numbers, arrays)}


def _with_chains(segment: Segment, backward: Backward | None) -> tuple[Segment, Backward | None]:
    """The same passes, with each chain as one node that has one flow."""
    flows = {} if backward is None else backward.flows
    seen = set() if backward is None else {*backward.given, *backward.wanted}

    def target(position: int, index: int) -> int | None:
        return flows[position].inputs[index] if position in flows else None

    # A value stays if its gradient does more than pass from the node after it to the one before.
    gradients: dict[int, int | None] = {}
    kept = list(segment.outputs)
    for position, node in enumerate(segment.nodes):
        for index, number in enumerate(node.inputs):
            if gradients.get(number) != target(position, index) or gradients.get(number) in seen:
                kept.append(number)
        if position in flows:
            gradients.update(zip(node.outputs, flows[position].outputs))

    nodes = chained(segment.nodes, segment.inputs, kept)
    joined = {}
    for new_position, (position, node) in enumerate(nodes.items()):
        if position in flows and isinstance(node, Chain):
            targets = tuple(target(*source) for source in node.sources)
            joined[new_position] = Flow(flows[position].outputs, targets)
        elif position in flows:
            joined[new_position] = flows[position]
    segment = replace(segment, nodes=tuple(nodes.values()))
    return segment, None if backward is None else replace(backward, flows=joined)


def _forward(
    segment: Segment, backward: Backward | None, values: dict[int, Value]
) -> dict[int, PullBack]:
    """Add every result to `values`. Returns the pull-back of each node that needs one."""
    pull_backs = {}
    for position, node in enumerate(segment.nodes):
        inputs = [values[number] for number in node.inputs]
        if backward is not None and position in backward.flows:
            targets = backward.flows[position].inputs
            varied = [index for index, target in enumerate(targets) if target is not None]
            results, pull_backs[position] = _differentiate(node, inputs, varied)
        else:
            results = _run(node, inputs)
        values.update(zip((*node.outputs, *node.overwritten()), results))
    return pull_backs


def _backward(
    backward: Backward, pull_backs: dict[int, PullBack], gradients: dict[int, Value]
) -> None:
    """Add to `gradients`, function by function, as nnabla does."""
    consumed = {number for flow in backward.flows.values() for number in flow.outputs}
    for position in sorted(backward.flows, reverse=True):
        flow = backward.flows[position]
        shares = pull_backs[position]([gradients.get(number) for number in flow.outputs])
        targets = [number for number in flow.inputs if number is not None]
        for number, share in zip(targets, shares):
            total = gradients.get(number)
            gradients[number] = share if total is None else _added(total, share, number in consumed)


def _added(total: Value, share: Value, is_passed_on: bool) -> Value:
    """XLA would compute a recurrent state's gradient anew, from the last step on, at each step."""
    data = total.data + share.stored_as(total.order)
    return total.holding(stored(data) if is_passed_on and data.size <= _CHEAP_TO_STORE else data)


def _run(node: Node, inputs: Sequence[Value]) -> list[Value]:
    """The node's outputs, and then the new contents of the inputs that it overwrites."""

    def no_key() -> jax.Array:
        raise GraphError(f"the rule for {node.function} would draw other numbers than nnabla")

    # Numbered by position, since x * x is differentiated by each of its two inputs.
    count = len(inputs)
    outputs = tuple(range(count, count + len(node.outputs)))
    node = replace(node, inputs=tuple(range(count)), stopped=(False,) * count, outputs=outputs)
    results = run_node(node, dict(enumerate(inputs)), no_key, "float32")
    return [results[number] for number in (*node.outputs, *node.overwritten())]


def _differentiate(
    node: Node, inputs: Sequence[Value], varied: Sequence[int]
) -> tuple[list[Value], PullBack]:
    """The results of `_run`, and the pull-back to the inputs at the positions `varied`."""
    output_count = len(node.outputs)
    orders: list[Order] = []

    def on_arrays(*arrays: jax.Array) -> tuple[list[jax.Array], list[jax.Array]]:
        arguments = list(inputs)
        for index, array in zip(varied, arrays):
            arguments[index] = inputs[index].holding(array)
        results = _run(node, arguments)
        orders.extend(result.order for result in results)
        data = [result.data for result in results]
        return data[:output_count], data[output_count:]

    at = [inputs[index].data for index in varied]
    outputs, vjp, overwrites = jax.vjp(on_arrays, *at, has_aux=True)

    def pull_back(gradients: Sequence[Value | None]) -> list[Value]:
        arrays = [
            jnp.zeros_like(output) if gradient is None else gradient.stored_as(order)
            for output, order, gradient in zip(outputs, orders, gradients)
        ]
        return [inputs[index].holding(share) for index, share in zip(varied, vjp(arrays))]

    return [Value(*pair) for pair in zip([*outputs, *overwrites], orders)], pull_back
