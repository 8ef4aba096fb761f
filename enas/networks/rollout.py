"""The controller's LSTM, unrolled over the decisions of one architecture."""

from __future__ import annotations

import math
from typing import NamedTuple

import nnabla as nn
import nnabla.functions as F
import numpy as np
from nnabla.initializer import UniformInitializer
from nnabla.parameter import get_parameter_or_create

from nnabla_core import constant, detach
from nnabla_core.graph import joined


class Samples(NamedTuple):
    """Decisions (batch, count), with their log-probability and entropy."""

    decisions: nn.Variable
    log_probability: nn.Variable
    entropy: nn.Variable


class Rollout:
    """One pass of the LSTM. Each decision is the option with the highest logit plus noise.

    `noise` is (batch, decisions, options). Gumbel noise makes each decision a sample, and very
    large noise replays given decisions.
    """

    def __init__(
        self,
        noise: nn.Variable,
        width: int,
        temperature: float,
        logit_bound: float,
        skip_rate: float,
    ) -> None:
        self._noise = noise
        self._batch = noise.shape[0]
        self._width = width
        self._temperature = temperature
        self._logit_bound = logit_bound
        self._skip_rate = skip_rate
        self._made: list[Samples] = []
        self.hidden = F.constant(0, (self._batch, width))
        self._memory = self.hidden
        self.start = F.broadcast(_weights("start", 1, width, variance=1), self.hidden.shape)
        self.skip_divergences: list[nn.Variable] = []

    def read(self, x: nn.Variable) -> nn.Variable:
        """One LSTM step on an input (batch, width). Returns its output."""
        width = self._width
        gates = F.affine(F.concatenate(x, self.hidden), _weights("lstm", 2 * width, 4 * width))
        input_gate, forget_gate, output_gate, candidate = (
            gates[:, i * width : (i + 1) * width] for i in range(4)
        )
        kept = F.sigmoid(forget_gate) * self._memory
        self._memory = kept + F.sigmoid(input_gate) * F.tanh(candidate)
        self.hidden = F.sigmoid(output_gate) * F.tanh(self._memory)
        return self.hidden

    def operation(self, count: int) -> nn.Variable:
        """Choose one of `count` operations. Returns its embedding."""
        weights = _weights("operation/W", self._width, count)
        bias = get_parameter_or_create("operation/b", (count,))
        logits = F.reshape(F.affine(self.hidden, weights, bias), (self._batch, 1, count))
        chosen, _ = self._choose(logits)
        return F.affine(chosen, _weights("operation/embedding", count, self._width, variance=1))

    def one_of(self, anchors: list[nn.Variable]) -> nn.Variable:
        """Choose one earlier node, by attention to its anchor. Returns that anchor."""
        stacked = F.stack(*anchors, axis=1)
        chosen, _ = self._choose(F.transpose(self._attention(stacked), (0, 2, 1)))
        return F.sum(stacked * F.transpose(chosen, (0, 2, 1)), axis=1)

    def any_of(self, anchors: list[nn.Variable]) -> nn.Variable:
        """Take or leave a skip from each earlier layer. Returns about the mean of those taken."""
        stacked = F.stack(*anchors, axis=1)
        score = self._attention(stacked)
        chosen, log_p = self._choose(F.concatenate(-score, score, axis=2))
        log_target = constant([[[math.log(1 - self._skip_rate), math.log(self._skip_rate)]]])
        self.skip_divergences.append(F.sum(F.exp(log_p) * (log_p - log_target), axis=2))
        taken = chosen[:, :, 1:]
        return F.sum(stacked * taken, axis=1) / (1 + F.sum(taken, axis=1))

    def totals(self) -> Samples:
        """All decisions so far, with each sample's log-probability and entropy, (batch,)."""
        decisions, log_p, entropy = map(joined, zip(*self._made))
        return Samples(decisions, F.sum(log_p, axis=1), F.sum(entropy, axis=1))

    def _attention(self, anchors: nn.Variable) -> nn.Variable:
        """(batch, anchors, width) -> a score for each, (batch, anchors, 1)."""
        width = self._width
        keys = F.affine(anchors, _weights("attention/key", width, width), base_axis=2)
        query = F.affine(self.hidden, _weights("attention/query", width, width))
        both = F.tanh(keys + F.reshape(query, (self._batch, 1, width)))
        return F.affine(both, _weights("attention/score", width, 1), base_axis=2)

    def _choose(self, logits: nn.Variable) -> tuple[nn.Variable, nn.Variable]:
        """One-hot choices and log-probabilities, both like logits: (batch, decisions, options)."""
        _, count, options = logits.shape
        first = sum(made.decisions.shape[1] for made in self._made)
        logits = self._logit_bound * F.tanh(logits / self._temperature)
        noisy = detach(logits) + self._noise[:, first : first + count, :options]
        index = F.max(noisy, axis=2, keepdims=True, only_index=True)
        chosen = F.equal(index, constant(np.arange(options)[None, None]))
        log_p = F.log_softmax(logits, axis=2)
        entropy = F.sum(-F.exp(log_p) * log_p, axis=2)
        self._made.append(Samples(index[:, :, 0], F.sum(chosen * log_p, axis=2), entropy))
        return chosen, log_p


def _weights(name: str, rows: int, columns: int, variance: float | None = None) -> nn.Variable:
    """A matrix whose variance is set by its fan-in.

    With the paper's ±0.1, all steps look alike, and the policy settles on one choice for all.
    """
    limit = math.sqrt(3 * (variance or 2 / rows))
    return get_parameter_or_create(name, (rows, columns), UniformInitializer((-limit, limit)))
