"""Rounds of updates: when they are due, and the batches that they get."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nnabla_core import Engine, Step
from rl_agents.config import TrainConfig
from rl_agents.encoders import Encoder
from rl_agents.experience.buffer import ReplayBuffer
from rl_agents.experience.hindsight import Hindsight


class Source(NamedTuple):
    """A buffer, how many rows of each batch it supplies, and what relabels their goals."""

    buffer: ReplayBuffer
    rows: int
    hindsight: Hindsight | None


class Updates:
    """Runs an algorithm's steps on batches from the replay buffer and the demonstrations."""

    def __init__(
        self,
        engine: Engine,
        steps: Sequence[Step],
        sources: Sequence[Source],
        encoder: Encoder,
        config: TrainConfig,
        first_iteration: int,
    ) -> None:
        self.compiled = engine.compile(*steps, repeat=config.updates)
        self._sources = [source for source in sources if source.rows]
        self._encoder = encoder
        self._config = config
        self._first_iteration = first_iteration

    def is_due(self, iteration: int) -> bool:
        """Whether this iteration has a round."""
        since = iteration - self._first_iteration
        is_time = since >= 0 and since % self._config.update_every == 0
        return is_time and all(len(source.buffer) for source in self._sources)

    def sample(self, random: np.random.Generator) -> dict[str, np.ndarray]:
        """The inputs of one round, each (updates, batch, ...)."""
        drawn = [self._sample_from(source, random) for source in self._sources]
        if len(drawn) == 1:
            return drawn[0]
        return {name: np.concatenate([part[name] for part in drawn], axis=1) for name in drawn[0]}

    def run(self, iteration: int, batches: dict[str, np.ndarray]) -> dict[str, Any]:
        """Start this iteration's round. On XLA it goes on while the caller does other work."""
        rounds = (iteration - self._first_iteration) // self._config.update_every
        return self.compiled(rounds * self._config.updates, **batches)

    def _sample_from(self, source: Source, random: np.random.Generator) -> dict[str, np.ndarray]:
        config = self._config
        rows = random.integers(len(source.buffer), size=(config.updates, source.rows))
        drawn = source.buffer.transitions(rows, config.gamma, config.n_step)
        if source.hindsight is not None:
            source.hindsight.relabel(rows, drawn, random)
        for_network = source.buffer.spaces.for_network
        observation = self._encoder.augmented(for_network(drawn.observation), random)
        following = self._encoder.augmented(for_network(drawn.next_observation), random)
        return {
            **observation,
            "action": drawn.action,
            "reward": drawn.reward,
            **{f"next_{name}": array for name, array in following.items()},
            "discount": drawn.discount,
        }
