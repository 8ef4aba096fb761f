"""Diffusion in discrete time (Ho et al. 2020; Nichol and Dhariwal 2021)."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, Optional

import nnabla as nn
import nnabla.functions as F
import numpy as np
from pydantic import Field, model_validator

from diffusion.networks.bound import BoundNetwork
from diffusion.processes.process import (
    Estimate,
    NoiseLevel,
    Process,
    Schedule,
    Spacing,
    for_each,
    low_discrepancy_times,
)
from nnabla_core import UserError, aligned, constant, detach
from nnabla_core.config import NonNegative, Tunable, VariantConfig

Beta = Annotated[float, Field(gt=0, le=1)]

_LARGEST_BETA = 0.999
_TIME_FRACTIONS = 256
_NO_SIGNAL = 1e-12  # the share of the signal that a beta of 1 leaves, since 0 has no logarithm
_FEW_STEPS = 3
_LEAST_ALPHA_FOR_FEW_STEPS = 0.05
_LEAST_ALPHA_UNCLIPPED = 0.006


class Ddpm(Process):
    """Diffusion in discrete time. The network's t = 0 is next to the data, and T - 1 is noise."""

    class Config(VariantConfig):
        """The noise schedule, and what the network predicts."""

        timesteps: Annotated[int, Field(ge=2, le=100_000)] = 1000
        """The number of noise levels, T."""
        schedule: Literal["cosine", "linear", "scaled_linear", "listed"] = "cosine"
        """How the noise grows. scaled_linear is linear in the root of beta."""
        betas: Optional[tuple[Beta, ...]] = None
        """The first and last beta of a linear schedule, by default 0.1 / T and 20 / T. For a
        listed schedule, all T."""
        zero_terminal_snr: bool = False
        """Rescale the schedule so that its last time is pure noise (Lin et al. 2024)."""
        prediction: Literal["epsilon", "x0", "v"] = "v"
        """What the network outputs."""
        variance: Literal["small", "large", "learned"] = "small"
        """The ancestral sampler's variance is the posterior's, beta, or learned in between."""
        vlb_weight: Tunable[NonNegative] = 0.001
        """Weight of the variational bound, which trains a learned variance."""
        spacing: Tunable[Spacing] = "quadratic"
        """Which times sampling visits by default. quadratic is denser near the data."""
        clip: Tunable[bool] = True
        """Whether sampling clips the predicted images to [-1, 1] by default."""

        @model_validator(mode="after")
        def _check_betas(self) -> Ddpm.Config:
            if self.schedule == "listed":
                if len(self.betas or ()) != self.timesteps:
                    raise ValueError("a listed schedule needs process.timesteps process.betas")
            elif self.betas is not None and self.schedule == "cosine":
                raise ValueError("process.betas needs process.schedule=linear or scaled_linear")
            elif self.betas is not None and len(self.betas) != 2:
                raise ValueError("process.betas of a linear schedule are the first and the last")
            return self

    config: Config
    default_sampler = "dpm-solver"
    time_scale = 1.0

    def __init__(self, config: Config, shape: tuple[int, ...]) -> None:
        super().__init__(config, shape)
        self.clips_images = config.clip
        self.max_steps = config.timesteps
        self.time_range = (0, config.timesteps - 1)
        if config.variance == "learned":
            self.output_channels = 2 * shape[0]
        self.signal = _signal(config)
        """alpha² at each time, in float64. The paper calls it alpha bar."""

    def losses(
        self, network: BoundNetwork, data: nn.Variable, conditions: Mapping[str, nn.Variable]
    ) -> dict[str, nn.Variable]:
        """The squared error of the prediction; with a learned variance, the hybrid loss."""
        T = self.config.timesteps
        t = F.minimum_scalar(F.floor(low_discrepancy_times(data.shape[0]) * T), T - 1)
        alpha = _at(t, np.sqrt(self.signal), data)
        sigma = _at(t, np.sqrt(1 - self.signal), data)
        noise = F.randn(shape=data.shape)
        x = alpha * data + sigma * noise

        prediction, variance = self._split(network(x, t))
        targets = {"epsilon": noise, "x0": data, "v": alpha * noise - sigma * data}
        simple = F.mean((prediction - targets[self.config.prediction]) ** 2)
        if self.config.variance != "learned":
            return {"loss": simple}

        # Nichol and Dhariwal (2021), equation 16. The bound trains the variance alone.
        denoised = self._denoised(x, detach(prediction), NoiseLevel(alpha, sigma))
        bound = T * F.mean(self._bound_terms(t, data, denoised, variance))
        loss = simple + self.config.vlb_weight * bound
        return {"loss": loss, "loss/simple": simple, "loss/vlb": bound}

    def denoise(self, network: BoundNetwork, x: nn.Variable, level: NoiseLevel) -> Estimate:
        """The data that the network's prediction implies, and the variance to step back with."""
        scale = (level.alpha**2 + level.sigma**2) ** 0.5
        x = x / scale
        level = NoiseLevel(level.alpha / scale, level.sigma / scale)
        prediction, variance = self._split(network(x, for_each(self._time_of(level), x)))
        return Estimate(self._denoised(x, prediction, level), variance)

    def schedule(self, steps: int) -> Schedule:
        """The times of process.spacing, adapted where the network predicts the noise.

        Its error in x0 is then 1 / alpha times that in the noise. Where neither later steps nor
        clipping would repair that, sampling starts at a time that has more signal.
        """
        config = self.config
        spacing = config.spacing
        least_alpha = 0.0
        if config.prediction == "epsilon" and steps <= _FEW_STEPS:
            spacing = "trailing"  # the others spend a step on t = 0, which removes little noise
            least_alpha = _LEAST_ALPHA_FOR_FEW_STEPS
        elif config.prediction == "epsilon" and not (config.clip and len(self.shape) == 3):
            least_alpha = _LEAST_ALPHA_UNCLIPPED
        usable = max(int(np.count_nonzero(self.signal >= least_alpha**2)), steps)
        return self.schedule_at(spaced_times(usable, steps, spacing).tolist())

    def spaced_schedule(self, steps: int, spacing: Spacing) -> Schedule:
        """Exactly this spacing, from T - 1."""
        return self.schedule_at(spaced_times(self.config.timesteps, steps, spacing).tolist())

    def schedule_at(self, times: Sequence[int]) -> Schedule:
        """These times, and then the data, whose time is called -1."""
        T = self.config.timesteps
        if not times or (np.diff([T, *times]) >= 0).any():
            raise UserError(f"times is {list(times)}; they must fall, from below {T}.")
        signal = np.append(self.signal[list(times)], 1.0)
        return Schedule(np.append(times, -1), alpha=np.sqrt(signal), sigma=np.sqrt(1 - signal))

    def unused_keys(self) -> dict[str, str]:
        """The weight of the bound, unless the variance is learned."""
        if self.config.variance == "learned":
            return {}
        return {"vlb_weight": "process.variance is not learned"}

    def _split(self, output: nn.Variable) -> tuple[nn.Variable, nn.Variable | float]:
        """(the prediction; the variance, from 0 for small to 1 for large)."""
        if self.config.variance != "learned":
            return output, 1.0 if self.config.variance == "large" else 0.0
        channels = self.shape[0]
        return output[:, :channels], (output[:, channels:] + 1) * 0.5

    def _denoised(self, x: nn.Variable, prediction: nn.Variable, level: NoiseLevel) -> nn.Variable:
        if self.config.prediction == "epsilon":
            return (x - level.sigma * prediction) / level.alpha
        if self.config.prediction == "v":
            return level.alpha * x - level.sigma * prediction
        return prediction

    def _time_of(self, level: NoiseLevel) -> nn.Variable:
        """The time of a noise level, interpolated in log(sigma / alpha) between whole times."""
        known = 0.5 * np.log((1 - self.signal) / self.signal)
        wanted = F.reshape(F.log(level.sigma / level.alpha), (level.sigma.size, 1))
        # How much of each interval lies below the wanted level. Their sum is the time.
        covered = (wanted - constant([known[:-1]])) / constant([np.diff(known)])
        t = F.sum(F.minimum_scalar(F.maximum_scalar(covered, 0), 1), axis=1)
        # Rounded, so that the levels that were trained on get their whole times exactly.
        return F.round(t * _TIME_FRACTIONS) / _TIME_FRACTIONS

    def _bound_terms(
        self, t: nn.Variable, data: nn.Variable, denoised: nn.Variable, variance: nn.Variable
    ) -> nn.Variable:
        """In bits: KL(posterior ‖ model), or at t = 0 the data's negative log-likelihood."""
        # The posterior q(x[t-1] | x[t], data): Ho et al. (2020), equation 7.
        signal_before = np.append(1.0, self.signal[:-1])
        beta = 1 - self.signal / signal_before
        weight_of_data = np.sqrt(signal_before) * beta / (1 - self.signal)
        small = beta * (1 - signal_before) / (1 - self.signal)
        small[0] = small[1]  # it is 0 at t = 0, which has no logarithm

        error = _at(t, weight_of_data, data) * (data - denoised)
        log_small = _at(t, np.log(small), data)
        log_variance = log_small + variance * _at(t, np.log(beta / small), data)
        log_ratio = log_small - log_variance
        scaled_error = error**2 * F.exp(-log_variance)
        kl = 0.5 * (F.exp(log_ratio) - log_ratio - 1 + scaled_error)
        if data.ndim == 4:
            nll = _pixel_nll(data, error, log_variance)
        else:
            nll = 0.5 * (math.log(2 * math.pi) + log_variance + scaled_error)
        is_first = F.broadcast(aligned(F.equal_scalar(t, 0), data), data.shape)
        return F.where(is_first, nll, kl) / math.log(2)


def betas(config: Ddpm.Config) -> np.ndarray:
    """The variance (T,) that each step of the forward process adds, before any rescaling."""
    T = config.timesteps
    if config.schedule == "listed":
        return np.array(config.betas)
    if config.schedule == "cosine":  # Nichol and Dhariwal (2021), equation 17
        signal = np.cos((np.arange(T + 1) / T + 0.008) / 1.008 * np.pi / 2) ** 2
        values = 1 - signal[1:] / signal[:-1]
    else:
        power = 2 if config.schedule == "scaled_linear" else 1
        first, last = linear_range(config)
        values = np.linspace(first ** (1 / power), last ** (1 / power), T) ** power
    return np.minimum(values, _LARGEST_BETA)


def _signal(config: Ddpm.Config) -> np.ndarray:
    """alpha² (T,) at each time."""
    signal = np.cumprod(1 - betas(config))
    if config.zero_terminal_snr:  # Lin et al. (2024), algorithm 1
        alpha = np.sqrt(signal)
        signal = ((alpha - alpha[-1]) * alpha[0] / (alpha[0] - alpha[-1])) ** 2
    if signal[-1] == 0:
        signal[-1] = _NO_SIGNAL * signal[-2]
    if signal[-1] < 1e-60:
        raise UserError("process.betas are so large that the signal underflows. Lower them.")
    return signal


def linear_range(config: Ddpm.Config) -> tuple[float, ...]:
    """The first and last beta of a linear schedule. The default is Ho et al.'s, for any T."""
    return config.betas or (0.1 / config.timesteps, 20 / config.timesteps)


def spaced_times(T: int, steps: int, spacing: Spacing) -> np.ndarray:
    """`steps` different times, falling from T - 1."""
    if spacing == "trailing" or steps == 1:
        return np.rint(T - np.arange(steps) * (T / steps)).astype(int) - 1
    index = np.arange(steps)[::-1]
    power = 2 if spacing == "quadratic" else 1
    # Only the slack is spread out, so that no two times round to the same one.
    return index + np.rint((T - steps) * (index / (steps - 1)) ** power).astype(int)


def _at(t: nn.Variable, values: np.ndarray, like: nn.Variable) -> nn.Variable:
    """Look up each example's time t (B,) in `values` (T,), with as many axes as `like`."""
    return aligned(F.embed(t, constant(values[:, None])), like)


def _pixel_nll(data: nn.Variable, error: nn.Variable, log_variance: nn.Variable) -> nn.Variable:
    """The negative log-likelihood under a Gaussian rounded to 256 levels, with open ends."""
    scale = F.exp(-0.5 * log_variance) / math.sqrt(2)
    ones = F.constant(1, data.shape)
    upper = F.where(F.greater_scalar(data, 0.999), ones, F.erf((error + 1 / 255) * scale))
    lower = F.where(F.less_scalar(data, -0.999), -ones, F.erf((error - 1 / 255) * scale))
    return -F.log(F.maximum_scalar(0.5 * (upper - lower), 1e-12))
