"""Weights in the form that the CPU's product reads, kept from call to call of a sampling step.

With few pictures in a batch, transforming and rounding a layer's filters takes as long as using
them. A step that does not change its weights can have that done once.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import is_
from typing import Any, Callable, NamedTuple

import jax

from nnabla_core.engine.program import Node, Program, Shape
from nnabla_core.engine.user_rules import has_user_rule
from nnabla_core.engine.xla.convolution import Geometry
from nnabla_core.engine.xla.precision import HALF_PRECISIONS
from nnabla_core.engine.xla.target import cpu_kernels, on_one_device
from nnabla_core.engine.xla.value import Value, channels_last
from nnabla_core.io.memory import release_freed_memory

_FEWEST_WEIGHTS = 2**20  # fewer stay in the cache, where they are quick to pack
_MOST_TILES = 256  # beyond these, packing is a small share of a layer's time
_MOST_FLOATS = 2**26  # that one step keeps: 256 MiB
_STEPS_KEPT = 2  # such as a denoiser and its decoder
_IMAGES = channels_last(4)

_Arrays = list[jax.Array]


@dataclass(frozen=True)
class PackedLayer(Node):
    """A convolution or a dense layer whose second input is its packed weights."""

    layer: Any = None
    """The kernels' ConvLayer. A dense layer's rows are images of one pixel."""

    def run(self, call: Any, x: Value, pieces: Value, *bias: Value, **_: Any) -> Value:
        """The layer's rule."""
        is_dense = self.function != "Convolution"
        images = x.array.reshape(self.layer.x) if is_dense else x.stored_as(_IMAGES)
        shifts = (value.array.reshape(1, -1) for value in bias)
        y = cpu_kernels().convolutions.convolve(self.layer, images, pieces.data, *shifts)
        return Value.plain(y.reshape(call.shape)) if is_dense else Value(y, _IMAGES)


class WeightsFor(NamedTuple):
    """A piece of state, and the layer for which it is packed."""

    weights: str
    layer: Any

    @property
    def name(self) -> str:
        """What a program calls the packed weights."""
        return f"packed/{self.weights}/{self.layer}"


def with_packed_weights(
    programs: Sequence[Program], state: Mapping[str, jax.Array]
) -> tuple[Sequence[Program], tuple[WeightsFor, ...]]:
    """The programs with PackedLayers wherever those gain, and what they need as more state."""
    program = programs[0]
    if len(programs) > 1 or program.loss is not None or program.precision in HALF_PRECISIONS:
        return programs, ()
    if cpu_kernels() is None or not on_one_device():
        return programs, ()

    found = dict(_packable_layers(program, state))
    if sum(math.prod(each.layer.w) for each in found.values()) < _FEWEST_WEIGHTS:
        return programs, ()

    nodes = list(program.nodes)
    numbers: dict[WeightsFor, int] = {}
    unused_numbers = itertools.count(-1, -1)
    floats = 0
    for position, each in sorted(found.items(), key=lambda item: item[1].layer.tiles()):
        if each not in numbers:
            floats += cpu_kernels().convolutions.filters_of(each.layer).floats()
            if floats > _MOST_FLOATS:
                break
            numbers[each] = next(unused_numbers)
        x, _, *bias = nodes[position].inputs
        changes = {"inputs": (x, numbers[each], *bias), "layer": each.layer}
        nodes[position] = PackedLayer(**{**vars(nodes[position]), **changes})
    added = {each.name: number for each, number in numbers.items()}
    return [replace(program, nodes=tuple(nodes), state={**program.state, **added})], tuple(numbers)


def _packable_layers(
    program: Program, state: Mapping[str, jax.Array]
) -> Iterator[tuple[int, WeightsFor]]:
    """The layers with few tiles whose weights are state that stays as it is, by position."""
    written = set(program.written())
    unchanged = {number: name for name, number in program.state.items() if name not in written}
    shapes: dict[int, Shape] = {}
    for position, node in enumerate(program.nodes):
        shapes.update(zip(node.outputs, node.shapes))
        if has_user_rule(node.function):
            continue
        if node.function == "Reshape" and node.inputs[0] in unchanged:
            name = unchanged[node.inputs[0]]
            if node.shapes[0] == (1, *state[name].shape):  # a matrix for BatchMatmul
                unchanged[node.outputs[0]] = name
        elif len(node.inputs) > 1 and node.inputs[0] in shapes and node.inputs[1] in unchanged:
            name = unchanged[node.inputs[1]]
            layer = _layer_of(node, shapes[node.inputs[0]], state[name].shape, program.precision)
            if layer is not None and 0 < layer.tiles() <= _MOST_TILES:
                yield position, WeightsFor(name, layer)


def _layer_of(node: Node, x: Shape, w: Shape, precision: str) -> Any:
    """The node as a ConvLayer, or None. `w` is the shape in which the weights are stored."""
    args = node.args
    y = node.shapes[0]
    if node.function == "Convolution":
        if len(x) != 4 or len(w) != 4 or args["group"] != 1 or args.get("channel_last"):
            return None
        geometry = Geometry.of(x[2:], w[:2], y[2:], args, precision)
        return geometry.layer(x[0], *w[2:])._replace(is_packed=True)
    is_product = node.function == "BatchMatmul" and not (args["transpose_a"] or args["transpose_b"])
    if len(w) == 2 and (is_product or node.function == "Affine"):
        geometry = Geometry.dense(precision == "mixed")
        return geometry.layer(math.prod(y) // w[1], *w)._replace(is_packed=True)
    return None


class PackedWeights:
    """The packed weights of the steps that ran last."""

    def __init__(self) -> None:
        self._kept: dict[tuple[WeightsFor, ...], tuple[_Arrays, _Arrays]] = {}

    def maker(
        self, wanted: tuple[WeightsFor, ...], state: Mapping[str, jax.Array]
    ) -> Callable[[], _Arrays]:
        """A function that gives the `wanted` weights, packed as `state` has them at that time."""
        if not wanted:
            return list

        def weights() -> _Arrays:
            return [state[each.weights] for each in wanted]

        def pack_all(arrays: _Arrays) -> _Arrays:
            pack = cpu_kernels().convolutions.pack
            return [pack(each.layer, w) for each, w in zip(wanted, arrays)]

        compiled = jax.jit(pack_all).lower(weights()).compile()
        release_freed_memory()  # the gaps that loading left are too small for packed weights
        return lambda: self._current(wanted, weights(), compiled)

    def _current(
        self, wanted: tuple[WeightsFor, ...], weights: _Arrays, pack: Callable[[_Arrays], _Arrays]
    ) -> _Arrays:
        sources, packed = self._kept.pop(wanted, ([], []))
        # Arrays never change, so weights that were written are other objects.
        if not (packed and all(map(is_, sources, weights))):
            del sources, packed  # or the old and the new would be in memory together
            if len(self._kept) == _STEPS_KEPT:
                del self._kept[next(iter(self._kept))]
            packed = pack(weights)
        self._kept[wanted] = (weights, packed)
        return packed
