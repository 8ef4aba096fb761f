"""What the `auto` presets for pictures share: a budget, the pictures' shape, and the record."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, Generic, TypeVar

from nnabla_core.config.experiment import Experiment
from nnabla_core.data.config import DataConfig
from nnabla_core.data.survey import survey
from nnabla_core.engine.selection import will_use_a_gpu
from nnabla_core.io.progress import say

_E = TypeVar("_E", bound=Experiment)

_T = TypeVar("_T")

_USUAL_MINUTES = 10.0
_GPU_SPEED = 50  # times that of 2 CPU cores; a guess, since no GPU has been timed
_SIDES = {16: 0, 32: 0, 48: 60, 64: 180, 128: 3000}  # the least work for each
_EVEN_CLASSES = 0.25  # the smallest class over the largest
_SIDE_STEP = 8  # the networks halve a picture three times at least


class Choices(Generic[_E]):
    """The settings that a trainer chooses for a new run. Each yields to a key that was given."""

    def __init__(self, config: _E, data: DataConfig) -> None:
        self.config = config
        self.pictures = survey(data)
        self._data = data
        self._chosen: dict[str, Any] = {}
        self._lines: list[str] = []

        minutes = config.run.minutes or _USUAL_MINUTES
        on_gpu = will_use_a_gpu(config.run.device)
        self.work = minutes * _GPU_SPEED if on_gpu else minutes
        """The budget, in minutes of 2 CPU cores."""
        self.budget = f"{minutes:g} min on a {'GPU' if on_gpu else 'CPU'}"

    def choose(self, values: Mapping[str, Any], reason: str) -> None:
        """Set those of these dotted keys that were neither given nor chosen before."""
        free = {
            key: value
            for key, value in values.items()
            if not self.config.was_given(key) and key not in self._chosen
        }
        if free:
            self._chosen.update(free)
            keys = " ".join(f"{key}={_spelled(value)}" for key, value in free.items())
            self._lines.append(f"  {keys}: {reason}")

    def choose_size(self) -> tuple[int, int]:
        """Set data.size to what the budget allows, in the pictures' proportions. Gives (H, W)."""
        if self.config.was_given("data.size"):
            return self._data.height, self._data.width
        pictures = self.pictures
        stored_side = math.sqrt(pictures.height * pictures.width)
        affordable = [side for side, work in _SIDES.items() if work <= self.work]
        side = max((side for side in affordable if side <= 1.25 * stored_side), default=16)

        step = max(side // 4, _SIDE_STEP) if side & (side - 1) == 0 else 2 * _SIDE_STEP
        stretch = math.sqrt(min(max(pictures.width / pictures.height, 0.5), 2))
        height = step * round(side / stretch / step)
        width = step * round(side * stretch / step)
        reason = f"the pictures are about {pictures.height}x{pictures.width}, with {self.budget}"
        self.choose({"data.size": height if height == width else [height, width]}, reason)
        return height, width

    def choose_conditioning(self) -> None:
        """Set model.conditional. Samples take classes evenly, which suits only even classes."""
        sizes = self.pictures.class_sizes
        if len(sizes) > 1:
            is_even = min(sizes) >= _EVEN_CLASSES * max(sizes)
            reason = f"{len(sizes)} classes, of {min(sizes):,} to {max(sizes):,} pictures"
            self.choose({"model.conditional": is_even}, reason)

    @staticmethod
    def row(table: Mapping[int, _T], amount: float) -> _T:
        """The entry under the largest key that is at most `amount`."""
        return table[max(least for least in table if least <= amount)]

    def so_far(self) -> _E:
        """The config with what has been chosen up to now."""
        return self.config.changed(self._chosen)

    def applied(self) -> _E:
        """Say what was chosen and why, and give the config with it."""
        if self._lines:
            say("\n".join(["Chosen for this run (give a key to overrule it):", *self._lines]))
        return self.so_far()


def _spelled(value: Any) -> str:
    """As on a command line."""
    return str(value).replace(" ", "").replace("'", "").lower()
