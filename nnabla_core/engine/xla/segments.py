"""Compile a Segment, with or without its backward pass, into a function of arrays."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, Callable

import jax
import jax.numpy as jnp
import numpy as np

from nnabla_core.engine.cluster import ALONE
from nnabla_core.engine.program import Node, Shape
from nnabla_core.engine.segment import Backward, Flow, Packing, Segment, aligned_zeros
from nnabla_core.engine.user_rules import has_user_rule
from nnabla_core.engine.xla.chains import Chain, chained
from nnabla_core.engine.xla.devices import Devices
from nnabla_core.engine.xla.disk_cache import use_compile_cache
from nnabla_core.engine.xla.lowering import run_node
from nnabla_core.engine.xla.precision import Rounding, precision_on_device
from nnabla_core.engine.xla.products import joined
from nnabla_core.engine.xla.rules import refusal
from nnabla_core.engine.xla.sums import added
from nnabla_core.engine.xla.target import (
    compiler_options,
    on_cpu,
    products_in,
    stored,
    tracing_for,
)
from nnabla_core.engine.xla.value import Order, Value
from nnabla_core.errors import GraphError

_CHEAP_TO_STORE = 2**17  # elements; these stay in the cache

PullBack = Callable[[Sequence[Any]], list[Any]]
"""The gradients of a node's outputs -> the shares of its inputs. Each is a Value or None."""


def why_not_compiled(node: Node, input_shapes: Sequence[Shape]) -> str | None:
    """A phrase that names the function, if XLA cannot run this node."""
    reason = refusal(node)
    if reason is not None:
        return reason

    def run(*arrays: jax.Array) -> None:
        _run(node, [Value.plain(array) for array in arrays], "float32")

    try:
        with tracing_for(_devices()):
            jax.eval_shape(run, *map(_float_array, input_shapes))
    except GraphError as error:
        return str(error).partition(". ")[0]
    return None


class Executable:
    """A compiled segment. It takes its inputs and packed gradients, and gives a list of arrays."""

    def __init__(self, segment: Segment, backward: Backward | None) -> None:
        self._segment = segment
        self._backward = backward
        self._inputs = Packing(segment.inputs.values())
        self._given = Packing([] if backward is None else backward.given.values())
        self._results = Packing([])
        self._running: Any = ()
        inputs = segment.inputs.values() if segment.is_resident else self._inputs.block_shapes
        shapes = [list(map(_float_array, each)) for each in (inputs, self._given.block_shapes)]
        self._compiled = compile_function(self._traced, shapes, training=backward is not None)

    def __call__(self, inputs: Sequence[Any], given: Sequence[np.ndarray] = ()) -> list[Any]:
        """The segment's outputs, and then the gradients that are wanted."""
        if not self._segment.is_resident:
            blocks = self._compiled(list(inputs), list(given))
            return self._results.unpack([np.asarray(block) for block in blocks])
        for result in self._running:  # the host stays one call ahead of the device, and no more
            result.block_until_ready()
        results = self._compiled(list(inputs), list(given))
        self._running = results[:1]
        return list(results)

    def _traced(self, inputs: list[jax.Array], given: list[jax.Array]) -> list[jax.Array]:
        is_packed = not self._segment.is_resident
        values = _numbered(
            self._segment.inputs, self._inputs.unpack(inputs) if is_packed else inputs
        )
        segment, backward = _with_chains(self._segment, self._backward)
        with products_in(segment.precision):
            pull_backs = _forward(segment, backward, values)
            results = [values[number].array for number in segment.outputs]
            if backward is not None:
                gradients = _numbered(backward.given, self._given.unpack(given))
                _backward(backward, pull_backs, gradients)
                results += [gradients[number].array for number in backward.wanted]
        results = [result.astype(jnp.float32) for result in results]
        self._results = Packing(result.shape for result in results)
        return self._results.pack(results, jnp) if is_packed else results


def compile_function(
    function: Callable[..., Any], arguments: Sequence[Any], training: bool, donated: Any = ()
) -> Callable[..., Any]:
    """The function, compiled for the device, for float32 arrays with the shapes of these."""
    shapes = jax.tree.map(lambda array: _float_array(array.shape), list(arguments))
    with tracing_for(_devices()):
        lowered = jax.jit(function, donate_argnums=donated).lower(*shapes)
    return lowered.compile(compiler_options(_devices().platform, training))


def to_device(array: np.ndarray) -> Any:
    """A copy of the array that XLA reads where it lies."""
    copy = aligned_zeros(array.shape)
    copy[...] = array
    return copy if _devices().platform == "cpu" else _devices().put(copy)


def to_host(value: Any) -> np.ndarray:
    """The contents of an array on the device, to be read only."""
    return np.asarray(value)


def gpu_name(number: str) -> str | None:
    """What the device is, if it is a GPU. Until XLA has started, `number` chooses among several."""
    if number not in ("", "0") and not _devices.cache_info().currsize:
        jax.config.update("jax_cuda_visible_devices", number)
    return None if _devices().platform == "cpu" else str(_devices().first.device_kind)


@cache
def _devices() -> Devices:
    use_compile_cache()
    return Devices("auto", ALONE)


def _float_array(shape: Shape) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jnp.float32, sharding=_devices().everywhere)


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
    reached: set[int] = set()  # by the nodes after the present one
    for new_position, (position, node) in reversed(list(enumerate(nodes.items()))):
        if position not in flows:
            continue
        flow = flows[position]
        if isinstance(node, Chain):
            flow = Flow(flow.outputs, tuple(target(*source) for source in node.sources))
            if (first := flow.inputs[0]) in reached:
                nodes[position] = replace(node, passes_on=True)
                flow = replace(flow, passed_on=(first,))
        joined[new_position] = flow
        reached.update(number for number in flow.inputs if number is not None)
    segment = replace(segment, nodes=tuple(nodes.values()))
    return segment, None if backward is None else replace(backward, flows=joined)


def _forward(
    segment: Segment, backward: Backward | None, values: dict[int, Value]
) -> dict[int, PullBack]:
    """Add every result to `values`. Returns the pull-back of each node that needs one."""
    pull_backs = {}
    layers: dict[object, _SharedLayer] = {}
    readers = Counter(node.inputs[1:] for node in segment.nodes)
    usual = precision_on_device(segment.precision)
    rounding = Rounding(segment.nodes, _trained(segment, backward), (), usual, has_loss=True)
    for position, node in enumerate(segment.nodes):
        inputs, precision = rounding.prepared(node, [values[number] for number in node.inputs])
        if backward is not None and position in backward.flows:
            targets = backward.flows[position].inputs
            varied = [index for index, target in enumerate(targets) if target is not None]
            if readers[node.inputs[1:]] > 1 and varied != [0] and _is_mostly_weights(node, inputs):
                alike = (node.function, repr(node.args), inputs[0].shape, targets[1:])
                key = (*alike, inputs[0].data.dtype, *map(id, inputs[1:]))
                layer = layers.setdefault(key, _SharedLayer(node, inputs[1:], precision))
                results, pull_backs[position] = layer.apply(inputs[0], varied)
            else:
                results, pull_backs[position] = _differentiate(node, inputs, varied, precision)
        else:
            results = _run(node, inputs, precision)
        values.update(zip((*node.outputs, *node.overwritten()), results))
    return pull_backs


def _trained(segment: Segment, backward: Backward | None) -> set[int]:
    """The segment's inputs that get a gradient. The others may be data, such as coordinates."""
    flows = {} if backward is None else backward.flows
    return segment.inputs.keys() & {
        number
        for position, flow in flows.items()
        for number, target in zip(segment.nodes[position].inputs, flow.inputs)
        if target is not None
    }


def _is_mostly_weights(node: Node, inputs: Sequence[Value]) -> bool:
    """Whether the node is a dense layer or a table, with more weights than activations."""
    is_layer = node.function == "Embed" or (
        node.function == "Affine" and node.args["base_axis"] > 0
    )
    if not is_layer or has_user_rule(node.function) or inputs[0].rank == 0:
        return False
    return inputs[0].data.size + math.prod(node.shapes[0]) < inputs[1].data.size


class _SharedLayer:
    """The uses of one set of weights, as in an unrolled recurrent network.

    Each use would write a gradient as large as the weights. As one batch, they write just one.
    """

    def __init__(self, node: Node, weights: Sequence[Value], precision: str) -> None:
        self._node = node
        self._weights = weights
        self._precision = precision
        self._uses = 0
        self._pulled: list[tuple[jax.Array, jax.Array]] = []
        """The input and the output's gradient of each use that the backward pass has reached."""

    def apply(self, x: Value, varied: Sequence[int]) -> tuple[list[Value], PullBack]:
        """As `_differentiate`. The first use gives the weights the shares of all."""
        self._uses += 1
        of_x = [index for index in varied if index == 0]
        of_weights = varied[len(of_x) :]
        results, to_x = _differentiate(self._node, [x, *self._weights], of_x, self._precision)

        def pull_back(gradients: Sequence[Value]) -> list[Any]:
            self._pulled.append((x.array, gradients[0].array))
            if len(self._pulled) < self._uses:
                return [*to_x(gradients), *[None] * len(of_weights)]
            xs, dys = (Value.plain(joined(parts, 0)) for parts in zip(*self._pulled))
            node = replace(self._node, shapes=(dys.shape,))
            _, to_weights = _differentiate(node, [xs, *self._weights], of_weights, self._precision)
            return [*to_x(gradients), *to_weights([dys])]

        return results, pull_back


def _backward(
    backward: Backward, pull_backs: dict[int, PullBack], gradients: dict[int, Value]
) -> None:
    """Add to `gradients`, function by function, as nnabla does."""
    consumed = {number for flow in backward.flows.values() for number in flow.outputs}
    for position in sorted(backward.flows, reverse=True):
        flow = backward.flows[position]
        taken = [gradients.get(number) for number in flow.outputs]
        taken += [gradients.pop(number, None) for number in flow.passed_on]
        shares = pull_backs[position](taken)
        targets = [number for number in flow.inputs if number is not None]
        for number, share in zip(targets, shares):
            if share is None:
                continue
            total = gradients.get(number)
            gradients[number] = share if total is None else _added(total, share, number in consumed)


def _added(total: Value, share: Value, is_passed_on: bool) -> Value:
    """XLA would compute a recurrent state's gradient anew, from the last step on, at each step."""
    more = share.stored_as(total.order)
    data = added(total.data, more) if total.rank == 4 and on_cpu() else total.data + more
    return total.holding(stored(data) if is_passed_on and data.size <= _CHEAP_TO_STORE else data)


def _run(node: Node, inputs: Sequence[Value], precision: str) -> list[Value]:
    """The node's outputs, and then the new contents of the inputs that it overwrites."""

    def no_key() -> jax.Array:
        raise GraphError(f"the rule for {node.function} would draw other numbers than nnabla")

    # Numbered by position, since x * x is differentiated by each of its two inputs.
    count = len(inputs)
    outputs = tuple(range(count, count + len(node.outputs)))
    node = replace(node, inputs=tuple(range(count)), stopped=(False,) * count, outputs=outputs)
    results = run_node(node, inputs, no_key, precision)
    return [results[number] for number in (*node.outputs, *node.overwritten())]


def _differentiate(
    node: Node, inputs: Sequence[Value], varied: Sequence[int], precision: str
) -> tuple[list[Value], PullBack]:
    """The results of `_run`, and the pull-back to the inputs at the positions `varied`."""
    # The results that take a gradient: the outputs, and an input that a chain passes on.
    flowing = list(range(len(node.outputs)))
    if isinstance(node, Chain) and node.passes_on:
        flowing.append(-1)
    orders: list[Order] = []

    def on_arrays(*arrays: jax.Array) -> tuple[list[jax.Array], list[jax.Array]]:
        arguments = list(inputs)
        for index, array in zip(varied, arrays):
            arguments[index] = inputs[index].holding(array)
        results = _run(node, arguments, precision)
        orders.extend(result.order for result in results)
        return [results[i].data for i in flowing], [result.data for result in results]

    _, vjp, data = jax.vjp(on_arrays, *(inputs[index].data for index in varied), has_aux=True)

    def pull_back(gradients: Sequence[Value | None]) -> list[Value]:
        arrays = [
            jnp.zeros_like(data[i])
            if gradient is None
            else gradient.cast(data[i].dtype).stored_as(orders[i])
            for i, gradient in zip(flowing, gradients)
        ]
        return [inputs[index].holding(share) for index, share in zip(varied, vjp(arrays))]

    return [Value(*pair) for pair in zip(data, orders)], pull_back
