"""Go back to the last whole iteration after an error in the middle of the next."""

from __future__ import annotations

import numpy as np

from nnabla_core.run.task import Task, defines

_MOST_BYTES = 2**20  # of a task's own state. Copying more at each iteration would slow training.


class RestorePoint:
    """The state of a task and its engine before the iteration that is running."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._rolls_back_itself = defines(task, "roll_back")
        self._is_copying = defines(task, "save") and not self._rolls_back_itself
        self._saved: dict[str, np.ndarray] | None = {}

    def mark(self) -> None:
        """Call this before each iteration."""
        self._task.engine.mark()
        if self._is_copying:
            saved = {name: np.asarray(value) for name, value in self._task.save().items()}
            self._is_copying = sum(array.nbytes for array in saved.values()) <= _MOST_BYTES
            self._saved = {n: a.copy() for n, a in saved.items()} if self._is_copying else None

    def roll_back(self) -> dict[str, np.ndarray] | None:
        """Return the engine to the mark, and give the task's own state then. None if it cannot."""
        if self._rolls_back_itself:
            return self._task.save() if self._task.roll_back() else None
        if self._saved is None or not self._task.engine.roll_back():
            return None
        return self._saved
