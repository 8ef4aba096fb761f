"""ENAS's controller: an LSTM that samples architectures, trained by REINFORCE."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any

import nnabla as nn
import nnabla.functions as F
import numpy as np
from pydantic import Field

from enas.networks.rollout import Rollout
from enas.searchers.searcher import Rewards, Searcher
from enas.spaces.space import Space
from nnabla_core import Adam, Engine, Step, assign_all, constant
from nnabla_core.config import Count, Decay, NonNegative, Positive, Tunable
from nnabla_core.data import random_stream
from nnabla_core.graph import joined

_DECISIVE = 1e4  # noise that outweighs any logit


class LstmController(Searcher):
    """Pham et al. 2018, section 2.2."""

    class Config(Searcher.Config):
        width: Annotated[int, Field(ge=1, le=4096)] = 64
        """Units in the LSTM."""
        temperature: Positive = 5.0
        """Logits are divided by this."""
        logit_bound: Positive = 2.5
        """Then a tanh keeps them within this of 0, so that no choice dies out."""
        learning_rate: Tunable[Positive] = 0.0035
        """Adam's learning rate."""
        entropy_weight: Tunable[NonNegative] = 1e-4
        """Weight of the bonus for a sample's entropy, in nats."""
        baseline_decay: Decay = 0.9
        """Decay of the moving mean reward, at each update."""
        skip_rate: Annotated[float, Field(gt=0, lt=1)] = 0.4
        """In a space with skips, the probability that each is pulled toward."""
        skip_weight: Tunable[NonNegative] = 0.1
        """The weight of that pull, a mean KL divergence."""
        batch_size: Annotated[int, Field(ge=1, le=4096)] = 8
        """Architectures in each update. They are scored on one batch of validation images."""
        updates: Annotated[int, Field(ge=1, le=10_000)] = 10
        """Updates in each round."""
        every: Count = 100
        """Iterations of the shared weights before each round."""

    config: Config

    def __init__(self, config: Config, space: Space, engine: Engine, seed: int = 0) -> None:
        super().__init__(config, space, engine, seed)
        self._scope = engine.scope("controller")
        self._noise = nn.Variable((config.batch_size, len(space.options), max(space.options)))
        with self._scope:
            rollout = Rollout(
                self._noise, config.width, config.temperature, config.logit_bound, config.skip_rate
            )
            space.decide(rollout)
        samples = rollout.totals()
        reinforce = self._reinforce_step(rollout, samples.log_probability, samples.entropy)
        outputs = {"decisions": samples.decisions, "log_probability": samples.log_probability}
        self._sample = engine.compile(Step("sample", {"noise": self._noise}, outputs))
        self._update = engine.compile(reinforce)

    def propose(self, random: np.random.Generator) -> Sequence[int]:
        return list(self.sample(random)[0])

    def learn(self, iteration: int, rewards: Rewards) -> dict[str, Any]:
        config = self.config
        outputs: dict[str, Any] = {}
        if (iteration + 1) % config.every == 0:
            first = iteration // config.every * config.updates
            for update in range(first, first + config.updates):
                children = self.sample(random_stream(self.seed, "controller", update))
                outputs = self.update(children, rewards(children, update))
        return outputs

    def sample(self, random: np.random.Generator) -> np.ndarray:
        """A batch of architectures, as one row of decisions each."""
        noise = random.gumbel(size=self._noise.shape)
        return np.asarray(self._sample(noise=noise)["decisions"]).astype(int)

    def log_probability(self, decisions: np.ndarray) -> np.ndarray:
        """How likely the controller is to sample each of a batch of rows."""
        return np.asarray(self._sample(noise=self._forcing(decisions))["log_probability"])

    def update(self, decisions: np.ndarray, reward: Any) -> dict[str, Any]:
        """One step of REINFORCE on a batch of rows and their rewards."""
        return self._update(noise=self._forcing(decisions), reward=reward)

    def _reinforce_step(
        self, rollout: Rollout, log_probability: nn.Variable, entropy: nn.Variable
    ) -> Step:
        config = self.config
        reward = nn.Variable((config.batch_size,))
        mean_reward = F.mean(reward, keepdims=True)
        # The first rewards start the baseline. From 0, it would praise every early sample.
        stored_baseline = self._scope.buffer("baseline", [0.0])
        started = self._scope.buffer("started", [0.0])
        baseline = started * stored_baseline + (1 - started) * mean_reward

        loss = -F.mean((reward - baseline) * log_probability + config.entropy_weight * entropy)
        outputs = {
            "reward/mean": mean_reward[0],
            "reward/baseline": baseline[0],
            "entropy": F.mean(entropy),
        }
        if rollout.skip_divergences:
            outputs["skip_penalty"] = F.mean(joined(rollout.skip_divergences))
            loss = loss + config.skip_weight * outputs["skip_penalty"]

        new_baseline = mean_reward + config.baseline_decay * (baseline - mean_reward)
        assigns = [assign_all([(stored_baseline, new_baseline), (started, constant([1.0]))])]
        inputs = {"noise": self._noise, "reward": reward}
        solver = Adam(self._scope, config.learning_rate)
        return Step("controller", inputs, outputs, loss, solver, assigns)

    def _forcing(self, decisions: np.ndarray) -> np.ndarray:
        """The noise under which the LSTM repeats these decisions."""
        return _DECISIVE * np.eye(self._noise.shape[2])[decisions]
