"""Give a spectral norm's vector u the value that nnabla's backward pass leaves in it.

That pass repeats each call's power iteration, and writes the result to u again. So if a network is
called twice, as a discriminator is, u ends as the call that the pass reaches last had left it.
"""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence

import nnabla as nn
import nnabla.functions as F

from nnabla_core.engine.recorder import Operation, Port, new_leaf
from nnabla_core.engine.variables import copy_array


class SharedVectors:
    """The spectral norms among some operations that share their u with another."""

    def __init__(self, operations: Sequence[Operation]) -> None:
        self._operations = operations
        norms = [each for each in operations if each.name == "SpectralNorm" and each.overwritten]
        calls = Counter(each.inputs[1].memory for each in norms)
        self.copies = {each: _copy_of_u(each) for each in norms if calls[each.inputs[1].memory] > 1}
        """For each, an operation that follows it and keeps its u."""
        self._last_copies: dict[object, list[Operation]] = {}

    def rewind(self, starts: Sequence[Port], flags: bytes) -> None:
        """Call this after a backward pass from these variables. `flags` are the `need_grad`s."""
        if not self.copies:
            return
        key = (flags, *starts)
        if key not in self._last_copies:
            reached = filter(None, map(self.copies.get, self._backward_order(starts)))
            self._last_copies[key] = list({x.inputs[0].memory: x for x in reached}.values())
        for copy in self._last_copies[key]:
            copy_array(copy.outputs[0].variable.data, copy.inputs[0].variable.data)

    def _backward_order(self, starts: Sequence[Port]) -> Iterator[Operation]:
        """nnabla's order: the highest rank first, and among equals the one that it met first."""
        makers = {port.identity: each for each in self._operations for port in each.outputs}
        met: set[Operation] = set()
        waiting: list[tuple[int, int, Operation]] = []
        ports = starts
        while True:
            for port in ports:
                maker = makers.get(port.identity) if port.linked else None
                if maker is not None and port.variable.need_grad and maker not in met:
                    met.add(maker)
                    heapq.heappush(waiting, (-maker.function.rank, len(met), maker))
            if not waiting:
                return
            *_, operation = heapq.heappop(waiting)
            yield operation
            ports = operation.inputs


def _copy_of_u(norm: Operation) -> Operation:
    u = norm.inputs[1]
    kept = new_leaf(u)
    with nn.auto_forward(False):
        identity = F.identity(kept.variable).parent
    return Operation(identity, "Identity", {}, (u,), (kept,))
