"""An agent in training: its networks on an engine, which explore and are updated."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Callable

import numpy as np

from nnabla_core import Checkpoint, Engine, Step
from nnabla_core.run import transfer_weights
from rl_agents.algorithms import ALGORITHMS
from rl_agents.algorithms.base import Learner, Networks
from rl_agents.config import AgentConfig
from rl_agents.environments.observations import Observation
from rl_agents.environments.spaces import Spaces
from rl_agents.experience.buffer import Transitions
from rl_agents.model import Policy
from rl_agents.transfer import named_axes


class Agent:
    """Builds an algorithm's graphs, and feeds them arrays in the environment's units."""

    def __init__(
        self, engine: Engine, spaces: Spaces, config: AgentConfig, progress: Callable[[], float]
    ) -> None:
        """`progress` gives the share of the run that is done."""
        self._engine = engine
        self._config = config
        self._spaces = spaces
        self.networks = Networks(engine, spaces, config.model)
        self.encoder = self.networks.encoder
        algorithm = ALGORITHMS.build(config.algorithm, self.networks)
        self.actor = algorithm.actor

        learner = Learner(self.networks, config.train, progress)
        steps = [*learner.first_steps, *algorithm.steps(learner)]
        self.update = engine.compile(*steps, repeat=config.train.updates)
        """One round of updates, on `batches`. On XLA it goes on while the caller works."""

        copies = config.env.count
        # Under hindsight, the normaliser also sees each observation with its achieved goal.
        seen = self.encoder.inputs(copies if config.her.strategy == "none" else 2 * copies)
        outputs = {"action": self.actor.explore(self.encoder.features(seen))}
        explore = Step("explore", seen, outputs, assigns=self.encoder.observe(seen))
        self._explore = engine.compile(explore)
        self.policy = Policy(engine, self.actor, self.encoder, spaces, config)

    def start(self, source: Checkpoint | None) -> None:
        """Take any source's weights, and begin with each target equal to its network."""
        if source is not None:
            # A source that did not normalise its rewards has no unit, which equals one of 1.
            weights = {"reward_unit/unit": np.ones((1, 1)), **source.state}
            old = Spaces.from_facts(source.facts)
            axes = named_axes(old, self._spaces, self.networks, self._engine)
            transfer_weights(self._engine, weights, axes)
        for target, network in self.networks.targets:
            self._engine.write(self._engine.read(network), target)
        self.read_origins()

    def calibrate(self, seen: Observation) -> None:
        """Suit the encoder to the units of these observations, unless that has been done."""
        state = self._engine.read()
        arrays = {part.name: part.for_network(seen[part.name]) for part in self.encoder.parts}
        changes = self.encoder.calibrated(arrays, state, self._config.model.normalise is True)
        self._engine.write({**state, **changes})
        self.read_origins()

    def read_origins(self) -> None:
        """Copy from the engine the offsets that the encoder subtracts on the host.

        Call this whenever the engine's state has been replaced.
        """
        self.encoder.read_origins(self._engine.read())

    def explore(self, iteration: int, seen: Observation) -> Any:
        """An action for each row, perhaps still on the device. The normaliser sees the rows."""
        return self._explore(iteration, **self.encoder.arrays(seen))["action"]

    def batches(
        self, shares: Sequence[Transitions], random: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """The inputs of `update`, each (updates, batch, ...)."""
        inputs = [self._inputs(share, random) for share in shares]
        if len(inputs) == 1:
            return inputs[0]
        return {name: np.concatenate([one[name] for one in inputs], axis=1) for name in inputs[0]}

    def _inputs(self, drawn: Transitions, random: np.random.Generator) -> dict[str, np.ndarray]:
        observation = self.encoder.augmented(self.encoder.arrays(drawn.observation), random)
        following = self.encoder.augmented(self.encoder.arrays(drawn.next_observation), random)
        return {
            **observation,
            "action": drawn.action,
            "reward": drawn.reward,
            **{f"next_{name}": array for name, array in following.items()},
            "discount": drawn.discount,
        }
