"""A user's function that is called after each iteration."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Callable

from nnabla_core import UserError
from rl_agents.model import Policy


class Progress:
    """What a hook is given after each iteration, to look at the training, log, or stop it."""

    def __init__(self, step: int, metrics: Mapping[str, Any], policy: Policy) -> None:
        self.step = step
        """Iterations done."""
        self.policy = policy
        """The policy as it is now."""
        self._metrics = dict(metrics)
        self._wants_stop = False

    @property
    def metrics(self) -> dict[str, float]:
        """This iteration's losses and the rolling means. Asking waits for the update to end."""
        return {name: float(value) for name, value in self._metrics.items()}

    def log(self, name: str, value: float) -> None:
        """Add a metric. Each line of the records holds its latest value."""
        if name in ("step", "seconds"):
            raise UserError(f"The records have a '{name}' of their own. Log another name.")
        self._metrics[name] = float(value)

    def stop(self) -> None:
        """End the run after this iteration, with an evaluation and a checkpoint."""
        self._wants_stop = True


Hook = Callable[[Progress], Any]


class HookCaller:
    """Calls a hook. Its error is kept until the next iteration, so that this one can be saved."""

    def __init__(self, hook: Hook | None) -> None:
        self.wants_stop = False
        self._hook = hook
        self._error: Exception | None = None

    def call(self, step: int, metrics: Mapping[str, Any], policy: Policy) -> Mapping[str, Any]:
        """The metrics, with those that the hook logs."""
        if self._hook is None:
            return metrics
        progress = Progress(step, metrics, policy)
        try:
            self._hook(progress)
        except Exception as error:  # noqa: BLE001  (`raise_any_error` raises it)
            self._error = error
        self.wants_stop = progress._wants_stop
        return progress._metrics

    def raise_any_error(self) -> None:
        """Raise what the hook raised, if anything."""
        if self._error is not None:
            raise self._error
