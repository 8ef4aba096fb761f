"""An accelerated graph: where each function runs, and which variables are kept up to date.

Leaves and persistent variables are kept up to date, and so is any variable that the script holds or
that another graph reads unlinked. XLA never writes out the others. They are hidden: they hold NaN,
so that nobody takes them for results.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

import nnabla as nn
import nnabla.functions as F
import numpy as np

from nnabla_core.engine.acceleration.placement import left_to_nnabla
from nnabla_core.engine.recorder import (
    GradientKey,
    Operation,
    Port,
    Recording,
    reached_by_gradient,
    share_an_array,
)
from nnabla_core.engine.variables import stored_type

_EXPOSURE = attrgetter("persistent", "get_number_of_references")


class AcceleratedGraph:
    """The graph of some roots, as it is wired now."""

    def __init__(self, roots: Sequence[nn.Variable]) -> None:
        self._originals = list(roots)
        self.kept: set[int] = set()
        """The memory that is kept up to date. The first pass decides, once the script is built."""
        self.kept_gradients: set[GradientKey] = set()
        self._hidden: dict[int, tuple[str, nn.NdArray]] = {}
        """For each hidden memory, the function that computes it and its array."""
        self._exposure: list[object] | None = None
        """How the script could see the computed variables when that was last looked into."""
        self._place(Recording(roots))

    def _place(self, recording: Recording) -> None:
        self.recording = recording
        self.roots = recording.roots
        parts = {operation: _placeable(operation) for operation in recording.operations}
        self.operations = [part for both in parts.values() for part in both]
        self.orders = [
            [part for operation in recording.operations_for(root) for part in parts[operation]]
            for root in self.roots
        ]
        """For each root, the operations that its forward pass runs."""
        self.computed_with = list(map(self._roots_among, self.roots, self.orders))
        """For each root, the roots that its forward pass computes, itself among them."""
        self.native = left_to_nnabla(self.operations, dict(zip(self.roots, self.orders)))
        """The operations that stay on nnabla, each with a reason if the user should hear of it."""

        self._leaves = {port.memory for port in recording.ports if not port.linked}
        self._inner = [port.variable for port in recording.ports if port.memory not in self._leaves]
        self.state = {port.memory for each in self.operations for port in each.overwritten}
        """The memory that the graph itself changes, such as batch-norm statistics."""
        self.state |= self._leaves & {memory for each in self.operations for memory in each.written}

    def notes(self) -> Iterator[str]:
        """What the user should be warned of."""
        reasons = dict.fromkeys(filter(None, self.native.values()))
        if reasons:
            yield f"Some functions run on nnabla, between compiled parts: {'; '.join(reasons)}."
        for name in self._with_a_differentiated_twin()[:1]:
            yield (
                f"The output of {name} and an unlinked variable of it both need a gradient. "
                "nnabla then loses or passes on that of the unlinked one, by the order of its "
                "functions, so gradients may differ from its own. Use "
                "get_unlinked_variable(need_grad=False)."
            )

    def follow_changes(self) -> bool:
        """Follow a script that has rewired the graph, or got hold of more of its variables.

        Returns whether the graph's stages must be made anew.
        """
        looks_the_same = list(map(_EXPOSURE, self._inner)) == self._exposure
        if looks_the_same and not self.recording.watch.was_rewired():
            return False
        rewired = self._follow_rewiring()
        visible = self._visible()
        changed = rewired or not {port.gradient for port in visible} <= self.kept_gradients
        if changed:
            self._keep(visible)
        self._exposure = list(map(_EXPOSURE, self._inner))
        return changed

    def _follow_rewiring(self) -> bool:
        """Record the graph again, and say whether its variables or their memory have changed."""
        recording = Recording(self._originals)
        if _wiring(recording) == _wiring(self.recording):
            return False
        earlier = set(self.notes())
        self._place(recording)
        for note in set(self.notes()) - earlier:
            warnings.warn(note, stacklevel=1)
        return True

    def _visible(self) -> list[Port]:
        """The computed variables that are roots, persistent, or in use elsewhere."""
        used = self.recording.memory_in_use_elsewhere() - self._leaves
        outputs = [port for operation in self.recording.operations for port in operation.outputs]
        return [p for p in outputs if p.memory in used or p.variable.persistent or p in self.roots]

    def _keep(self, visible: Sequence[Port]) -> None:
        """Keep these variables up to date from now on, and hide the others that XLA computes."""
        self.kept |= self._leaves | {port.memory for port in visible}
        self.kept_gradients |= {port.gradient for port in visible}
        on_nnabla = {port.memory for operation in self.native for port in operation.outputs}
        written = self.kept | on_nnabla
        self.note_written(written)
        for operation in self.operations:
            _restore_sharing(operation)
            for port in operation.outputs:
                data = port.variable.data
                if port.memory in written or data.modification_count:
                    continue
                data.fill(np.nan)
                if stored_type(data) is None:  # until it is read, nnabla allocates nothing
                    self._hidden[port.memory] = (operation.name, data)

    def note_written(self, memory: Iterable[int]) -> None:
        """This memory is written out, so it is no longer hidden."""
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
            self.kept.update(read)
            warnings.warn(
                f"The output of {', '.join(sorted(set(read.values())))} was read, but it held NaN: "
                "an accelerated graph keeps only the variables that are persistent or that the "
                "script holds during the forward pass. It is kept from now on. Set "
                "`persistent = True` on it.",
                stacklevel=1,
            )
        return bool(read)

    def _warn_of_other_users(self) -> None:
        """If nnabla has run a part of the graph for another output, its effects may be doubled."""
        if not (self.state or any(operation.is_random for operation in self.operations)):
            return
        operations = self.recording.operations
        outputs = [port.variable for operation in operations for port in operation.outputs]
        users = {function for variable in outputs for function in variable.function_references}
        others = users - {operation.function for operation in operations}
        names = sorted({function.info.type_name for function in others})
        if names:
            warnings.warn(
                f"nnabla ran a part of an accelerated graph again, for {', '.join(names)}. That is "
                "slow, and within one forward_all or sink it would also repeat the graph's draws, "
                "assigns and batch-norm updates. Give accelerate all the outputs in one list.",
                stacklevel=1,
            )

    def _with_a_differentiated_twin(self) -> list[str]:
        """A variable and its unlinked twin have one gradient array, which nnabla may reuse."""
        names = []
        for root, order in zip(self.roots, self.orders):
            flows = reached_by_gradient(order, [root.gradient])
            reached = {port.gradient for _, targets in flows for port in filter(None, targets)}
            twins = {key for key, linked in reached if not linked and (key, True) in reached}
            names += [o.name for o in order if any(p.identity in twins for p in o.outputs)]
        return names

    def _roots_among(self, own: Port, order: Sequence[Operation]) -> list[int]:
        computed = {own, *(port for operation in order for port in operation.outputs)}
        return [index for index, root in enumerate(self.roots) if root in computed]


def _wiring(recording: Recording) -> list[tuple[int, bool, int]]:
    return [(port.identity, port.linked, port.memory) for port in recording.ports]


def _placeable(operation: Operation) -> list[Operation]:
    """A dropout becomes a draw, which stays on nnabla, and a product, which XLA can run.

    nnabla's own dropout of ones gives the factors, with the numbers that it would have drawn.
    """
    if operation.name != "Dropout" or operation.is_python:
        return [operation]
    output, mask = operation.outputs
    ones, factors = (_new_leaf(output) for _ in range(2))
    ones.variable.data.fill(1)
    with nn.auto_forward(False):
        product = F.mul2(ones.variable, factors.variable).parent
    return [
        Operation(operation.function, "Dropout", operation.args, (ones,), (factors, mask)),
        Operation(product, "Mul2", {}, (*operation.inputs, factors), (output,)),
    ]


def _new_leaf(like: Port) -> Port:
    variable = nn.Variable(like.shape, need_grad=False)
    return Port(variable, hash(variable), False, hash(variable), like.shape)


def _restore_sharing(operation: Operation) -> None:
    """After `rewire_on`, a reshape still views its former input until it is set up again."""
    if operation.is_view:
        source = operation.inputs[0].variable
        view = operation.outputs[0].variable
        if not share_an_array(source, view):
            operation.function.setup([source], [view])
