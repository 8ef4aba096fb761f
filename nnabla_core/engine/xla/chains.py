"""Find the runs of nodes that one of the CPU's kernels computes in a single pass.

A chain is a convolution or a norm, or neither, and then links in this order: scales and shifts for
each channel, one noise for each pixel and one residual, an activation, and a constant gain.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from nnabla_core.engine.program import Node, Shape
from nnabla_core.engine.user_rules import has_user_rule
from nnabla_core.engine.xla.target import cpu_kernels, on_one_device

BATCH_NORMS = ("BatchNormalization", "FusedBatchNormalization")
NORMS = (*BATCH_NORMS, "GroupNormalization", "InstanceNormalization")
_FEWEST_CHANNELS = 4
_ORDER = {"scale": 0, "shift": 0, "noise": 1, "residual": 1, "leaky": 2, "swish": 2, "gain": 3}
_OF_A_CONVOLUTION = ("shift", "residual", "leaky", "gain")


class Link(NamedTuple):
    """One of `_ORDER`. It has a constant, or takes the chain's next input."""

    kind: str
    constant: float | None = None


@dataclass(frozen=True)
class Chain(Node):
    """Several nodes as one. Its inputs are those of its head, and then those of its links."""

    head: Node | None = None
    links: tuple[Link, ...] = ()
    members: tuple[int, ...] = ()
    """The positions of its nodes among all the nodes."""
    sources: tuple[tuple[int, int], ...] = ()
    """For each of its inputs, the position of the node that takes it, and as which input."""

    passes_on: bool = False
    """Whether later nodes read its first input through it. Its kernel then adds their gradient."""

    def overwritten(self) -> tuple[int, ...]:
        """Those of its head, and then the input that it passes on."""
        head = self.head and replace(self.head, inputs=self.inputs[: len(self.head.inputs)])
        return (*(head.overwritten() if head else ()), *self.inputs[: self.passes_on])


def chained(
    nodes: Sequence[Node], shapes: Mapping[int, Shape], kept: Collection[int | None]
) -> dict[int, Node]:
    """The nodes by position, with each chain in the place of its last node.

    `shapes` has those of the values that the nodes are given. The values in `kept` stay.
    """
    shapes = {**shapes, **{n: s for node in nodes for n, s in zip(node.outputs, node.shapes)}}
    uses = Counter([*(number for node in nodes for number in node.inputs), *kept])
    result: dict[int, Node] = {}
    growing: dict[int, Chain] = {}  # by their outputs
    for position, node in enumerate(nodes):
        chain = None
        if node.shapes and _are_feature_maps(node) and not has_user_rule(node.function):
            for side, number in enumerate(node.inputs):
                if chain is None and number in growing and uses[number] == 1:
                    chain = _longer(growing[number], position, node, side, shapes)
            chain = chain or _begun(position, node, shapes)
        if chain is not None and len(chain.members) > 1:
            del result[chain.members[-2]]
        result[position] = chain or node

        # A chain must not move past a node that changes what it reads, or reads what it changes.
        for number, other in list(growing.items()):
            changed = {*node.overwritten()} & {*other.inputs, number}
            if number in node.inputs or changed or {*other.overwritten()} & {*node.inputs}:
                del growing[number]
        if chain is not None:
            growing[chain.outputs[0]] = chain
    return result


def passing_on(nodes: Sequence[Node]) -> list[Node]:
    """Let each chain pass its input on, if a later node also sends a gradient to that input."""
    computed = {number for node in nodes for number in node.outputs}
    computed -= {number for node in nodes for number in node.overwritten()}
    read_later: set[int] = set()
    result = []
    for node in reversed(nodes):
        if isinstance(node, Chain) and not node.stopped[0] and node.inputs[0] in read_later:
            node = replace(node, passes_on=True)
        result.append(node)
        read_later.update(
            n for n, stop in zip(node.inputs, node.stopped) if n in computed and not stop
        )
    return result[::-1]


def is_batch_norm(head: Node | None) -> bool:
    """Whether a chain's head normalises by the statistics of the batch."""
    return head is not None and head.function in BATCH_NORMS and head.args["batch_stat"]


def _are_feature_maps(node: Node) -> bool:
    shape = node.shapes[0]
    if len(node.shapes) != 1 or len(shape) != 4 or node.args.get("channel_last"):
        return False
    return shape[1] >= _FEWEST_CHANNELS and math.prod(shape[2:]) > 1 and cpu_kernels() is not None


def _begun(position: int, node: Node, shapes: Mapping[int, Shape]) -> Chain | None:
    """The chain that starts with this node, if one does."""

    def chain(head: Node | None, links: Sequence[Link], order: Sequence[int]) -> Chain:
        return Chain(
            function="Chain",
            args={},
            inputs=tuple(node.inputs[i] for i in order),
            stopped=tuple(node.stopped[i] for i in order),
            outputs=node.outputs,
            shapes=node.shapes,
            origin=node.origin,
            head=head,
            links=tuple(links),
            members=(position,),
            sources=tuple((position, i) for i in order),
        )

    in_order = range(len(node.inputs))
    if _is_head(node) and node.function == "FusedBatchNormalization":
        links = [Link("residual")] * len(node.inputs[5:]) + [Link("leaky", 0.0)]
        return chain(replace(node, inputs=node.inputs[:5]), links, in_order)
    if _is_head(node):
        return chain(node, (), in_order)
    # XLA's own loops do as well unless a gradient is a sum over the pixels.
    for side, number in enumerate(node.inputs):
        link = _link(node, side, shapes) if shapes[number] == node.shapes[0] else None
        if link is not None and link.kind in ("scale", "shift"):
            return chain(None, [link], (side, 1 - side))
    return None


def _is_head(node: Node) -> bool:
    args = node.args
    if node.function == "Convolution":
        return args["group"] == 1 and len(args["pad"]) == 2
    if node.function in BATCH_NORMS:
        is_plain = args.get("nonlinearity", "relu") == "relu" and list(args["axes"]) == [1]
        return is_plain and (on_one_device() or not args["batch_stat"])
    if node.function in NORMS:
        return args["channel_axis"] == 1 and list(args["batch_axis"]) == [0]
    return False


def _longer(
    chain: Chain, position: int, node: Node, side: int, shapes: Mapping[int, Shape]
) -> Chain | None:
    """The chain with this node at its end, if the node fits there."""
    link = _link(node, side, shapes) if node.shapes == chain.shapes else None
    if link is None:
        return None
    kinds = [earlier.kind for earlier in chain.links]
    reached = max(map(_ORDER.__getitem__, kinds), default=0)
    if link.kind == "shift":
        fits = reached <= 1
    elif link.kind in ("noise", "residual"):
        fits = reached <= 1 and link.kind not in kinds
    else:
        fits = reached < 2 if link.kind in ("leaky", "swish") else reached <= _ORDER[link.kind]
    head = "" if chain.head is None else chain.head.function
    if head == "Convolution":
        fits = fits and link.kind in _OF_A_CONVOLUTION
    if is_batch_norm(chain.head) and link.kind in ("scale", "shift", "noise"):
        # The whole batch is one set, so its examples cannot have operands of their own.
        fits = fits and link.kind != "noise" and shapes[node.inputs[1 - side]][0] == 1
    if not fits:
        return None
    others = [i for i in range(len(node.inputs)) if i != side]
    stopped = tuple(stop or node.stopped[side] for stop in chain.stopped)
    return replace(
        chain,
        inputs=chain.inputs + tuple(node.inputs[i] for i in others),
        stopped=stopped + tuple(node.stopped[i] for i in others),
        outputs=node.outputs,
        links=(*chain.links, link),
        members=(*chain.members, position),
        sources=chain.sources + tuple((position, i) for i in others),
    )


def _link(node: Node, side: int, shapes: Mapping[int, Shape]) -> Link | None:
    """What the node does to its input at `side`."""
    if node.function == "Swish":
        return Link("swish")
    if node.function in ("ReLU", "LeakyReLU"):
        slope = node.args.get("alpha", 0.0)
        return Link("leaky", slope) if slope >= 0 else None  # so that y has the sign of its input
    if node.function == "MulScalar":
        return Link("gain", node.args["val"]) if node.args["val"] > 0 else None
    if node.function not in ("Mul2", "Add2", "BcAdd2"):
        return None
    other = shapes[node.inputs[1 - side]]
    shape = node.shapes[0]
    if other[1:] == (shape[1], 1, 1):
        return Link("scale" if node.function == "Mul2" else "shift")
    if node.function == "Mul2":
        return None
    if other == shape:
        return Link("residual")
    return Link("noise") if other[1:] == (1, *shape[2:]) else None
