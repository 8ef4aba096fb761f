"""The contract of a sampler: one move from a noise level to the next."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from typing import Callable, ClassVar

import nnabla as nn
import numpy as np

from diffusion.denoiser import Denoiser
from diffusion.processes.process import NoiseLevel, Schedule
from nnabla_core import Engine
from nnabla_core.config import Variant


class Transition:
    """What a sampler's move is given: two noise levels, its coefficients, noise and memory.

    A move is built once, as a graph. These are its inputs, which the loop fills for each step.
    """

    def __init__(
        self,
        start: NoiseLevel,
        end: NoiseLevel,
        coefficients: Mapping[str, nn.Variable],
        shape: tuple[int, ...],
        memory: Callable[[str], nn.Variable],
    ) -> None:
        self.start = start
        self.end = end
        self.coefficients = coefficients
        self.noise_inputs: dict[str, nn.Variable] = {}
        self.remembered: dict[str, nn.Variable] = {}
        self._shape = shape
        self._memory = memory

    def noise(self) -> nn.Variable:
        """Standard normal noise shaped like x: new at each call and step, and set by the seed."""
        noise = nn.Variable(self._shape)
        self.noise_inputs[f"noise{len(self.noise_inputs)}"] = noise
        return noise

    def recall(self, name: str) -> nn.Variable:
        """What the previous move remembered under this name, or zeros in the first move."""
        return self._memory(name)

    def remember(self, name: str, value: nn.Variable) -> None:
        """Keep a value, shaped like x, for the next move to recall."""
        self.remembered[name] = value


class Sampler(Variant):
    """A way to get from noise to data with a denoiser. Only `move` is required."""

    default_steps: ClassVar[int | None] = 20
    """The steps if none are given. None visits every noise level of a discrete-time process."""

    @property
    def kind(self) -> str:
        """What the process must support: "ode" for a sampler that only follows the denoiser, and
        "posterior" for one that also adds noise. "sde" and "score" need more of an Estimate,
        and "jump" a process that knows both ends of a move."""
        return "ode"

    def prepare(self, engine: Engine) -> None:
        """Load any further model, such as a `Teacher`. It is called before a move is built."""

    @abstractmethod
    def move(self, denoiser: Denoiser, x: nn.Variable, transition: Transition) -> nn.Variable:
        """Build the graph that takes x (B, ...) from `transition.start` to `transition.end`."""

    def last_move(self, denoiser: Denoiser, x: nn.Variable, transition: Transition) -> nn.Variable:
        """The move that ends at the data. Override it if `move` cannot end at sigma = 0."""
        return self.move(denoiser, x, transition)

    def coefficients(self, schedule: Schedule) -> Mapping[str, np.ndarray]:
        """Named arrays with a number for each move, which finds it in `transition.coefficients`."""
        return {}

    def expand(self, schedule: Schedule) -> Schedule:
        """The levels to visit, for a sampler that makes several moves at each."""
        return schedule
