"""The contract of a diffusion process: a training loss, noise levels and a denoiser."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import nnabla as nn
import nnabla.functions as F
import numpy as np

from diffusion.networks.bound import BoundNetwork
from diffusion.processes.restoration import Restoration
from nnabla_core import Engine, Scope, UserError, constant
from nnabla_core.config import Variant

PROCESS_SCOPE = "process"
"""The part of the network's scope that holds the process's own variables."""

Spacing = Literal["quadratic", "trailing", "linspace"]


class NoiseLevel(NamedTuple):
    """How noisy a batch is: x = alpha * data + sigma * noise.

    Both are Variables with as many axes as x, and one entry or one for each example. A denoiser
    takes any pair, also one that lies between the levels of its schedule, or is scaled otherwise.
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
    parts: tuple[nn.Variable, ...] = ()
    """With guidance, the estimates that `data` mixes: the model's own, and then the weaker."""


class Process(Variant):
    """A way from data to noise and back. Implement `losses`, `schedule` and `denoise`.

    Whatever builds a graph is called inside `self.scope`, so layers there are the process's own.
    They are trained, averaged and saved with the network.
    """

    default_sampler: ClassVar[str] = "heun"
    supports: ClassVar[tuple[str, ...]] = ("ode", "posterior")
    """The kinds of sampler that apply: see `Sampler.kind`."""
    needs_images: ClassVar[bool] = False
    """Whether `losses` gets the batch's pixels as conditions["images"], also if data are codes."""

    times: int = 1
    """The number of time inputs of the network: 2 for `network(x, t, second)`."""
    time_scale: float = 100.0
    """The network multiplies t by this. Its embedding has frequencies from 1 down to 1/10000."""
    default_jumps: int = 1
    """The steps of the jump sampler, if none are given."""
    export_obstacle: str | None = None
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
        self.scope = Scope(PROCESS_SCOPE)  # a model replaces it with a part of its network's
        self.assigned: list[tuple[nn.Variable, nn.Variable]] = []

    @property
    def has_denoiser(self) -> bool:
        """Whether samplers head for `Estimate.data`, so that clipping or masking it has effect."""
        return "ode" in self.supports or "jump" in self.supports

    def prepare(self, engine: Engine) -> None:
        """Load what only `losses` needs, into `engine.frozen_scope()`. Sampling never calls it."""

    def assign(self, buffer: nn.Variable, value: nn.Variable) -> None:
        """In `losses`: give a `self.scope.buffer` this value after each update."""
        self.assigned.append((buffer, value))

    @abstractmethod
    def losses(
        self, network: BoundNetwork, data: nn.Variable, conditions: Mapping[str, nn.Variable]
    ) -> dict[str, nn.Variable]:
        """Scalars for a batch of data. "loss" is minimised, and the rest are only logged.

        `conditions` also holds "progress", (1,), which rises from 0 to 1 over the run.
        """

    @abstractmethod
    def schedule(self, steps: int) -> Schedule:
        """The noise levels for this many moves of a sampler."""

    @abstractmethod
    def denoise(self, network: BoundNetwork, x: nn.Variable, level: NoiseLevel) -> Estimate:
        """Estimate the data in x, from whatever the network predicts."""

    def jump(
        self, network: BoundNetwork, x: nn.Variable, start: NoiseLevel, end: NoiseLevel
    ) -> Estimate:
        """The estimate with which one `euler_step` takes x all the way from `start` to `end`.

        A few-step model overrides this. By default it is `denoise`, which ignores `end`.
        """
        return self.denoise(network, x, start)

    def predict(self, network: BoundNetwork, x: nn.Variable, t: nn.Variable) -> nn.Variable:
        """What `Diffusion.predict` returns and `export` writes: by default the network's output.

        Any further times are 0.
        """
        return network(x, t, *[0 * t] * (self.times - 1))

    def velocity(self, network: BoundNetwork, x: nn.Variable, t: nn.Variable) -> nn.Variable:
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
    """Make a network's time input (B,) from `value`, which has 1 entry or B, as x has rows."""
    return F.broadcast(F.reshape(value, (value.size,)), x.shape[:1])


def euler_step(
    x: nn.Variable, data: nn.Variable, start: NoiseLevel, end: NoiseLevel
) -> nn.Variable:
    """Move x between two noise levels, keeping the estimate `data` and the noise that it implies.

    This is DDIM's step, and Euler's method both for EDM's ODE and for a straight flow.
    """
    keep = end.sigma / start.sigma
    return keep * x + (end.alpha - keep * start.alpha) * data


def low_discrepancy_times(count: int) -> nn.Variable:
    """frac(u + i √2): each is uniform on [0, 1), and together they cover it evenly."""
    shifted = F.rand(shape=(1,)) + constant(np.arange(count) * math.sqrt(2) % 1)
    return shifted - F.floor(shifted)
