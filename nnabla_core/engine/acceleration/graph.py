"""An accelerated graph: where each function runs, and which variables are kept up to date.

Leaves and persistent variables are kept up to date, and so is any variable that the script holds or
that another graph reads unlinked. XLA never writes out the others. They are hidden: they hold NaN
until `history` reveals them, so that nobody takes them for results.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from operator import attrgetter

import nnabla as nn
import nnabla.functions as F
import numpy as np

from nnabla_core.engine.acceleration import residence
from nnabla_core.engine.acceleration.hooks import EDITS
from nnabla_core.engine.acceleration.placement import left_to_nnabla
from nnabla_core.engine.acceleration.spectral_norms import SharedVectors
from nnabla_core.engine.recorder import (
    GradientKey,
    Operation,
    Port,
    Recording,
    new_leaf,
    reached_by_gradient,
    share_an_array,
)
from nnabla_core.engine.variables import data_of, stored_type
from nnabla_core.graph.functions import warn_user

_HALF = "cuda:half"  # a backend of the functions that were built with type_config="half"

UNKEPT: set[int] = set()
"""Every variable that any graph has left unkept, by identity. It rules out most others quickly."""

_EXPOSURE = attrgetter("persistent", "get_number_of_references")
_WHOLE_IN_FLOAT32 = 2**24
_LARGE = 2**16  # elements


class AcceleratedGraph:
    """The graph of some roots, as it is wired now."""

    def __init__(
        self, roots: Sequence[nn.Variable], together: bool = False, is_cleared: bool = False
    ) -> None:
        """`together` says that every forward pass computes all the roots."""
        self._together = together
        self.is_cleared = is_cleared
        """Whether the script passes `clear_buffer`, after which it cannot read what it holds."""
        self.kept: set[int] = set()
        """The memory that is kept up to date. The first pass decides, once the script is built."""
        self.kept_gradients: set[GradientKey] = set()
        self.unkept: dict[int, Operation] = {}
        """By identity, the operation that computes each variable that is not kept."""
        self.untouched: dict[int, nn.NdArray] = {}
        """The hidden arrays that nnabla has not computed since they were hidden."""
        self._asked_for: set[int] = set()
        self._exposure: list[object] | None = None
        """How the script could see the computed variables when that was last looked into."""
        self._edits = -1
        self._flag_edits = -1
        self._place(Recording(roots))
        self._recorded_at = EDITS.count

    def _place(self, recording: Recording) -> None:
        self.recording = recording
        self.roots = recording.roots
        parts = {operation: _placeable(operation) for operation in recording.operations}
        self.shared_vectors = SharedVectors(recording.operations)
        for norm, copy in self.shared_vectors.copies.items():
            parts[norm].append(copy)
        self.operations = [part for both in parts.values() for part in both]
        self.orders = [
            [part for operation in recording.operations_for(root) for part in parts[operation]]
            for root in self.roots
        ]
        """For each root, the operations that its forward pass runs."""
        self.computed_with = list(map(self._roots_among, self.roots, self.orders))
        """For each root, the roots that its forward pass computes, itself among them."""
        self.native = left_to_nnabla(self.operations, self._passes())
        """The operations that stay on nnabla, each with a reason if the user should hear of it."""
        self.computed = {p.identity: p for each in recording.operations for p in each.outputs}
        self.unrepeatable = {
            hash(each.function)
            for each in self.operations
            if each.is_random or (each.overwritten and "BatchNorm" not in each.name)
        }
        """The addresses of the functions that would give other results if they ran again."""
        is_half = any(_HALF in each.function.context.backend for each in recording.operations)
        self.precision = "mixed" if is_half else "float32"

        self._leaves = {port.memory for port in recording.ports if not port.linked}
        self._inner = [port.variable for port in recording.ports if port.memory not in self._leaves]
        self.state = {port.memory for each in self.operations for port in each.overwritten}
        """The memory that the graph itself changes, such as batch-norm statistics."""
        self.state |= self._leaves & {memory for each in self.operations for memory in each.written}
        starts = {p.memory for p in recording.ports if p.identity not in self.computed}
        outputs = {port.memory for each in recording.operations for port in each.outputs}
        self._carried = starts & outputs & self.state

    def _passes(self) -> list[tuple[list[Port], list[Operation]]]:
        """(roots, their operations) for each forward pass that may be asked for alone."""
        if self._together:
            return [(self.roots, self.operations)]
        return [([root], order) for root, order in zip(self.roots, self.orders)]

    def notes(self) -> Iterator[str]:
        """What the user should be warned of."""
        reasons: dict[str, str] = {}
        for operation, reason in self.native.items():
            if reason is not None:
                origin = operation.node.origin
                reasons.setdefault(reason, f"{reason} (at {origin})" if origin else reason)
        if reasons:
            listed = "; ".join(reasons.values())
            yield f"Some functions run on nnabla, between compiled parts: {listed}."
        for name in self._with_a_differentiated_twin()[:1]:
            yield (
                f"The output of {name} and an unlinked variable of it both need a gradient. "
                "nnabla then loses or passes on that of the unlinked one, by the order of its "
                "functions, so gradients may differ from its own. Use "
                "get_unlinked_variable(need_grad=False)."
            )

    def notes_on_carried_state(self) -> Iterator[str]:
        """After `h0.data = h.data`, nnabla frees h0 along with h."""
        carriers = [
            str(operation)
            for operation in self.recording.operations
            for port in operation.outputs
            if port.memory in self._carried and not (operation.is_view or port.variable.persistent)
        ]
        if carriers:
            yield (
                f"An input shares its array with the output of {', '.join(dict.fromkeys(carriers))}"
                ", which carries state to the next step. With clear_buffer or clear_no_need_grad, "
                "nnabla frees that array and its next step reads garbage, whereas XLA carries the "
                "state. Set `persistent = True` on each such output."
            )

    def follow_changes(self) -> bool:
        """Follow a script that has rewired the graph, or got hold of more of its variables.

        Returns whether the graph's stages must be made anew.
        """
        if self._edits == EDITS.count:
            return False
        is_new = not self.kept and self._recorded_at == EDITS.count
        self._edits = EDITS.count
        looks_the_same = list(map(_EXPOSURE, self._inner)) == self._exposure
        if looks_the_same and not self.recording.watch.was_rewired():
            return False
        rewired = not is_new and self._follow_rewiring()
        visible = self._visible()
        changed = rewired or not {port.gradient for port in visible} <= self.kept_gradients
        if changed:
            self._keep(visible)
        self._exposure = list(map(_EXPOSURE, self._inner))
        return changed

    def follow_flags(self) -> bool:
        """Pass changes of `need_grad` down the graph. Returns whether there were any."""
        changed = self._flag_edits != EDITS.count and self.recording.watch.flags_changed()
        if changed:
            self.recording.refresh_need_grad()
        self._flag_edits = EDITS.count
        return changed

    def ask_for(self, variable: nn.Variable) -> int:
        """Keep a variable from the next pass on. Returns its memory."""
        memory = self.computed[hash(variable)].memory
        self._asked_for.add(memory)
        self._look_again()
        return memory

    def keep_what_is_held(self) -> None:
        """From the next pass on, no longer count on `clear_buffer`."""
        self.is_cleared = False
        self._look_again()

    def _look_again(self) -> None:
        self._exposure = None
        self._edits = -1

    def _follow_rewiring(self) -> bool:
        """Record the graph again, and say whether its variables or their memory have changed."""
        recording = Recording([port.variable for port in self.roots])
        if _wiring(recording) == _wiring(self.recording):
            return False
        earlier = set(self.notes())
        self._place(recording)
        for note in set(self.notes()) - earlier:
            warn_user(note)
        return True

    def _visible(self) -> list[Port]:
        """The computed variables that are roots, persistent, or in use elsewhere."""
        residence.sweep_loans()
        if residence.may_be_read_unlinked({hash(data_of(variable)) for variable in self._inner}):
            held = self.recording.memory_in_use_elsewhere()  # it searches all of Python's objects
        else:
            held = self.recording.memory_held()
            if (
                self.is_cleared
            ):  # a small variable costs little, and may be read before the clearing
                held &= {p.memory for p in self.computed.values() if math.prod(p.shape) < _LARGE}
        used = (held | self._asked_for) - self._leaves
        return [
            port
            for port in self.computed.values()
            if port.memory in used
            or port.variable.persistent
            or port in self.roots
            or residence.is_lent(hash(data_of(port.variable)))
        ]

    def _keep(self, visible: Sequence[Port]) -> None:
        """Keep these variables up to date from now on, and hide the others that XLA computes."""
        self.kept |= self._leaves | {port.memory for port in visible}
        self.kept |= {copy.outputs[0].memory for copy in self.shared_vectors.copies.values()}
        self.kept_gradients |= {port.gradient for port in visible}
        self.unkept = {
            port.identity: operation
            for operation in self.recording.operations
            for port in operation.outputs
            if port.gradient not in self.kept_gradients
        }
        UNKEPT.update(self.unkept)
        for operation in self.operations:
            _restore_sharing(operation)
        self._hide()

    def _hide(self) -> None:
        """Free the arrays that only XLA computes."""
        on_nnabla = {p.memory for each in self.native for p in (*each.inputs, *each.outputs)}
        written = self.kept | on_nnabla
        ports = [port for each in self.operations for port in each.outputs]
        hidden = [port for port in ports if port.memory not in written]
        for port in hidden:
            port.variable.data.fill(np.nan)  # until it is read, nnabla allocates nothing
        if not self._together:  # a whole script's graphs overlap as a matter of course
            self.untouched = {p.memory: data_of(p.variable) for p in hidden}

    def look_for_other_users(self) -> None:
        """Warn if nnabla has computed hidden variables, for an output that was not accelerated."""
        if any(stored_type(array) is not None for array in self.untouched.values()):
            self.untouched.clear()
            self._warn_of_other_users()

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
            warn_user(
                f"nnabla ran a part of an accelerated graph again, for {', '.join(names)}. That is "
                "slow, and within one forward_all or sink it would also repeat the graph's draws, "
                "assigns and batch-norm updates. Give accelerate all the outputs in one list."
            )

    def _with_a_differentiated_twin(self) -> list[str]:
        """A variable and its unlinked twin have one gradient array, which nnabla may reuse."""
        names = []
        for roots, order in self._passes():
            flows = reached_by_gradient(order, [root.gradient for root in roots])
            reached = {port.gradient for _, targets in flows for port in filter(None, targets)}
            twins = {key for key, linked in reached if not linked and (key, True) in reached}
            names += [str(o) for o in order if any(p.identity in twins for p in o.outputs)]
        return names

    def _roots_among(self, own: Port, order: Sequence[Operation]) -> list[int]:
        computed = {own, *(port for operation in order for port in operation.outputs)}
        return [index for index, root in enumerate(self.roots) if root in computed]


def _wiring(recording: Recording) -> list[tuple[int, bool, int]]:
    return [(port.identity, port.linked, port.memory) for port in recording.ports]


def _placeable(operation: Operation) -> list[Operation]:
    """Split a random function into a draw, which stays on nnabla, and its use, which XLA can run.

    The draw reads nothing that the graph computes, so it goes ahead and does not cut the graph.
    """
    if not operation.is_random:
        return [operation]
    if operation.name == "Dropout":
        return _dropout(operation)
    only_moves = operation.name in ("RandomFlip", "RandomCrop", "RandomShift")
    if only_moves and operation.args.get("border_mode") != "constant":
        source = operation.inputs[0]
        if source.linked and math.prod(source.shape) <= _WHOLE_IN_FLOAT32:
            return _random_move(operation)
    return [operation]


def _random_move(operation: Operation) -> list[Operation]:
    """nnabla's own move of the numbers 0, 1, 2... gives the place that each result comes from."""
    (source,) = operation.inputs
    (output,) = operation.outputs
    size = math.prod(source.shape)
    places = new_leaf(source)
    places.variable.d = np.arange(size, dtype=np.float32).reshape(source.shape)
    chosen = new_leaf(output)
    with nn.auto_forward(False):
        flat = F.reshape(places.variable, (size,), inplace=False).apply(need_grad=True)
        gather = F.gather(flat, chosen.variable, axis=0).parent
    row = Port(flat, hash(flat), True, hash(flat), (size,))
    return [
        Operation(operation.function, operation.name, operation.args, (places,), (chosen,)),
        Operation(flat.parent, "Reshape", {"shape": (size,)}, (source,), (row,)),
        Operation(gather, "Gather", dict(gather.info.args), (row, chosen), (output,)),
    ]


def _dropout(operation: Operation) -> list[Operation]:
    """nnabla's own dropout of ones gives the factors."""
    output, mask = operation.outputs
    ones, factors = (new_leaf(output) for _ in range(2))
    ones.variable.data.fill(1)
    with nn.auto_forward(False):
        product = F.mul2(ones.variable, factors.variable).parent
    return [
        Operation(operation.function, "Dropout", operation.args, (ones,), (factors, mask)),
        Operation(product, "Mul2", {}, (*operation.inputs, factors), (output,)),
    ]


def _restore_sharing(operation: Operation) -> None:
    """After `rewire_on`, a reshape still views its former input until it is set up again."""
    if operation.is_view:
        source = operation.inputs[0].variable
        view = operation.outputs[0].variable
        if not share_an_array(source, view):
            operation.function.setup([source], [view])
