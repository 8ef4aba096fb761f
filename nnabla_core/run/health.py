"""Notice that training has gone wrong: steps that are not finite, and losses that explode."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nnabla_core.engine.engine import Engine
from nnabla_core.errors import RunError
from nnabla_core.io.progress import warn
from nnabla_core.run.checkpoint import checkpoint_files, checkpoint_path
from nnabla_core.run.results import readable

_SUSPECT = 10  # times a metric's usual size
_EXPLODED = 100
_REMEMBERED = 50  # checkpoints


def is_skipping(
    engine: Engine, max_skipped: int, folder: Path, outputs: Mapping[str, Any], last: bool
) -> bool:
    """Whether any step was skipped the last time that it ran. If that persists, the run ends."""
    failing = {name: h for name, h in engine.health().items() if h.skipped_in_a_row}
    hopeless = [
        f"'{name}' ({h.skipped_in_a_row} times in a row)"
        for name, h in failing.items()
        if h.skipped_in_a_row >= max_skipped or (last and h.skipped == h.runs)
    ]
    if hopeless:
        terms = [name for name, value in outputs.items() if not math.isfinite(float(value))]
        kept = checkpoint_files(folder)
        raise RunError(
            f"Training diverged: the loss or gradient was NaN or infinite in {', '.join(hopeless)}."
            + (f" Not finite: {', '.join(terms)}." if terms else "")
            + (f" The last good checkpoint is {kept[0]}." if kept else "")
            + " Try a lower learning rate or a smaller weight on that term."
        )
    if failing and last:
        warn(f"The last update of {', '.join(failing)} was not finite, and was skipped.")
    return bool(failing)


class ExplosionWatch:
    """For each training metric, the last checkpoint at which it had its usual size.

    The usual size is the median over earlier checkpoints, and at least 1. The core cannot tell
    a loss from another metric, and need not: a false alarm only keeps one more file.
    """

    def __init__(self, folder: Path, state: Mapping[str, Any]) -> None:
        self._folder = folder
        self._sizes: dict[str, list[float]] = dict(state.get("sizes", {}))
        self._healthy: dict[str, int] = dict(state.get("healthy", {}))  # of suspect metrics only
        self._previous_step: int = state.get("step", 0)
        self._reported: set[int] = set()

    @property
    def state(self) -> dict[str, Any]:
        """What a checkpoint must carry, so that a resume goes on watching."""
        return {"sizes": self._sizes, "healthy": self._healthy, "step": self._previous_step}

    def healthy_steps(self) -> set[int]:
        """The steps whose checkpoints must not be pruned."""
        return set(self._healthy.values())

    def observe(self, step: int, values: Mapping[str, float]) -> None:
        """Take the latest value of each metric, as the checkpoint of `step` is written."""
        for name, value in values.items():
            sizes = self._sizes.setdefault(name, [])
            if math.isnan(value) or (math.isinf(value) and not sizes):
                continue
            growth = abs(value) / max(statistics.median(sizes), 1) if sizes else 1
            if growth > _SUSPECT:
                self._healthy.setdefault(name, self._previous_step)
            else:
                self._healthy.pop(name, None)
            if growth > _EXPLODED:
                self._report(name, value, growth, self._healthy[name])
            else:
                self._sizes[name] = [*sizes, float(f"{abs(value):.3g}")][-_REMEMBERED:]
        self._previous_step = step

    def _report(self, name: str, size: float, growth: float, healthy: int) -> None:
        if healthy not in self._reported:
            self._reported.add(healthy)
            warn(
                f"{name} has grown to {readable(size)}, {readable(growth)} times its usual size. "
                f"{checkpoint_path(self._folder, healthy)} is from before that, and will be kept."
            )
