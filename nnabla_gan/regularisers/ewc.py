"""Elastic weight consolidation, for fine-tuning on a handful of images (Li et al. 2020)."""

from __future__ import annotations

from typing import Callable

import nnabla as nn
import nnabla.functions as F
import numpy as np

from nnabla_core import Engine, Scope, Step, assign_all, detach
from nnabla_core.config import NonNegative, SampleCount, Tunable
from nnabla_core.graph import grads
from nnabla_core.io import progress
from nnabla_gan.gan import Gan, GanBatch, Prior
from nnabla_gan.regularisers.regulariser import Penalty, Regulariser


class Ewc(Regulariser):
    """Σ F (θ - θ_source)², where F is each weight's Fisher information in the source."""

    class Config(Regulariser.Config):
        """The settings of EWC."""

        weight: Tunable[NonNegative] = 0.0
        """Weight of EWC's pull toward the source's weights; 0 is off."""
        fisher_examples: SampleCount = 500
        """Examples in the estimate of each weight's importance."""

    config: Config

    network = "generator"
    needs_source = True

    def penalty(self, gan: Gan, batch: GanBatch) -> Penalty:
        """The weighted squared distance from the source's weights."""
        assert gan.source is not None
        source = gan.source.scope.parameters()
        terms = [
            F.sum(self._fisher(name, weight) * (weight - detach(source[name])) ** 2)
            for name, weight in gan.generator.scope.parameters().items()
        ]
        return Penalty(F.add_n(*terms))

    def start(self, gan: Gan, engine: Engine, labels: Callable[[int], np.ndarray]) -> None:
        """Estimate F: the mean squared gradient of the generator's loss on single examples."""
        label = nn.Variable(labels(0).shape)
        # Only the first image counts. The others are what the discriminator compares it with.
        group = label[: gan.discriminator.group_size]
        image = gan.generate(group, Prior()).image
        if group.shape[0] > 1:
            image = F.concatenate(image[:1], detach(image[1:]), axis=0)
        logit = gan.discriminator.discriminate(image, group, 1).logits[:1, :1]
        update = self.add_example(F.softplus(-logit), gan.generator.scope)
        step = engine.compile(Step("fisher", {"label": label}, assigns=[update]))
        examples = self.config.fisher_examples
        for index in progress(range(examples), "Fisher information", examples):
            step(index, label=labels(index))

    def add_example(self, loss: nn.Variable, generator: Scope) -> nn.Variable:
        """A sink that adds the share of one example, with this loss, to F."""
        weights = generator.parameters()
        fisher = [self._fisher(name, weight) for name, weight in weights.items()]
        gradients = grads(loss, list(weights.values()))
        examples = self.config.fisher_examples
        return assign_all((f, f + g * g / examples) for f, g in zip(fisher, gradients))

    def _fisher(self, name: str, weight: nn.Variable) -> nn.Variable:
        return self.state.buffer(f"fisher/{name}", np.zeros(weight.shape))
