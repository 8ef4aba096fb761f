"""Accelerate every graph that a script runs again and again, with no edit to the script.

The outputs of one call of `forward` or `forward_all` are one graph. Its first pass is nnabla's,
which shows what backward pass follows; from the second on it goes through `Passes`, as under
`accelerate`. Whenever XLA's backward pass might not be nnabla's, nnabla runs its own.
"""

from __future__ import annotations

import gc
import os
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Real
from typing import Any, Callable

import nnabla as nn
import numpy as np
from nnabla.function import Function

from nnabla_core.engine.acceleration import history, residence
from nnabla_core.engine.acceleration.checking import Check
from nnabla_core.engine.acceleration.communicator import lend_communicator
from nnabla_core.engine.acceleration.cudnn import lending_contexts
from nnabla_core.engine.acceleration.graph import AcceleratedGraph
from nnabla_core.engine.acceleration.history import CompiledPass, Walk
from nnabla_core.engine.acceleration.hooks import Hooks, inputs_unnoticed, outputs_unnoticed
from nnabla_core.engine.acceleration.passes import Passes
from nnabla_core.engine.acceleration.payoff import Payoff
from nnabla_core.engine.acceleration.solvers import DeviceSolvers
from nnabla_core.engine.acceleration.stages import CompiledStage
from nnabla_core.engine.acceleration.summary import TOO_SMALL, Kind, summary
from nnabla_core.engine.variables import grad_of, read_array, set_grad
from nnabla_core.errors import GraphError
from nnabla_core.graph.functions import ACCELERATED, functions_of, users_line
from nnabla_core.io.progress import complain, waiting

_KINDS_KEPT = 10_000
# What tracing or compiling a graph can raise. nnabla may run that graph all the same.
_CANNOT_COMPILE = (GraphError, RuntimeError, TypeError, ValueError, IndexError)


@contextmanager
def accelerating(check: bool = False) -> Iterator[None]:
    """Accelerate the script inside, and then print what was compiled and what was not."""
    hooks = Hooks()
    history.forget_walks()
    residence.start(hooks)
    lend_communicator(hooks)
    solvers = DeviceSolvers(hooks)
    script = _Script(hooks, check)
    gc.freeze()  # recording a graph looks through all objects, and the libraries' hold no Variable
    try:
        with lending_contexts():
            yield
    finally:
        gc.unfreeze()
        solvers.close()
        residence.stop()
        hooks.remove()
        others = []
        if script.eager_line is not None:
            others.append(
                f"{script.eager_line}: on nnabla: auto-forward mode leaves no graph to compile"
            )
        has_failed = sys.exc_info()[0] is not None
        if script.is_in_charge() and (script.kinds or others or not has_failed):
            complain("\n".join(summary(script.kinds.values(), others)))
        script.close()


class _Script:
    """Takes a script's forward and backward calls, and gives each to XLA or to nnabla."""

    def __init__(self, hooks: Hooks, check: bool) -> None:
        self.kinds: dict[int, Kind] = {}
        self.eager_line: str | None = None
        """The first line that ran a function in auto-forward mode."""
        self._check = check
        self._compiled: dict[object, tuple[Passes, Kind]] = {}
        self._awaiting: dict[int, tuple[Kind, int]] = {}
        """By identity, the roots of the latest passes on nnabla: their kind, and their position."""
        self._process = os.getpid()
        self._thread = threading.get_ident()
        self._is_busy = False
        hooks.around(nn.Variable, "forward", self._forward_one)
        hooks.around(nn, "forward_all", self._forward_all)
        hooks.around(nn.Variable, "backward", self._backward)
        hooks.around(Function, "_cg_call", self._connect)

    def is_in_charge(self) -> bool:
        """XLA does not survive a fork. Other threads, and passes inside a pass, stay on nnabla."""
        is_ours = os.getpid() == self._process and threading.get_ident() == self._thread
        return is_ours and not self._is_busy

    def close(self) -> None:
        """Drop the compiled graphs."""
        self._compiled.clear()
        history.forget_walks()

    def _connect(self, usual: Callable[..., Any], *arguments: Any) -> Any:
        if arguments[-1] and self.eager_line is None and self.is_in_charge():
            self.eager_line = users_line()
        return usual(*arguments)

    def _forward_one(self, _: Any, variable: nn.Variable, *rest: Any, **named: Any) -> None:
        if not self._forward([variable], *rest, **named):
            self._on_nnabla(history.nnabla_forward, variable, *rest, **named)

    def _forward_all(self, _: Any, variables: Any, *rest: Any, **named: Any) -> None:
        if not self._forward(variables, *rest, **named):
            self._on_nnabla(history.nnabla_forward_all, variables, *rest, **named)

    def _on_nnabla(self, run: Callable[..., None], *arguments: Any, **keywords: Any) -> None:
        if not self.is_in_charge():
            return run(*arguments, **keywords)
        self._is_busy = True
        try:
            return run(*arguments, **keywords)
        finally:
            self._is_busy = False

    def _forward(
        self,
        variables: Sequence[nn.Variable],
        clear_buffer: bool = False,
        clear_no_need_grad: bool = False,
        function_pre_hook: Any = None,
        function_post_hook: Any = None,
    ) -> bool:
        """Run a forward pass on XLA, or prepare for nnabla's and return False."""
        walk = history.walk_of(variables)
        if walk.functions and self.is_in_charge():
            if walk.kind is None:
                walk.kind = self._kind_of(variables)
            kind = walk.kind
            kind.passes += 1
            walk.runs += 1
            if function_pre_hook is not None or function_post_hook is not None:
                kind.refusal = "the script watches its functions through hooks"
            if kind.refusal is None:
                self._is_busy = True
                try:
                    if self._forward_on_xla(variables, walk, kind, bool(clear_buffer)):
                        return True
                finally:
                    self._is_busy = False
        history.before_plain_forward(walk)
        return False

    def _kind_of(self, variables: Sequence[nn.Variable]) -> Kind:
        functions = functions_of(*history.outputs_of(variables), into_originals=False)
        signature = hash(tuple(map(_signature, functions)))
        if signature not in self.kinds:
            kind = Kind(users_line(), len(functions), Payoff(functions), None)
            kind.check = Check() if self._check else None
            if any(function.info.type_name == ACCELERATED for function in functions):
                kind.refusal = "the script accelerates it itself"
            elif not kind.payoff.is_worth_compiling():
                kind.refusal = TOO_SMALL
            if len(self.kinds) == _KINDS_KEPT:  # every pass of the script has other arguments
                return kind
            self.kinds[signature] = kind
        return self.kinds[signature]

    def _forward_on_xla(
        self, variables: Sequence[nn.Variable], walk: Walk, kind: Kind, clears: bool
    ) -> bool:
        is_new = walk.key not in self._compiled
        is_repeated = walk.runs > 1 or (
            kind.passes > 1 and kind.payoff.is_worth_recording_each_time()
        )
        if is_new and not (is_repeated or kind.payoff.cannot_wait()):
            kind.is_cleared = clears
            self._await_backward(history.outputs_of(variables), kind)
            return False
        try:
            if is_new:
                self._compiled[walk.key] = (self._record(history.outputs_of(variables), kind), kind)
            passes, _ = self._compiled[walk.key]
            passes.begin_forward()
            passes.graph.follow_flags()
            roots = range(len(passes.graph.roots))
            if is_new:
                self._compile(passes, roots, kind)
        except _CANNOT_COMPILE as error:
            kind.refusal = f"XLA cannot compile it: {str(error).splitlines()[0][:200]}"
        if kind.refusal is not None:
            self._compiled.pop(walk.key, None)
            return False
        passes.forward(roots)
        kind.compiled_passes += 1
        if is_new:
            self._drop_dead_graphs()
        return True

    def _await_backward(self, roots: Sequence[nn.Variable], kind: Kind) -> None:
        kind.expected = {}
        self._awaiting = {key: each for key, each in self._awaiting.items() if each[0] is not kind}
        self._awaiting.update({hash(root): (kind, index) for index, root in enumerate(roots)})
        while len(self._awaiting) > _KINDS_KEPT // 10:
            del self._awaiting[next(iter(self._awaiting))]

    def _expect(self, starts: Mapping[nn.Variable, Any], clears: bool) -> None:
        """Note how a backward pass begins, if it follows a forward pass on nnabla."""
        expected: dict[Kind, dict[int, float]] = {}
        for start, gradient in starts.items():
            if hash(start) in self._awaiting and isinstance(gradient, Real):
                kind, index = self._awaiting.pop(hash(start))
                expected.setdefault(kind, {})[index] = float(gradient)
        for kind, gradients in expected.items():
            kind.expected = gradients
            kind.is_cleared = clears

    def _record(self, roots: Sequence[nn.Variable], kind: Kind) -> Passes:
        passes = Passes(
            AcceleratedGraph(roots, together=True, is_cleared=kind.is_cleared), kind.check
        )
        passes.expected = kind.expected
        kind.notes.update(dict.fromkeys(passes.graph.notes()))
        kind.notes.update(dict.fromkeys(passes.graph.notes_on_carried_state()))
        return passes

    def _compile(self, passes: Passes, roots: Sequence[int], kind: Kind) -> None:
        graph = passes.graph
        if any(graph.native.values()) and not kind.compiled_passes:
            left = {each.function for each in graph.native}
            functions = functions_of(*(port.variable for port in graph.roots))
            stages = sum(isinstance(stage, CompiledStage) for stage in passes.stages(roots))
            if not Payoff([f for f in functions if f not in left]).is_worth_compiling(stages):
                kind.refusal = "too little of it can be compiled"
                return
        with waiting(f"Compiling the graph of {kind.line}"):
            passes.prepare(roots)

    def _drop_dead_graphs(self) -> None:
        """Free each graph of which the script can reach nothing that its latest pass computed."""
        for key, (passes, _) in list(self._compiled.items())[:-1]:
            graph = passes.graph
            rerun = passes.current.rerun()
            own = [each for each in graph.recording.operations if hash(each.function) not in rerun]
            ports = [*graph.roots, *(p for each in own if not each.is_view for p in each.outputs)]
            users = {hash(f) for root in graph.roots for f in root.variable.function_references}
            is_held = not graph.recording.memory_held().isdisjoint(port.memory for port in ports)
            if not is_held and users <= passes.current.functions:
                del self._compiled[key]

    def _backward(self, _: Any, variable: nn.Variable, *rest: Any, **named: Any) -> None:
        walk = history.walk_of([variable])
        reason = "nnabla's backward pass runs through it, from outside the graph"
        is_small = walk.kind is not None and walk.kind.refusal and not walk.kind.compiled_passes
        if self.is_in_charge() and walk.functions and not is_small:
            self._is_busy = True
            try:
                reason = self._backward_on_xla(variable, walk, *rest, **named) or ""
            finally:
                self._is_busy = False
            if not reason:
                return
        for compiled in history.before_plain_backward(walk):
            self._note_revealed(compiled, reason)
        self._on_nnabla(history.nnabla_backward, variable, *rest, **named)

    def _backward_on_xla(
        self,
        variable: nn.Variable,
        walk: Walk,
        grad: Any = 1,
        clear_buffer: bool = False,
        communicator_callbacks: Any = None,
        function_pre_hook: Any = None,
        function_post_hook: Any = None,
    ) -> str | None:
        """Run a backward pass on XLA, or return why nnabla must."""
        starts = _first_gradients(variable, grad)
        self._expect(starts, bool(clear_buffer))
        covering = [p for p, _ in self._compiled.values() if walk.functions <= p.current.functions]
        if not covering or not starts:
            return "a backward pass runs through it from a variable that it did not compute"
        passes = max(covering, key=lambda each: each.current.time)
        graph = passes.graph
        if communicator_callbacks or function_pre_hook or function_post_hook:
            return "the script watches its backward pass through hooks"
        if graph.is_cleared and not clear_buffer:
            graph.keep_what_is_held()
            return "it keeps gradients that earlier passes cleared"
        rerun = passes.current.rerun() & walk.functions
        if rerun == walk.functions:
            return "another pass has computed the same variables since"
        if rerun & graph.unrepeatable:
            return "another pass repeats its draws or its assigns before the backward pass"
        graph.follow_flags()
        if not any(start.need_grad for start in starts):
            return "a backward pass begins at a variable that needs no gradient"
        given = {graph.computed[hash(v)]: _as_array(v, g) for v, g in starts.items() if v.need_grad}
        if passes.is_stale(passes.current, list(given), was_rerun=bool(rerun)):
            return "a parameter or an input changes between its forward and backward pass"
        own_gradient = grad_of(variable)
        if grad is not None and variable in starts:  # nnabla leaves the variable's own as it was
            set_grad(variable, nn.NdArray(variable.shape))
        try:
            passes.backward_through(passes.current, given)
        finally:
            set_grad(variable, own_gradient)
        return None

    def _note_revealed(self, compiled: CompiledPass, reason: str) -> None:
        """A pass that nnabla must repeat is slower than one of its own."""
        for passes, kind in self._compiled.values():
            if passes.current is compiled:
                kind.revealed_passes += 1
                kind.notes[f"nnabla ran the backward pass at {users_line()}: {reason}."] = None
                if kind.revealed_passes > max(1, kind.compiled_passes / 2):
                    kind.refusal = "nnabla has to run most of its backward passes"


def _signature(function: Any) -> object:
    variables = (*inputs_unnoticed(function), *outputs_unnoticed(function))
    return function.info.type_name, repr(function.info.args), *(each.shape for each in variables)


def _first_gradients(variable: nn.Variable, grad: Any) -> dict[nn.Variable, Any]:
    """The variables at which a backward pass begins, each with what `backward` takes as `grad`.

    It is empty if the pass begins in a way that only nnabla follows.
    """
    parent = variable.parent
    if parent.name != "Sink":
        is_whole = grad is None or np.isscalar(grad) or getattr(grad, "shape", 0) == variable.shape
        return {variable: grad} if is_whole else {}
    inputs = inputs_unnoticed(parent)
    if any(each.parent is None or each.parent.name == "Sink" for each in inputs):
        return {}
    return dict.fromkeys(inputs, 1 if parent.info.args["one_input_grad"] else None)


def _as_array(variable: nn.Variable, grad: Any) -> np.ndarray:
    if grad is None or isinstance(grad, nn.NdArray):
        return read_array(variable.grad if grad is None else grad)
    return np.broadcast_to(np.asarray(grad, np.float32), variable.shape)
