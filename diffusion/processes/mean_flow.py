"""MeanFlow (Geng et al. 2025). Unlike in the paper, t = 0 is noise, as in flow.py."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

import nnabla as nn
import nnabla.functions as F
import numpy as np

from diffusion.networks.bound import BoundNetwork
from diffusion.processes.continuous import between, onto_straight_path, straight_schedule
from diffusion.processes.process import Estimate, NoiseLevel, Process, Schedule, for_each
from nnabla_core import aligned, constant, detach, jvp, sum_per_example
from nnabla_core.config import Fraction, NonNegative, Positive, Tunable, VariantConfig


class MeanFlow(Process):
    """MeanFlow: the network u(x, t, h) is the mean velocity from t to t + h, so one step can do."""

    class Config(VariantConfig):
        """The times of training, and the loss. The defaults are the paper's for ImageNet."""

        logit_mean: Tunable[float] = 0.4
        """Training draws logit(t) from a normal distribution with this mean. Lower is noisier."""
        logit_std: Tunable[Positive] = 1.0
        """The standard deviation of logit(t) in training."""
        flow_share: Tunable[Fraction] = 0.75
        """The share of each batch that has h = 0, where the loss is that of flow matching."""
        to_data_share: Tunable[Fraction] = 0.0
        """Among the examples with h > 0, the share with t + h = 1, as in one-step sampling."""
        weight_power: Tunable[NonNegative] = 1.0
        """An example's summed squared error e is divided by (e + weight_eps) to this power."""
        weight_eps: Tunable[Positive] = 0.01
        """Added to the error in the adaptive weight, which it keeps finite."""
        tangent: Tunable[Literal["example", "predicted"]] = "example"
        """The velocity along which u is differentiated: the example's own, or the network's at
        h = 0, which has none of the example's noise and costs one more evaluation."""
        guidance: Tunable[Positive] = 1.0
        """Learn the velocity under classifier-free guidance of this strength."""

    config: Config
    times = 2
    time_scale = 10.0
    default_sampler = "jump"
    supports = ("jump", "ode", "posterior")

    def losses(
        self, network: BoundNetwork, data: nn.Variable, conditions: Mapping[str, nn.Variable]
    ) -> dict[str, nn.Variable]:
        """The adaptively weighted error of the mean velocity, and both of its parts unweighted."""
        config = self.config
        batch = data.shape[0]
        instants = int(config.flow_share * batch)
        # Only the second part needs the derivative, which costs as much as the network itself.
        errors = {}
        if instants:
            errors["loss/flow"] = self._errors(network[:instants], data[:instants], False)
        if instants < batch:
            errors["loss/mean_flow"] = self._errors(network[instants:], data[instants:], True)
        weighted = sum(
            F.sum(e / detach((e + config.weight_eps) ** config.weight_power))
            for e in errors.values()
        )
        size = data.size / batch
        return {"loss": weighted / batch, **{name: F.mean(e) / size for name, e in errors.items()}}

    def _errors(self, network: BoundNetwork, data: nn.Variable, spans_time: bool) -> nn.Variable:
        """The summed squared error (B,) of each example: algorithm 1 of the paper."""
        config = self.config
        draws = F.sigmoid(config.logit_mean + config.logit_std * F.randn(shape=(2, data.shape[0])))
        t = F.min(draws, axis=0)
        zero = F.constant(0, t.shape)
        noise = F.randn(shape=data.shape)
        x = between(noise, data, t)
        velocity = data - noise
        if config.guidance != 1:  # equation 19
            unconditional = network.frozen().unconditional()(x, t, zero)
            velocity = unconditional + config.guidance * (velocity - unconditional)
        if not spans_time:
            return sum_per_example((network(x, t, zero) - velocity) ** 2)

        ends_at_data = constant(np.arange(t.size) < config.to_data_share * t.size)
        h = F.maximum2(F.max(draws, axis=0), ends_at_data) - t
        along = velocity if config.tangent == "example" else network.frozen()(x, t, zero)
        # As x and t move along the path, the end t + h stays where it is.
        u, du_dt = jvp(network, (x, t, h), (along, zero + 1, zero - 1))
        target = detach(velocity + aligned(h, x) * du_dt)  # equation 6
        return sum_per_example((u - target) ** 2)

    def schedule(self, steps: int) -> Schedule:
        """Even steps in t."""
        return straight_schedule(steps)

    def jump(
        self, network: BoundNetwork, x: nn.Variable, start: NoiseLevel, end: NoiseLevel
    ) -> Estimate:
        """x + (1 - t) u, for this move's mean velocity u. An `euler_step` toward it adds h u."""
        x, t = onto_straight_path(x, start)
        h = end.alpha / (end.alpha + end.sigma) - t
        return Estimate(x + (1 - t) * network(x, for_each(t, x), for_each(h, x)))

    def denoise(self, network: BoundNetwork, x: nn.Variable, level: NoiseLevel) -> Estimate:
        """With h = 0 the network is a plain flow, which any sampler can follow."""
        return self.jump(network, x, level, level)

    def predict(self, network: BoundNetwork, x: nn.Variable, t: nn.Variable) -> nn.Variable:
        """The mean velocity from t to the data. So noise plus its value at t = 0 is a sample."""
        return network(x, t, 1 - t)
