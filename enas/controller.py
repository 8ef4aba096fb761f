"""The LSTM that samples architectures, and its REINFORCE update (Pham et al. 2018)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Protocol

import nnabla as nn
import nnabla.functions as F
import numpy as np
from nnabla.initializer import UniformInitializer
from nnabla.parameter import get_parameter_or_create

from enas.config import ControllerConfig
from nnabla_core import Adam, Engine, Step, assign_all, constant, detach
from nnabla_core.graph.ops import joined

_DECISIVE = 1e4  # noise that outweighs any logit


class Decisions(Protocol):
    @property
    def options(self) -> tuple[int, ...]:
        """How many options each decision has."""

    def decide(self, rollout: Rollout) -> None:
        """Make every decision, in order."""


class Controller:
    def __init__(self, space: Decisions, config: ControllerConfig, engine: Engine) -> None:
        self.config, scope = config, engine.scope("controller")
        self._noise = nn.Variable((config.batch_size, len(space.options), max(space.options)))
        with scope:
            rollout = Rollout(config, self._noise)
            space.decide(rollout)
        decisions, log_probability, entropy = rollout.totals()

        reward = nn.Variable((config.batch_size,))
        mean_reward = F.mean(reward, keepdims=True)
        # The first rewards start the baseline. From 0, it would praise every early sample.
        old, started = scope.buffer("baseline", [0.0]), scope.buffer("started", [0.0])
        baseline = started * old + (1 - started) * mean_reward
        loss = -F.mean((reward - baseline) * log_probability + config.entropy_weight * entropy)
        outputs = {
            "reward/mean": mean_reward[0],
            "reward/baseline": baseline[0],
            "entropy": F.mean(entropy),
        }
        if rollout.skip_divergences:
            outputs["skip_penalty"] = F.mean(joined(rollout.skip_divergences))
            loss = loss + config.skip_weight * outputs["skip_penalty"]
        moved = mean_reward + config.baseline_decay * (baseline - mean_reward)
        assigns = [assign_all([(old, moved), (started, constant([1.0]))])]

        sampled = {"decisions": decisions, "log_probability": log_probability}
        self._sample = engine.compile(Step("sample", {"noise": self._noise}, sampled))
        inputs = {"noise": self._noise, "reward": reward}
        solver = Adam(scope, config.learning_rate)
        self._update = engine.compile(Step("controller", inputs, outputs, loss, solver, assigns))

    def sample(self, random: np.random.Generator) -> np.ndarray:
        """A batch of architectures, as one row of decisions each."""
        noise = random.gumbel(size=self._noise.shape)
        return np.asarray(self._sample(noise=noise)["decisions"]).astype(int)

    def log_probability(self, decisions: np.ndarray) -> np.ndarray:
        return np.asarray(self._sample(noise=self._forcing(decisions))["log_probability"])

    def update(self, decisions: np.ndarray, reward: Sequence[float]) -> dict[str, Any]:
        return self._update(noise=self._forcing(decisions), reward=reward)

    def _forcing(self, decisions: np.ndarray) -> np.ndarray:
        return _DECISIVE * np.eye(self._noise.shape[2])[decisions]


class Rollout:
    """One pass of the LSTM. Each decision is the option with the highest logit plus noise.

    Gumbel noise makes that a sample, and very large noise replays given decisions.
    """

    def __init__(self, config: ControllerConfig, noise: nn.Variable) -> None:
        self.config, self._noise, self.batch = config, noise, noise.shape[0]
        self.hidden = self._memory = F.constant(0, (self.batch, config.width))
        self.start = F.broadcast(_weights("start", 1, config.width, variance=1), self.hidden.shape)
        self.skip_divergences: list[nn.Variable] = []
        self._records: list[tuple[nn.Variable, ...]] = []

    def read(self, x: nn.Variable) -> nn.Variable:
        """One LSTM step, and its output."""
        width = self.config.width
        gates = F.affine(F.concatenate(x, self.hidden), _weights("lstm", 2 * width, 4 * width))
        write, keep, show, new = (gates[:, i * width : (i + 1) * width] for i in range(4))
        self._memory = F.sigmoid(keep) * self._memory + F.sigmoid(write) * F.tanh(new)
        self.hidden = F.sigmoid(show) * F.tanh(self._memory)
        return self.hidden

    def operation(self, count: int) -> nn.Variable:
        """Choose one of `count` operations. Returns its embedding."""
        weights = _weights("operation/W", self.config.width, count)
        bias = get_parameter_or_create("operation/b", (count,))
        logits = F.reshape(F.affine(self.hidden, weights, bias), (self.batch, 1, count))
        chosen, _ = self._choose(logits)
        return F.affine(
            chosen, _weights("operation/embedding", count, self.config.width, variance=1)
        )

    def one_of(self, anchors: list[nn.Variable]) -> nn.Variable:
        """Choose one earlier node, by attention to its anchor. Returns that anchor."""
        stacked = F.stack(*anchors, axis=1)
        chosen, _ = self._choose(F.transpose(self._attention(stacked), (0, 2, 1)))
        return F.sum(stacked * F.transpose(chosen, (0, 2, 1)), axis=1)

    def any_of(self, anchors: list[nn.Variable]) -> nn.Variable:
        """Take or leave a skip from each earlier layer. Returns about the mean of those taken."""
        stacked, rate = F.stack(*anchors, axis=1), self.config.skip_rate
        score = self._attention(stacked)
        chosen, log_p = self._choose(F.concatenate(-score, score, axis=2))
        log_target = constant([[[math.log(1 - rate), math.log(rate)]]])
        self.skip_divergences.append(F.sum(F.exp(log_p) * (log_p - log_target), axis=2))
        taken = chosen[:, :, 1:]
        return F.sum(stacked * taken, axis=1) / (1 + F.sum(taken, axis=1))

    def totals(self) -> tuple[nn.Variable, nn.Variable, nn.Variable]:
        """Decisions (batch, count), and each sample's log-probability and entropy (batch,)."""
        decisions, log_p, entropy = map(joined, zip(*self._records))
        return decisions, F.sum(log_p, axis=1), F.sum(entropy, axis=1)

    def _attention(self, anchors: nn.Variable) -> nn.Variable:
        """(batch, anchors, width) -> a score for each, (batch, anchors, 1)."""
        width = self.config.width
        keys = F.affine(anchors, _weights("attention/key", width, width), base_axis=2)
        query = F.affine(self.hidden, _weights("attention/query", width, width))
        both = F.tanh(keys + F.reshape(query, (self.batch, 1, width)))
        return F.affine(both, _weights("attention/score", width, 1), base_axis=2)

    def _choose(self, logits: nn.Variable) -> tuple[nn.Variable, nn.Variable]:
        """(one-hot choices, log-probabilities), both like logits: (batch, decisions, options)."""
        _, count, options = logits.shape
        made = sum(record[0].shape[1] for record in self._records)
        logits = self.config.logit_bound * F.tanh(logits / self.config.temperature)
        noisy = detach(logits) + self._noise[:, made : made + count, :options]
        index = F.max(noisy, axis=2, keepdims=True, only_index=True)
        chosen = F.equal(index, constant(np.arange(options)[None, None]))
        log_p = F.log_softmax(logits, axis=2)
        terms = (chosen * log_p, -F.exp(log_p) * log_p)
        self._records.append((index[:, :, 0], *(F.sum(term, axis=2) for term in terms)))
        return chosen, log_p


def _weights(name: str, rows: int, columns: int, variance: float | None = None) -> nn.Variable:
    """With the paper's ±0.1, all steps look alike, and the policy settles on one choice for all."""
    limit = math.sqrt(3 * (variance or 2 / rows))
    return get_parameter_or_create(name, (rows, columns), UniformInitializer((-limit, limit)))
