"""What a script can see and change of its graph, and warnings when it reaches for more."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterable

import numpy as np

from nnabla_core.engine.acceleration.arrays import stored_type
from nnabla_core.engine.acceleration.graph import Graph, Operation, refresh_need_grad
from nnabla_core.errors import GraphError


class Watch:
    """The variables that are kept up to date: leaves, persistent ones, and the script's own.

    XLA never writes out the others. They hold NaN, so that nobody takes them for results.
    """

    def __init__(self, graph: Graph, native: Collection[Operation]) -> None:
        self._graph = graph
        self._leaves = [port.fetch() for port in graph.leaves]
        self._variables = [*self._leaves, *(port.fetch() for port in graph.watched)]
        self.memory = graph.leaf_memory | {port.memory for port in graph.watched}
        self.gradients = {port.gradient for port in graph.watched}
        self.state = {port.memory for each in graph.operations for port in each.overwritten}
        """The memory that the graph itself changes, such as batch-norm statistics."""
        self.state |= graph.leaf_memory & {m for each in graph.operations for m in each.written}
        self.flags = self._read_flags()
        """`need_grad` of every variable on which the script can set it."""

        self._hidden = {}
        for operation in set(graph.operations).difference(native):
            for port in operation.outputs:
                data = port.fetch().data
                if port.memory in self.memory or data.modification_count:
                    continue
                data.fill(np.nan)
                if stored_type(data) is None:  # until it is read, nnabla allocates nothing
                    self._hidden[port.memory] = (operation.name, data)

    def refresh_flags(self) -> bool:
        """Follow any change of `need_grad`. Returns whether there was one."""
        if self._read_flags() == self.flags:
            return False
        refresh_need_grad(self._graph)
        self.flags = self._read_flags()
        return True

    def check_leaves(self) -> None:
        """Refuse to go on with a graph that has been rewired."""
        if any(leaf.parent is not None for leaf in self._leaves):
            raise GraphError(
                "An input of this graph was rewired after the graph was accelerated. Rewire it "
                "first, or accelerate the graph again."
            )

    def note_written(self, memory: Iterable[int]) -> None:
        """A stage writes this memory out, so it is no longer hidden."""
        for each in memory:
            self._hidden.pop(each, None)

    def look_for_misuse(self) -> bool:
        """Warn of any use of hidden variables. Returns whether more are kept from now on."""
        read = {}
        recomputed = []
        for memory, (name, data) in self._hidden.items():
            if stored_type(data) is None:
                continue
            if not data.clear_called and np.isnan(data.get_data("r")).all():
                read[memory] = name
            else:
                recomputed.append(memory)
        self.note_written([*read, *recomputed])
        if recomputed:
            self._warn_of_other_users()
        if read:
            self.memory.update(read)
            warnings.warn(
                f"The output of {', '.join(sorted(set(read.values())))} was read, through an "
                "unlinked variable or by walking the graph, but it held NaN: an accelerated graph "
                "keeps only the variables that are persistent or that the script holds. It is kept "
                "from now on. Set `persistent = True` on it before calling accelerate.",
                stacklevel=1,
            )
        return bool(read)

    def _warn_of_other_users(self) -> None:
        """If nnabla has run a part of the graph for another output, its effects may be doubled."""
        operations = self._graph.operations
        if not (self.state or any(operation.is_random for operation in operations)):
            return
        own = {operation.function for operation in operations}
        users = {f for port in self._graph.outputs() for f in port.fetch().function_references}
        names = sorted({function.info.type_name for function in users - own})
        if names:
            warnings.warn(
                f"nnabla ran a part of an accelerated graph again, for {', '.join(names)}. That is "
                "slow, and within one forward_all or sink it would also repeat the graph's draws, "
                "assigns and batch-norm updates. Give accelerate all the outputs in one list.",
                stacklevel=1,
            )

    def _read_flags(self) -> tuple[bool, ...]:
        return tuple([variable.need_grad for variable in self._variables])
