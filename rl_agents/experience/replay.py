"""Batches for the updates, from the agent's own experience and from demonstrations."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from nnabla_core import UserError
from nnabla_core.run import under
from rl_agents.config import AgentConfig
from rl_agents.environments.observations import Observation
from rl_agents.environments.pool import Environments
from rl_agents.experience.buffer import ReplayBuffer, Transitions
from rl_agents.experience.demonstrations import fingerprint, read_demonstrations
from rl_agents.experience.hindsight import Hindsight, with_achieved_goals

_MOST_SURVEYED_ROWS = 10_000
_MOST_SURVEYED_NUMBERS = 10**7


class Replay:
    """The replay buffer and any demonstrations, each with its share of a batch."""

    def __init__(self, config: AgentConfig, environments: Environments) -> None:
        self._config = config.train
        spaces = environments.spaces
        uses_hindsight = config.her.strategy != "none"
        if uses_hindsight and environments.vector is not None:
            raise UserError(
                "her.strategy cannot use a VectorEnv. Give one environment and env.count."
            )
        size = config.train.batch_size
        self.buffer = ReplayBuffer(config.train.buffer_size, spaces, config.env.count)
        self.demonstrations = None
        self.fingerprint = "no demonstrations"
        self._batch_rows = {self.buffer: size}
        path = config.demonstrations.path
        if path is not None:
            self.demonstrations = read_demonstrations(path, spaces, uses_hindsight)
            self.fingerprint = fingerprint(self.demonstrations)
        self._recorded = None
        """The demonstrations of a controller. Unlike those of a file, checkpoints hold them."""
        if config.demonstrations.controller is not None:
            self._recorded = ReplayBuffer(config.demonstrations.steps, spaces)
            self.demonstrations = self._recorded
        if self.demonstrations is not None:
            share = 1 if config.demonstrations.offline else config.demonstrations.share
            recorded = round(share * size)
            self._batch_rows = {self.buffer: size - recorded, self.demonstrations: recorded}
        self.hindsight = None
        if uses_hindsight:
            env = environments.copies[0]
            self.hindsight = Hindsight(config.her, list(self._batch_rows), env, config.train.gamma)

    def check_demonstrations(self) -> None:
        """Refuse demonstrations that hindsight would give wrong rewards."""
        if self.hindsight is not None and self.demonstrations is not None:
            self.hindsight.check_rewards(self.demonstrations)

    def can_sample(self) -> bool:
        """Whether each buffer that has a share of the batch holds a transition."""
        return all(len(buffer) for buffer, rows in self._batch_rows.items() if rows)

    def sample(self, random: np.random.Generator) -> list[Transitions]:
        """Each buffer's share of the batches of one round, as arrays (updates, rows, ...)."""
        config = self._config
        shares = []
        for buffer, count in self._batch_rows.items():
            if count:
                rows = random.integers(len(buffer), size=(config.updates, count))
                shares.append(buffer.transitions(rows, config.gamma, config.n_step))
                if self.hindsight is not None:
                    self.hindsight.relabel(buffer, rows, shares[-1], random)
        return shares

    def as_replayed(self, seen: Observation) -> Observation:
        """A batch of observations, followed by any others that updates will make of them."""
        return seen if self.hindsight is None else with_achieved_goals(seen)

    def survey(self) -> Observation:
        """An even sample of the observations so far, as updates will meet them."""
        numbers = sum(math.prod(part.network_shape) for part in self.buffer.spaces.parts)
        most = min(_MOST_SURVEYED_ROWS, math.ceil(_MOST_SURVEYED_NUMBERS / numbers))
        samples = []
        for buffer in filter(len, self._batch_rows):
            count = min(len(buffer), most)
            samples.append(buffer.observation(np.arange(count) * len(buffer) // count))
        joined = {name: np.concatenate([one[name] for one in samples]) for name in samples[0]}
        return self.as_replayed(joined)

    def largest_value(self) -> float:
        """The most that rewards of the sizes seen so far can add up to, in size."""
        sizes = [np.abs(b.columns["reward"][: len(b)]).max(initial=0) for b in self._batch_rows]
        return float(max(sizes)) / (1 - self._config.gamma) if self._config.gamma < 1 else math.inf

    def save(self) -> dict[str, np.ndarray]:
        """The replay buffer, a controller's steps, and what hindsight has learned."""
        saved = {f"replay/{name}": array for name, array in self.buffer.save().items()}
        if self._recorded is not None:
            saved.update({f"controller/{name}": x for name, x in self._recorded.save().items()})
        return saved if self.hindsight is None else {**saved, "hindsight": self.hindsight.save()}

    def restore(self, saved: Mapping[str, np.ndarray]) -> None:
        """Take back what `save` gave."""
        self.buffer.restore(under("replay/", saved))
        if self._recorded is not None:
            self._recorded.restore(under("controller/", saved))
        if self.hindsight is not None:
            self.hindsight.restore(saved["hindsight"])
