"""Two ways to keep a generator's variety while it adapts to a handful of images."""

from __future__ import annotations

import nnabla as nn
import nnabla.functions as F
import numpy as np

from nnabla_core import Scope, constant, detach
from nnabla_core.graph.grad import grads
from nnabla_core.graph.scope import assign_all, pair

ANCHOR_STD = 0.05


class Anchors:
    """CDC's fixed latents, one for each image. The first rows of each batch are drawn near them.

    Only those rows face the whole-image discriminator; the others need only look right in patches.
    """

    def __init__(self, state: Scope, count: int, latent_size: int, rows: int) -> None:
        self.rows = rows
        self.latents = state.buffer("anchors", nn.random.prng.randn(count, latent_size))

    def draw(self) -> nn.Variable:
        centres = F.embed(F.randint(0, self.latents.shape[0], (self.rows,)), self.latents)
        return centres + F.randn(0, ANCHOR_STD, centres.shape)

    def weights(self, batch: int, logits: int) -> nn.Variable:
        """(batch, logits), each row summing to 1. Column 0 is the whole-image logit."""
        weights = np.zeros((batch, logits))
        weights[: self.rows, 0], weights[self.rows :, 1:] = 1, 1 / (logits - 1)
        return constant(weights)


def distance_consistency(adapted: list[nn.Variable], source: list[nn.Variable]) -> nn.Variable:
    """CDC (Ojha et al. 2021): KL(adapted ‖ source) of each example's similarities to the rest."""
    divergences = []
    for ours, theirs in zip(adapted, source):
        log_p, log_q = _log_similarities(ours), _log_similarities(detach(theirs))
        divergences.append(F.mean(F.sum(F.exp(log_p) * (log_p - log_q), axis=1)))
    return F.add_n(*divergences) / len(divergences)


def _log_similarities(features: nn.Variable) -> nn.Variable:
    batch = features.shape[0]
    x = F.reshape(features, (1, batch, -1))
    products = F.batch_matmul(x, x, transpose_b=True)[0]
    scale = (F.sum(products * constant(np.eye(batch)), axis=1, keepdims=True) + 1e-8) ** -0.5
    cosines = products * scale * F.transpose(scale, (1, 0))
    return F.log_softmax(cosines - constant(1e4 * np.eye(batch)), axis=1)  # not with itself


class ElasticWeights:
    """EWC (Li et al. 2020): each weight is held to its source in proportion to its importance."""

    def __init__(self, generator: Scope, source: Scope, state: Scope) -> None:
        self.pairs = [(new, old) for new, old in pair(generator, source) if new.need_grad]
        self.fisher = [
            state.buffer(f"fisher/{name}", np.zeros(parameter.shape))
            for name, parameter in generator.parameters().items()
        ]

    def penalty(self) -> nn.Variable:
        terms = zip(self.fisher, self.pairs)
        return F.add_n(*(F.sum(f * (new - detach(old)) ** 2) for f, (new, old) in terms))

    def accumulate(self, example_loss: nn.Variable, examples: int) -> nn.Variable:
        """A sink that adds one example's share to the mean squared gradient."""
        slopes = grads(example_loss, [new for new, _ in self.pairs])
        return assign_all((f, f + g * g / examples) for f, g in zip(self.fisher, slopes))
