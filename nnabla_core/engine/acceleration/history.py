"""Which pass last ran each function. Importing this module makes nnabla's own passes count too.

XLA writes out few of a graph's variables. If the script reads another, or nnabla runs a backward
pass through one, then nnabla first *reveals* them: it repeats the pass from what XLA was given.
Functions are named by their addresses.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterable, Sequence
from typing import Any, Callable
from weakref import WeakSet

import nnabla as nn
import numpy as np
from nnabla.function import Function

from nnabla_core.engine.acceleration import residence
from nnabla_core.engine.acceleration.graph import UNKEPT, AcceleratedGraph
from nnabla_core.engine.acceleration.hooks import (
    EDITS,
    NAMES_ARRAYS,
    PERMANENT,
    inputs_unnoticed,
    outputs_unnoticed,
    reader,
)
from nnabla_core.engine.acceleration.stages import CompiledStage, Stage
from nnabla_core.engine.variables import data_of, grad_of
from nnabla_core.graph.functions import functions_of, warn_user

nnabla_forward = nn.Variable.forward
nnabla_backward = nn.Variable.backward
nnabla_forward_all = nn.forward_all

_WALKS_KEPT = 256
_LATER_KEPT = 32
_NEVER_READ = (NAMES_ARRAYS, "nnabla_core.engine.")
"""The modules that take the arrays of inner variables without wanting their values."""
_clock = itertools.count(1)
_births: dict[int, int] = {}
"""By its hash, when each computed variable was made. A later one may get the same hash."""
_walks: dict[object, Walk] = {}
_passes: WeakSet[CompiledPass] = WeakSet()
_lock = threading.RLock()  # a script's data loaders may run graphs in threads of their own


class Walk:
    """The functions and the arrays of a pass from some roots. It keeps none of them alive."""

    def __init__(self, roots: Sequence[nn.Variable]) -> None:
        self.key = _key(roots)
        self.rewirings = EDITS.rewirings
        self.runs = 0
        self.kind: Any = None
        """What `automatic` knows of graphs like this one."""
        functions = functions_of(*roots, into_originals=False)
        self.functions = frozenset(map(hash, functions))
        variables = []
        for function in functions if residence.is_on else ():
            inputs = inputs_unnoticed(function)
            outputs = outputs_unnoticed(function)
            residence.note_views(function, inputs, outputs)  # they may have been rewired
            variables += inputs + outputs
        self.data = set(residence.with_bases(hash(data_of(each)) for each in variables))
        self.gradients = {hash(grad_of(variable)) for variable in variables}


class CompiledPass:
    """One forward pass of an accelerated graph."""

    def __init__(self, graph: AcceleratedGraph) -> None:
        self.graph = graph
        self.time = next(_clock)
        self.stages: list[Stage] = []
        self.functions: frozenset[int] = frozenset()
        self.is_revealed = False
        self.has_run_backward = False
        self._later: set[frozenset[int]] = set()
        """The functions of each pass that has run since."""

    def add(self, functions: frozenset[int]) -> None:
        """The pass goes on to run these functions."""
        self.functions = self.functions | functions if self.functions else functions
        self.is_revealed = False
        with _lock:
            for other in _passes:
                if other is not self:
                    other.note_later(functions)
            _passes.add(self)

    def note_later(self, functions: frozenset[int]) -> None:
        """Another pass has run these functions."""
        self._later.add(functions)
        if len(self._later) > _LATER_KEPT:
            self._later = {self.rerun()}

    def rerun(self) -> frozenset[int]:
        """The functions of this pass that another has run since."""
        with _lock:
            return frozenset().union(*(self.functions & functions for functions in self._later))

    def reveal(self) -> None:
        """Have nnabla compute what XLA did not write out. What later passes wrote stays."""
        if self.is_revealed:
            return
        self.is_revealed = True
        rerun = self.rerun()
        operations = [o for o in self.graph.recording.operations if hash(o.function) in rerun]
        newer = [port for operation in operations for port in operation.outputs]
        for stage in self.stages:
            if isinstance(stage, CompiledStage):
                with stage.on_nnabla(newer):
                    self.graph.untouched.clear()

    def has_written(self, memory: int) -> bool:
        """Whether this memory holds the pass's result."""
        return self.is_revealed or any(memory in stage.written for stage in self.stages)


def compiled_passes() -> list[CompiledPass]:
    """The latest passes of the accelerated graphs, oldest first."""
    with _lock:
        return sorted(_passes, key=lambda each: each.time)


def outputs_of(variables: Iterable[nn.Variable]) -> list[nn.Variable]:
    """The computed variables among these, with each sink's inputs in its place."""
    found = []
    for variable in variables:
        parent = variable.parent
        if parent is not None and parent.name == "Sink":
            inputs = inputs_unnoticed(parent)
            is_plain = all(each.parent is not None for each in inputs)
            found += outputs_of(inputs) if is_plain else [variable]
        elif parent is not None:
            found.append(variable)
    return list(dict.fromkeys(found))


def walk_of(variables: Sequence[nn.Variable]) -> Walk:
    """The walk from these variables. A new sink of the same outputs has the same one."""
    key = _key(variables)
    walk = _walks.pop(key, None)
    if walk is None or walk.rewirings != EDITS.rewirings:
        roots = outputs_of(variables)
        walk = _walks.pop(_key(roots), None)
        if walk is None or walk.rewirings != EDITS.rewirings:
            walk = Walk(roots)
        _walks[walk.key] = walk
    _walks[key] = walk  # as the newest
    if len(_walks) > _WALKS_KEPT:
        for old in list(_walks)[: _WALKS_KEPT // 4]:
            _walks.pop(old, None)
    return walk


def forget_walks() -> None:
    """Walk every graph anew."""
    _walks.clear()


def before_plain_forward(walk: Walk) -> None:
    """nnabla is about to run these functions."""
    residence.release_all(walk.data)
    with _lock:
        for compiled in _passes:
            compiled.note_later(walk.functions)


def before_plain_backward(walk: Walk) -> list[CompiledPass]:
    """Give nnabla all that its backward pass reads. Returns the passes that had to be revealed."""
    hiding = [
        compiled
        for compiled in compiled_passes()
        if not compiled.is_revealed
        and not walk.functions.isdisjoint(compiled.functions)
        and not walk.functions.isdisjoint(compiled.functions - compiled.rerun())
    ]
    for compiled in hiding:
        compiled.reveal()
    residence.release_all(walk.data)
    residence.release_all(walk.gradients)
    return hiding


def _key(variables: Sequence[nn.Variable]) -> object:
    return tuple(
        (hash(v), _births.get(hash(v)), v.rank > 0) for v in variables
    )  # twins have no rank


def _connect(
    usual: Callable[..., Any], function: Any, inputs: Any, count: int, given: Any, execute: bool
) -> Any:
    """Add a function to a graph. In auto-forward mode that runs it."""
    for variable in inputs if execute else ():
        _make_readable(variable)
    result = usual(function, inputs, count, given, execute)
    for variable in result if isinstance(result, tuple) else [result]:
        _births[hash(variable)] = next(_clock)
    return result


def _execute(usual: Callable[..., Any], function: Any, inputs: Any, *rest: Any) -> Any:
    """Run a function on NdArrays, among which there may be Variables."""
    for each in inputs:
        if isinstance(each, nn.Variable):
            _make_readable(each)
    return usual(function, inputs, *rest)


def _forward(usual: Callable[..., None], variable: nn.Variable, *rest: Any, **named: Any) -> None:
    if _passes:
        before_plain_forward(walk_of([variable]))
    usual(variable, *rest, **named)


def _forward_all(usual: Callable[..., None], variables: Any, *rest: Any, **named: Any) -> None:
    if _passes:
        before_plain_forward(walk_of(variables))
    usual(variables, *rest, **named)


def _backward(usual: Callable[..., None], variable: nn.Variable, *rest: Any, **named: Any) -> None:
    if _passes:
        before_plain_backward(walk_of([variable]))
    usual(variable, *rest, **named)


def _hiding(variable: nn.Variable) -> CompiledPass | None:
    """The pass that last computed a variable, if its graph does not keep the variable."""
    for compiled in reversed(compiled_passes()):
        operation = compiled.graph.unkept.get(hash(variable))
        if operation is not None and hash(operation.function) in compiled.functions:
            return None if hash(operation.function) in compiled.rerun() else compiled
    return None


def _make_readable(variable: nn.Variable) -> None:
    compiled = _hiding(variable) if hash(variable) in UNKEPT else None
    if compiled is not None and not compiled.has_written(compiled.graph.ask_for(variable)):
        compiled.reveal()


def _read_data(variable: nn.Variable, _: nn.NdArray) -> None:
    if hash(variable) in UNKEPT and not reader().startswith(_NEVER_READ):
        _make_readable(variable)


def _unlink(usual: Callable[..., Any], variable: nn.Variable, *rest: Any, **named: Any) -> Any:
    if hash(variable) in UNKEPT and not reader().startswith(_NEVER_READ):
        _make_readable(variable)
    return usual(variable, *rest, **named)


def _read_gradient(variable: nn.Variable, gradient: nn.NdArray) -> None:
    if hash(variable) in UNKEPT and not reader().startswith(_NEVER_READ):
        compiled = _hiding(variable)
        if compiled is None:
            return
        compiled.graph.ask_for(variable)
        if compiled.has_run_backward and variable.need_grad:
            gradient.fill(np.nan)
            warn_user(
                f"The gradient of the output of {compiled.graph.unkept[hash(variable)]} was not "
                "kept, and holds NaN until the next step. Set `persistent = True` on the variable."
            )


PERMANENT.around(Function, "_cg_call", _connect)
PERMANENT.around(Function, "_imperative_call", _execute)
PERMANENT.around(nn.Variable, "get_unlinked_variable", _unlink)
PERMANENT.around(nn.Variable, "reshape", _unlink)
PERMANENT.around(nn.Variable, "forward", _forward)
PERMANENT.around(nn.Variable, "backward", _backward)
PERMANENT.around(nn, "forward_all", _forward_all)
PERMANENT.after_reading(nn.Variable, "data", _read_data)
PERMANENT.after_reading(nn.Variable, "grad", _read_gradient)
