"""The denoiser D(x, noise level, conditions), where networks, processes and samplers meet."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import nnabla as nn
import nnabla.functions as F

from diffusion.networks.network import Network
from diffusion.processes.process import Estimate, NoiseLevel, Process
from nnabla_core import aligned


class Denoiser:
    """`denoiser(x, level)` builds the estimate of the data in x, by one network evaluation.

    The batch's conditions, guidance and clipping are already inside, so a sampler sees none.
    """

    def __init__(
        self,
        network: Network,
        process: Process,
        conditions: Mapping[str, nn.Variable],
        guidance: nn.Variable | None = None,
        clip: bool = False,
    ) -> None:
        self.estimates: list[Estimate] = []
        """One for each call so far."""
        self._network = network
        self._process = process
        self._conditions = conditions
        self._guidance = guidance
        self._clip = clip

    def __call__(self, x: nn.Variable, level: NoiseLevel) -> nn.Variable:
        return self.estimate(x, level).data

    def estimate(self, x: nn.Variable, level: NoiseLevel) -> Estimate:
        """The denoised batch, together with whatever else the process can tell."""
        if self._guidance is None:
            estimate = self._process.denoise(partial(self._network, **self._conditions), x, level)
        else:
            estimate = self._guided(x, level)
        data = estimate.data
        if self._clip:  # with `where`, NaN stays NaN
            data = F.where(F.greater_scalar(F.abs(data), 1), F.sign(data), data)
        self.estimates.append(estimate._replace(data=data, unclipped=estimate.data))
        return self.estimates[-1]

    def _guided(self, x: nn.Variable, level: NoiseLevel) -> Estimate:
        """Classifier-free guidance (Ho and Salimans 2022): the batch with and without labels."""
        batch = x.shape[0]
        conditions = {name: _twice(value) for name, value in self._conditions.items()}
        null_label = F.constant(self._network.labels - 1, (batch,))
        conditions["label"] = F.concatenate(self._conditions["label"], null_label, axis=0)
        both = self._process.denoise(partial(self._network, **conditions), _twice(x), level)

        def conditional(value: Any) -> Any:
            is_per_example = isinstance(value, nn.Variable) and value.shape[0] == 2 * batch
            return value[:batch] if is_per_example else value

        def extrapolated(value: nn.Variable) -> nn.Variable:
            unconditional = value[batch:]
            return unconditional + aligned(self._guidance, x) * (value[:batch] - unconditional)

        return Estimate(
            data=extrapolated(both.data),
            variance=conditional(both.variance),
            score=None if both.score is None else extrapolated(both.score),
            diffusion=conditional(both.diffusion),
        )


def condition_inputs(process: Process, batch: int) -> dict[str, nn.Variable]:
    """Input Variables for what the network sees beside x and t, named as its arguments are."""
    conditions = {"label": nn.Variable((batch,))}
    if process.restoration is not None:
        conditions["degraded"] = nn.Variable((batch, *process.shape))
    return conditions


def _twice(x: nn.Variable) -> nn.Variable:
    return F.concatenate(x, x, axis=0)
