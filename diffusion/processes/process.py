"""The contract of a diffusion process: a training loss, noise levels and a denoiser."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Callable, ClassVar, Literal, NamedTuple

import nnabla as nn
import nnabla.functions as F
import numpy as np

from diffusion.processes.restoration import Restoration
from nnabla_core import UserError, constant
from nnabla_core.config import Variant

NetworkFunction = Callable[[nn.Variable, nn.Variable], nn.Variable]
"""The network as a function of x (B, ...) and t (B,), with the batch's conditions bound."""

Spacing = Literal["quadratic", "trailing", "linspace"]


class NoiseLevel(NamedTuple):
    """How noisy a batch is: x = alpha * data + sigma * noise.

    Both are Variables with one entry and as many axes as x. A denoiser takes any pair, also one
    that lies between the levels of its schedule, or is scaled otherwise.
    """

    alpha: nn.Variable
    sigma: nn.Variable


@dataclass(frozen=True)
class Schedule:
    """The noise levels that sampling visits, always from noise to data. Each array is (moves + 1,).

    `times` only labels the levels in a Trace, in the units that the process's paper uses.
    """

    times: np.ndarray
    alpha: np.ndarray
    sigma: np.ndarray

    def __len__(self) -> int:
        return len(self.times) - 1


class Estimate(NamedTuple):
    """What one evaluation of the network says about a noisy batch. Only `data` is required."""

    data: nn.Variable
    """The denoised batch, x0."""
    variance: nn.Variable | float = 0.0
    """For the ancestral sampler: 0 is the posterior's variance, and 1 the forward step's."""
    score: nn.Variable | None = None
    """For the langevin sampler: the gradient of the log-density."""
    diffusion: nn.Variable | None = None
    """For the sde sampler: the strength of the noise in the dynamics."""
    unclipped: nn.Variable | None = None
    """`data` before it was clipped to [-1, 1]. The Denoiser fills it in."""


class Process(Variant):
    """A way from data to noise and back. Implement `losses`, `schedule` and `denoise`."""

    default_sampler: ClassVar[str] = "heun"
    supports: ClassVar[tuple[str, ...]] = ("ode", "posterior")
    """The kinds of sampler that apply: see `Sampler.kind`."""
    time_scale: ClassVar[float] = 100.0
    """The network multiplies t by this. Its embedding has frequencies from 1 down to 1/10000."""
    export_obstacle: ClassVar[str | None] = None
    """Why the graph of `predict` cannot be written to a file, if it cannot."""

    clips_images: bool = False
    """Whether denoised images are clipped to [-1, 1] by default."""
    time_range: tuple[float, float] = (0.0, 1.0)
    """The times that `predict` takes."""
    max_steps: int | None = None
    """How many noise levels there are, if time is discrete."""
    restoration: Restoration | None = None
    """How images are degraded, if the process starts from those and not from noise alone."""
    has_likelihood: bool = False
    """Whether `velocity` is implemented, and carries standard normal noise to the data."""

    def __init__(self, config: Any, shape: tuple[int, ...]) -> None:
        """`shape` is that of one example: (C, H, W) or (D,)."""
        super().__init__(config)
        self.shape = shape
        self.output_channels = shape[0]

    @abstractmethod
    def losses(
        self, network: NetworkFunction, data: nn.Variable, conditions: Mapping[str, nn.Variable]
    ) -> dict[str, nn.Variable]:
        """Scalars for a batch of data. "loss" is minimised, and the rest are only logged."""

    @abstractmethod
    def schedule(self, steps: int) -> Schedule:
        """The noise levels for this many moves of a sampler."""

    @abstractmethod
    def denoise(self, network: NetworkFunction, x: nn.Variable, level: NoiseLevel) -> Estimate:
        """Estimate the data in x, from whatever the network predicts."""

    def predict(self, network: NetworkFunction, x: nn.Variable, t: nn.Variable) -> nn.Variable:
        """What `Diffusion.predict` returns and `export` writes: by default the network's output."""
        return network(x, t)

    def velocity(self, network: NetworkFunction, x: nn.Variable, t: nn.Variable) -> nn.Variable:
        """dx/dt of the ODE that samples follow. Only needed with `has_likelihood`."""
        raise NotImplementedError

    def unused_keys(self) -> dict[str, str]:
        """The config's keys that have no effect in this setup, each with the reason."""
        return {}

    def spaced_schedule(self, steps: int, spacing: Spacing) -> Schedule:
        """The schedule for the `spacing` key, if the process has a choice of them."""
        raise UserError("spacing does not apply to this model's process. Leave it out.")

    def schedule_at(self, times: Sequence[int]) -> Schedule:
        """The schedule for the `times` key, if time is discrete."""
        raise UserError("times does not apply to this model's process. Leave it out.")


def for_each(value: nn.Variable, x: nn.Variable) -> nn.Variable:
    """Repeat a Variable that has one entry for each example of x: (B,), as a network takes t."""
    return F.broadcast(F.reshape(value, (1,)), x.shape[:1])


def low_discrepancy_times(count: int) -> nn.Variable:
    """frac(u + i √2): each is uniform on [0, 1), and together they cover it evenly."""
    shifted = F.rand(shape=(1,)) + constant(np.arange(count) * math.sqrt(2) % 1)
    return shifted - F.floor(shifted)
