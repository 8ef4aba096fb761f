"""An engine's state: named arrays in a backend, kept equal to the user's nnabla variables."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Callable

import nnabla as nn
import numpy as np

from nnabla_core.engine.backend import Backend, Runner
from nnabla_core.engine.program import Program, Shape
from nnabla_core.engine.variables import Copy, write_array
from nnabla_core.errors import GraphError

# The journal's limits.
_LEAST_SECONDS = 10.0  # between copies
_SHARE_OF_TIME = 0.005  # at most this goes into copying
_MOST_BYTES = 2**28  # of inputs that are kept


class State:
    """Every read and change of a backend's state goes through here."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.lock = threading.RLock()
        self.names: dict[nn.Variable, str] = {}
        self.shapes: dict[str, Shape] = {}
        """The shape of each piece of state that belongs in a checkpoint."""
        self.unscoped: list[str] = []
        """State whose variable is in no scope, or in a frozen one."""
        self.follows_variables = True
        self._watched: dict[str, Copy] = {}
        """The contents of each followed variable, as the backend last saw them."""
        self._journal = _Journal()

    def adopt(self, name: str, variable: nn.Variable) -> None:
        """Take a scope's variable as state."""
        self.shapes[name] = variable.shape
        self._adopt(name, variable, watch=self.follows_variables)

    def adopt_unscoped(self, variable: nn.Variable) -> None:
        """Take as state a variable that is in no scope, but changes."""
        if variable not in self.names:
            name = f"unscoped:{len(self.unscoped)}"
            self.unscoped.append(name)
            self._adopt(name, variable, watch=True)

    def adopt_frozen(self, name: str, variable: nn.Variable) -> None:
        """Take as state a variable that never changes, and that no checkpoint holds."""
        if variable not in self.names:
            self.unscoped.append(name)
            self._adopt(name, variable, watch=False)

    def create(self, name: str, first: np.ndarray) -> None:
        """Add state that has no variable, unless it exists."""
        if name not in self.shapes:
            self.shapes[name] = first.shape
            self.write(name, first)
        elif self.shapes[name] != first.shape:
            raise GraphError(
                f"'{name}' changed: build all of a solver's networks and set their need_grad, "
                "then compile."
            )

    def stop_following_variables(self) -> None:
        """From now on, leave the scopes' variables as they are, and ignore changes to them."""
        self._take_users_changes(list(self._watched))
        self._watched = {name: w for name, w in self._watched.items() if name in self.unscoped}
        self.follows_variables = False

    def refresh(self, variables: Iterable[nn.Variable]) -> None:
        """Make sure that these variables hold the state, even if they are not followed."""
        if self.backend.copies_variables and not self.follows_variables:
            for variable in variables:
                if variable in self.names:
                    write_array(variable.data, self.read(self.names[variable]))

    def read(self, name: str) -> np.ndarray:
        """A copy of one piece of state."""
        with self.lock:
            self._take_users_changes([name])
            return self.backend.read(name)

    def write(self, name: str, value: np.ndarray) -> None:
        """Set one piece of state."""
        with self.lock:
            self._write(name, value)
            if name in self._watched:
                self._watched[name].write(value)

    def connected(self, runner: Runner, programs: Sequence[Program]) -> Runner:
        """Wrap a runner, so that it reads the user's variables and writes its results to them."""
        written = {name for program in programs for name in program.written()}
        used = {name for program in programs for name in program.state}
        watched = sorted(used & self._watched.keys())
        shown = sorted(written & self._watched.keys())

        def run(first: int, inputs: Mapping[str, np.ndarray], rates: np.ndarray) -> Any:
            self._take_users_changes(watched)
            if written:
                size = sum([array.nbytes for array in inputs.values()])
                self._journal.note(partial(runner, first, inputs, rates), size)
            outputs = runner(first, inputs, rates)
            self._show(shown)
            return outputs

        return run

    def mark(self, may_repeat_steps: bool) -> None:
        """Make this the moment that `roll_back` returns to."""
        self._take_users_changes(self._watched)
        # Where the variables themselves are the state, a user's change to one leaves no record.
        misses_changes = self.follows_variables and not self.backend.copies_variables
        if may_repeat_steps and (misses_changes or self._journal.wants_copy()):
            self.backend.wait()
            names = [*self.shapes, *self.unscoped]
            self._journal.start_again(partial(self.backend.snapshot, names))
        self._journal.mark(assume_changes=misses_changes)

    def roll_back(self) -> bool:
        """Return to the mark, and say whether that was possible."""
        if not self._journal.roll_back():
            return False
        self._show(self._watched)
        return True

    def _adopt(self, name: str, variable: nn.Variable, watch: bool) -> None:
        self.names[variable] = name
        self.backend.adopt(name, variable)
        self._journal.ask_for_copy()
        if watch and self.backend.copies_variables:
            self._watched[name] = Copy(variable)

    def _write(self, name: str, value: np.ndarray) -> None:
        change = partial(self.backend.write, name, value.copy())
        self._journal.note(change, value.nbytes)
        change()

    def _take_users_changes(self, names: Iterable[str]) -> None:
        for name in names:
            copy = self._watched.get(name)
            if copy is not None and copy.is_stale():
                copy.refresh()
                self._write(name, copy.contents)

    def _show(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self._watched:
                self._watched[name].write(self.backend.read(name))


class _Journal:
    """A copy of the state and the changes since, for returning to an earlier moment.

    Steps overwrite their state in place, and a copy at every iteration would slow training. But
    steps are deterministic. So the state is copied rarely, and the later changes are made again.
    """

    def __init__(self) -> None:
        self._restore: Callable[[], None] | None = None
        self._changes: list[Callable[[], Any]] = []
        self._bytes = 0
        self._marked: int | None = None
        """How many of the changes came before the mark."""
        self._changed_since_mark = False
        self._copy_is_due = 0.0

    def note(self, change: Callable[[], Any], size: int) -> None:
        """Remember a change that is about to be made. It holds on to `size` bytes."""
        self._changed_since_mark = True
        if self._restore is None:
            return
        self._bytes += size
        if self._bytes <= _MOST_BYTES:  # beyond that, the next mark takes a new copy
            self._changes.append(change)

    def ask_for_copy(self) -> None:
        """There is new state, which the present copy lacks."""
        self._copy_is_due = 0.0

    def wants_copy(self) -> bool:
        """Whether it is time for a new copy of the state."""
        return self._bytes > _MOST_BYTES or time.monotonic() >= self._copy_is_due

    def start_again(self, snapshot: Callable[[], Callable[[], None]]) -> None:
        """Forget the changes so far, and take a new copy."""
        self._restore = None  # so that two copies are never in memory together
        self._marked = None
        self._changes = []
        self._bytes = 0
        began = time.monotonic()
        self._restore = snapshot()
        seconds = time.monotonic() - began
        self._copy_is_due = began + max(_LEAST_SECONDS, seconds / _SHARE_OF_TIME)

    def mark(self, assume_changes: bool) -> None:
        """Make this the moment that `roll_back` returns to."""
        self._marked = len(self._changes)
        self._changed_since_mark = assume_changes

    def roll_back(self) -> bool:
        """Return to the mark, and say whether that was possible."""
        if self._marked is None:
            return False
        if not self._changed_since_mark:
            return True
        if self._restore is None:
            return False
        del self._changes[self._marked :]
        self._restore()
        for change in self._changes:
            change()
        self._changed_since_mark = False
        return True
