"""What a network is trained to do, and how samples are then drawn from it."""

from __future__ import annotations

from typing import Annotated, Literal, Optional

from pydantic import Field, model_validator

from nnabla_core import Config
from nnabla_core.config.models import Count, Fraction, Natural, NonNegative, Positive

Objective = Literal["ddpm", "am", "sam", "ssm", "dsm"]
Prediction = Literal["epsilon", "x0", "v"]
Variance = Literal["small", "large", "learned"]
PathName = Literal["generation", "colourisation", "super_resolution"]
Sampler = Literal["dpm-solver", "ddim", "ancestral", "ode", "sde", "langevin"]
Spacing = Literal["quadratic", "trailing", "linspace"]
Beta = Annotated[float, Field(gt=0, lt=1)]

_DISCRETE = ("timesteps", "schedule", "betas", "prediction", "variance", "vlb_weight")
_KEYS_OF = {
    "ddpm": _DISCRETE,
    "am": ("path", "weighting", "paired"),
    "sam": ("path", "weighting", "paired", "sigma", "anneal"),
    "ssm": (),
    "dsm": (),
}


class ProcessConfig(Config):
    objective: Objective = "ddpm"
    """ddpm is diffusion in discrete time. The rest are in continuous time: action matching,
    stochastic action matching, sliced score matching and denoising score matching."""
    timesteps: Annotated[int, Field(ge=2, le=100_000)] = 1000
    """ddpm: the number of noise levels, T."""
    schedule: Literal["cosine", "linear", "scaled_linear"] = "cosine"
    """ddpm: how the noise grows. scaled_linear is linear in the root of beta."""
    betas: Optional[tuple[Beta, Beta]] = None
    """ddpm: the first and last beta of a linear schedule. By default 0.1 / T and 20 / T."""
    prediction: Prediction = "v"
    """ddpm: what the network outputs."""
    variance: Variance = "small"
    """ddpm: the ancestral sampler's variance is the posterior's, beta, or learned in between."""
    vlb_weight: NonNegative = 0.001
    """ddpm: weight of the variational bound, which trains a learned variance."""
    path: PathName = "generation"
    """am, sam: start from noise, from a grey image, or from one of half the size."""
    weighting: Literal["falling", "uniform"] = "falling"
    """am, sam: the loss at time t has the weight 1 - t, or 1."""
    paired: bool = False
    """am, sam: use each example's own velocity along the path. The loss keeps its mean, and has
    far less noise, which images need."""
    sigma: Positive = 1.0
    """sam: strength of the noise in the dynamics."""
    anneal: bool = True
    """sam: scale sigma by 1 - t."""

    @model_validator(mode="after")
    def _check_keys_apply(self) -> ProcessConfig:
        for key in self.model_dump(exclude_defaults=True):
            if key not in ("objective", *_KEYS_OF[self.objective]):
                raise ValueError(f"process.{key} does not apply to {self.objective}; remove it")
        if self.betas is not None and self.schedule == "cosine":
            raise ValueError("process.betas needs process.schedule=linear or scaled_linear")
        if (self.objective, self.path) == ("sam", "super_resolution"):
            raise ValueError(
                "process.path=super_resolution holds pixels fixed, which the noise of sam "
                "cannot do; use process.objective=am"
            )
        return self


class SolverConfig(Config):
    sampler: Optional[Sampler] = None
    """dpm-solver (the default), ddim or ancestral for ddpm; ode for am; sde for sam; langevin for
    ssm; ode or dpm-solver for dsm."""
    steps: Optional[Count] = None
    """Steps of the sampler, each one network evaluation; for langevin, noise levels.
    By default 20 for dpm-solver, 50 for ddim, T for ancestral, and 100 for the rest."""
    spacing: Optional[Spacing] = None
    """ddpm: which times are visited. By default quadratic, which is denser near the data."""
    times: Optional[tuple[Natural, ...]] = None
    """ddpm: the times to visit, falling, instead of steps and spacing."""
    eta: Fraction = 0.0
    """ddim: 0 is deterministic, and 1 adds as much noise as the ancestral sampler."""
    raw_noise: bool = False
    """ddim: step along the noise that the network predicted, as diffusers does by default,
    instead of the noise that the clipped x0 implies."""
    carry: bool = True
    """langevin: move x along the path from each level to the next, at no extra evaluation.
    Without it, as published, samples lag behind and end too near the origin."""
    clip: Optional[bool] = None
    """ddpm, dsm: clip the predicted x0 to [-1, 1]. By default, for ddpm on images."""
