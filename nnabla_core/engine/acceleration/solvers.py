"""Run the methods of a script's solvers on the device, whenever their gradients are there."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Callable

from nnabla.solver import Solver

from nnabla_core.engine.acceleration import residence
from nnabla_core.engine.acceleration.hooks import Hooks
from nnabla_core.engine.acceleration.residence import Cell, cell_of
from nnabla_core.engine.variables import data_of, grad_of
from nnabla_core.engine.xla import script_solvers
from nnabla_core.engine.xla.script_solvers import RULES, Tick

_ON_GRADIENTS = (
    "update",
    "weight_decay",
    "clip_grad_by_norm",
    "scale_grad",
    "check_inf_grad",
    "check_nan_grad",
    "check_inf_or_nan_grad",
)
_ON_MEMBERS = ("set_parameters", "remove_parameters", "clear_parameters", "set_states")

_get_states = Solver.get_states
_set_states = Solver.set_states
_nnabla_weight_decay = Solver.weight_decay


@dataclass
class _Member:
    """One parameter of a solver."""

    name: str
    parameter: Cell
    gradient: Cell
    slots: list[Cell]
    count: int

    def cells(self) -> tuple[Cell, ...]:
        """All its arrays."""
        return self.parameter, self.gradient, *self.slots


class DeviceSolver:
    """Stands in for one of nnabla's solvers. Its public methods are that solver's."""

    def __init__(self, solver: Solver) -> None:
        self.solver = solver
        self._members: list[_Member] | None = None
        self._decay: float | None = None
        """The decoupled weight decay that the script has set for the next update."""
        self._counts_are_newer = False

    def call(self, usual: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """Run a method that works on gradients, where they are."""
        name = usual.__name__
        numbers = [*arguments, *keywords.values()]
        if name == "weight_decay" and self.solver.weight_decay_is_fused():
            usual(self.solver, *arguments, **keywords)  # which only notes the rate
            self._decay = next((number for number in numbers if _is_number(number)), None)
            return None
        takes = int(name in ("weight_decay", "clip_grad_by_norm", "scale_grad"))
        is_plain = len(numbers) == takes and all(map(_is_number, numbers))  # it has no hooks
        if is_plain and name in ("weight_decay", "clip_grad_by_norm") and numbers[0] == 0:
            return None
        members = self._members_on_device() if is_plain else []
        if members:
            return getattr(self, name)(members, *numbers)
        self._leave_the_device(name)
        if name == "update":
            self._decay = None
        return usual(self.solver, *arguments, **keywords)

    def update(self, members: Sequence[_Member]) -> None:
        """Move the parameters."""
        settings = self.solver.info
        rate = self.solver.learning_rate()
        usual_decay = settings.get("wd", 0.0)
        decay = usual_decay if self._decay is None else self._decay
        results = script_solvers.updated(
            self.solver.name,
            settings,
            _fetch([member.parameter for member in members]),
            _gradients(members),
            [_fetch(member.slots) for member in members],
            [Tick(rate, decay, member.count + 1) for member in members],
        )
        if self.solver.name == "Lars" and decay:  # it leaves its decay in the gradients
            self.weight_decay(members, decay)
        for member, values in zip(members, results):
            _store([member.parameter, *member.slots], values)
            member.count += 1
        self._counts_are_newer = True
        if self._decay is not None:
            self._decay = None
            _nnabla_weight_decay(self.solver, usual_decay)

    def weight_decay(self, members: Sequence[_Member], rate: float) -> None:
        """Add a share of each parameter to its gradient."""
        parameters = _fetch([member.parameter for member in members])
        _set_gradients(members, script_solvers.added(_gradients(members), parameters, rate))

    def clip_grad_by_norm(self, members: Sequence[_Member], norm: float) -> None:
        """Limit the norm of each gradient."""
        _set_gradients(members, script_solvers.clipped(_gradients(members), norm))

    def scale_grad(self, members: Sequence[_Member], scale: float) -> None:
        """Multiply the gradients."""
        _set_gradients(members, script_solvers.scaled(_gradients(members), scale))

    def check_inf_grad(self, members: Sequence[_Member]) -> bool:
        """Whether a gradient has an infinite number."""
        return script_solvers.has_inf_and_nan(_gradients(members))[0]

    def check_nan_grad(self, members: Sequence[_Member]) -> bool:
        """Whether a gradient has a NaN."""
        return script_solvers.has_inf_and_nan(_gradients(members))[1]

    def check_inf_or_nan_grad(self, members: Sequence[_Member]) -> bool:
        """Whether a gradient has either."""
        return any(script_solvers.has_inf_and_nan(_gradients(members)))

    def forget_gradients(self) -> None:
        """Drop the device's gradients, for `zero_grad`."""
        for member in [] if residence.is_empty() else self._all_members():
            member.gradient.forget()

    def write_counts(self) -> None:
        """Tell nnabla's solver how often each parameter has been updated."""
        if self._counts_are_newer:
            self._counts_are_newer = False
            states = _get_states(self.solver)
            for member in self._members or ():
                states[member.name].t = member.count
            _set_states(self.solver, states)

    def forget_members(self) -> None:
        """Look the parameters and the state up again, since they are about to change."""
        self.write_counts()
        self._members = None

    def _members_on_device(self) -> list[_Member]:
        """The parameters that have a gradient, if the device should work on them."""
        if residence.is_empty():
            return []
        members = self._all_members()
        if all(m.gradient.value is None and m.parameter.value is None for m in members):
            return []
        cells = [cell for each in members for cell in each.cells()]
        if len(set(cells)) < len(cells):
            return []
        if not all(cell.may_stay() for m in members for cell in (m.parameter, *m.slots)):
            return []
        return [m for m in members if m.gradient.value is not None or not m.gradient.array.zeroing]

    def _leave_the_device(self, method: str) -> None:
        for member in [] if residence.is_empty() else self._all_members():
            for cell in (
                member.cells() if method in ("update", "weight_decay") else [member.gradient]
            ):
                residence.release(cell.key)
        if method == "update":
            self.write_counts()
            for member in self._members or []:
                member.count += not member.gradient.array.zeroing

    def _all_members(self) -> list[_Member]:
        if any(cell.was_swapped for member in self._members or () for cell in member.cells()):
            self.forget_members()
        if self._members is None:
            states = _get_states(self.solver)
            slots = RULES[self.solver.name].slots
            self._members = [
                _Member(
                    name,
                    cell_of(data_of(variable)),
                    cell_of(grad_of(variable)),
                    [
                        cell_of(data_of(states[name].pstate[slot]))
                        for slot in slots
                        if slot in states[name].pstate
                    ],
                    states[name].t if name in states else 0,
                )
                for name, variable in self.solver.get_parameters().items()
            ]
        return self._members


class DeviceSolvers:
    """The stand-ins for all of a script's solvers."""

    def __init__(self, hooks: Hooks) -> None:
        self._solvers: dict[int, DeviceSolver] = {}
        for name in _ON_GRADIENTS:
            hooks.around(Solver, name, self._work)
        for name in _ON_MEMBERS:
            hooks.around(Solver, name, _after(self._of, DeviceSolver.forget_members))
        hooks.around(Solver, "zero_grad", _after(self._of, DeviceSolver.forget_gradients))
        hooks.around(Solver, "get_states", _after(self._of, DeviceSolver.write_counts))

    def close(self) -> None:
        """Leave each of nnabla's solvers able to go on alone."""
        while self._solvers:
            self._solvers.popitem()[1].write_counts()

    def _work(self, usual: Callable[..., Any], solver: Solver, *rest: Any, **named: Any) -> Any:
        return self._of(solver).call(usual, *rest, **named)

    def _of(self, solver: Solver) -> DeviceSolver:
        if id(solver) not in self._solvers:
            # A Solver takes no weak reference. Two are the stand-in's own, and this argument.
            kept = {k: s for k, s in self._solvers.items() if sys.getrefcount(s.solver) > 2}
            self._solvers = {**kept, id(solver): DeviceSolver(solver)}
        return self._solvers[id(solver)]


def _after(
    find: Callable[[Solver], DeviceSolver], prepare: Callable[[DeviceSolver], None]
) -> Callable[..., Any]:
    def wrapper(usual: Callable[..., Any], solver: Solver, *rest: Any, **named: Any) -> Any:
        prepare(find(solver))
        return usual(solver, *rest, **named)

    return wrapper


def _is_number(value: Any) -> bool:
    return hasattr(value, "__float__")


def _fetch(cells: Sequence[Cell]) -> list[Any]:
    return [cell.fetch() for cell in cells]


def _store(cells: Sequence[Cell], values: Sequence[Any]) -> None:
    for cell, value in zip(cells, values):
        cell.store(value)


def _gradients(members: Sequence[_Member]) -> list[Any]:
    """A script may hold them, as for an `all_reduce`. They are then copied."""
    return _fetch([member.gradient for member in members])


def _set_gradients(members: Sequence[_Member], values: Sequence[Any]) -> None:
    _store([member.gradient for member in members], values)
