"""The mechanism behind the `auto` presets: a budget, and the settings chosen to suit it."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from typing import Any, Callable, Generic, NamedTuple, TypeVar

import numpy as np

from nnabla_core.config import Experiment
from nnabla_core.data.config import DataConfig
from nnabla_core.data.survey import Survey, survey
from nnabla_core.engine.selection import will_use_a_gpu
from nnabla_core.io.hub import ModelUnavailable, model_file
from nnabla_core.io.progress import say, warn
from nnabla_core.io.stopwatch import now
from nnabla_core.run.folder import begun_run
from nnabla_core.run.processes import cluster_of

_E = TypeVar("_E", bound=Experiment)
_T = TypeVar("_T")

_USUAL_MINUTES = 10.0  # the budget of a run whose length is given in steps
_GPU_SPEED = 50  # times the reference's, which is 2 cores of a Zen 5; an estimate
_REFERENCE_FLOPS = 80e9  # of one of those cores, in `cpu_speed`
_MOST_USEFUL_CORES = 32
_NNABLA_SPEED = 1 / 8  # of XLA's, on a CPU
_SIDES = {16: 0, 32: 0, 48: 60, 64: 180, 128: 3000}  # a side in pixels: the work it needs
_EVEN_CLASSES = 0.25  # the smallest class over the largest
_SIDE_STEP = 8  # the networks halve a picture three times at least


def with_choices(config: _E, choose: Callable[[Choices[_E]], None]) -> _E:
    """The config with the settings that `choose` picks, which are printed with their reasons.

    A run that has begun keeps the choices that it was started with.
    """
    if begun_run(config) is not None:
        return config
    choices = Choices(config)
    choose(choices)
    return choices.applied()


class PictureBudget(NamedTuple):
    """A data set's pictures, the size chosen for them, and the work that the budget allows."""

    survey: Survey
    height: int
    width: int
    work: float
    """`Choices.work`, scaled to what it would be for pictures of 32 x 32."""


class Choices(Generic[_E]):
    """The settings that a trainer chooses for a new run. A key that the user gave is left alone."""

    def __init__(self, config: _E) -> None:
        self.config = config
        self._chosen: dict[str, Any] = {}
        self._lines: list[str] = []

        minutes = config.run.minutes or _USUAL_MINUTES
        on_gpu = will_use_a_gpu(config.run.device)
        speed = _GPU_SPEED if on_gpu else _speed_of_the_run(config)
        self.work = minutes * speed
        """The budget, in minutes of the reference CPU. Every choice of a size follows from it."""
        self.budget = f"{minutes:g} min on a {'GPU' if on_gpu else f'CPU of speed {speed:g}'}"
        """The budget in words, for a reason."""

    def choose(self, values: Mapping[str, Any], reason: str) -> None:
        """Set these dotted keys, except any that the user gave or an earlier choice has set."""
        free = {
            key: value
            for key, value in values.items()
            if not self.config.was_given(key) and key not in self._chosen
        }
        if free:
            self._chosen.update(free)
            keys = " ".join(f"{key}={_spelled(value)}" for key, value in free.items())
            self._lines.append(f"  {keys}: {reason}")

    def keep_unless_absent(self, weight_key: str, network: str) -> bool:
        """Whether to keep a loss. If the Hub does not give its network, its weight becomes 0.

        A weight that the user gave is kept, and the run then stops with the Hub's answer.
        """
        if self.config.was_given(weight_key):
            return True
        is_there = self.can_fetch(lambda: model_file(network, "model.safetensors"))
        if not is_there:
            self.choose({weight_key: 0}, f"{network} could not be fetched")
        return is_there

    @staticmethod
    def can_fetch(fetch: Callable[[], object]) -> bool:
        """Whether `fetch` gets its model. If not, a warning says that the run does without."""
        try:
            fetch()
        except ModelUnavailable as error:
            warn(f"{error} This run does without it, so its pictures will be less sharp.")
            return False
        return True

    def choose_for_pictures(self, data: DataConfig) -> PictureBudget:
        """Look at the pictures, and choose data.size and model.conditional."""
        pictures = survey(data)
        height, width = self._choose_size(data, pictures)
        self._choose_conditioning(pictures)
        return PictureBudget(pictures, height, width, self.work * 32 * 32 / (height * width))

    @staticmethod
    def row(table: Mapping[int, _T], amount: float) -> _T:
        """The entry under the largest key that is at most `amount`."""
        return table[max(least for least in table if least <= amount)]

    def so_far(self) -> _E:
        """The config with what has been chosen up to now."""
        return self.config.changed(self._chosen)

    def applied(self) -> _E:
        """Print what was chosen and why, and return the config with those settings."""
        if self._lines:
            say("\n".join(["Chosen for this run (give a key to overrule it):", *self._lines]))
        return self.so_far()

    def _choose_size(self, data: DataConfig, pictures: Survey) -> tuple[int, int]:
        """Set data.size to what the budget allows, in the pictures' proportions. Gives (H, W)."""
        if self.config.was_given("data.size"):
            return data.height, data.width
        stored_side = math.sqrt(pictures.height * pictures.width)
        affordable = [side for side, work in _SIDES.items() if work <= self.work]
        side = max((side for side in affordable if side <= 1.25 * stored_side), default=16)

        is_power_of_2 = side & (side - 1) == 0
        step = max(side // 4, _SIDE_STEP) if is_power_of_2 else 2 * _SIDE_STEP
        stretch = math.sqrt(min(max(pictures.width / pictures.height, 0.5), 2))
        height = step * round(side / stretch / step)
        width = step * round(side * stretch / step)
        reason = f"the pictures are about {pictures.height}x{pictures.width}, with {self.budget}"
        self.choose({"data.size": height if height == width else [height, width]}, reason)
        return height, width

    def _choose_conditioning(self, pictures: Survey) -> None:
        """Set model.conditional. Samples take classes evenly, which suits only even classes."""
        sizes = pictures.class_sizes
        if len(sizes) > 1:
            is_even = min(sizes) >= _EVEN_CLASSES * max(sizes)
            reason = f"{len(sizes)} classes, of {min(sizes):,} to {max(sizes):,} pictures"
            self.choose({"model.conditional": is_even}, reason)


def cpu_speed() -> float:
    """This machine's speed over the reference's, as a power of 2, so that chance seldom moves it.

    It takes the best of many timings that are too short for threads, or for other work to disturb.
    Small networks gain little from many cores, so those count by their square root.
    """
    matrices = np.ones((16, 64, 64), np.float32)
    repeats = 5
    times = []
    for _ in range(60):
        began = now()
        for _ in range(repeats):
            np.matmul(matrices, matrices)
        times.append(now() - began)
    flops = repeats * 2 * matrices.size * matrices.shape[2] / min(times)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    share = min(cores or 1, _MOST_USEFUL_CORES) / 2
    return float(2 ** round(math.log2(flops / _REFERENCE_FLOPS * min(share, math.sqrt(share)))))


def _speed_of_the_run(config: Experiment) -> float:
    """The CPU's speed. Several processes do not measure it, since all must choose alike."""
    speed = cpu_speed() if cluster_of(config).processes == 1 else 1.0
    return speed * _NNABLA_SPEED if config.run.engine == "nnabla" else speed


def _spelled(value: Any) -> str:
    """A value as it is written on a command line."""
    return str(value).replace(" ", "").replace("'", "").lower()
