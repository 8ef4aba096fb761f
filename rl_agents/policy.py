"""A trained actor, ready to act in its environment's own units."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import nnabla as nn
import nnabla.functions as F
import numpy as np

from nnabla_core import Engine, Step, UserError, constant, open_checkpoint
from nnabla_core.export import save_nnp
from rl_agents.algorithms import ALGORITHMS
from rl_agents.config import AgentConfig
from rl_agents.networks import Actor
from rl_agents.normaliser import Normaliser
from rl_agents.spaces import Spaces


class Policy:
    """Deterministic. Acting changes nothing, not even the normaliser."""

    def __init__(
        self,
        engine: Engine,
        actor: Actor,
        normaliser: Normaliser,
        spaces: Spaces,
        config: AgentConfig,
    ) -> None:
        self.engine, self.spaces, self.config = engine, spaces, config
        self._observation = nn.Variable((1, spaces.observation_size))
        self._action = actor(normaliser(self._observation))
        step = Step("act", {"observation": self._observation}, {"action": self._action})
        self._act = engine.compile(step)

    def act(self, observation: Any) -> np.ndarray:
        """The action for one observation, as the environment gives and takes them.

        An array of several observations from a Box gives an array of actions.
        """
        is_batch = self.spaces.is_batch(observation)
        rows = [self.spaces.flatten(one) for one in (observation if is_batch else [observation])]
        if not np.isfinite(rows).all():
            raise UserError(f"The observation {observation!r:.120} holds NaN or infinity.")
        actions = np.reshape([self.act_flat(row) for row in rows], (-1, self.spaces.action_size))
        return self.spaces.to_environment(actions if is_batch else actions[0])

    def act_flat(self, observation: np.ndarray) -> np.ndarray:
        """A flattened observation -> a flat action in [-1, 1]."""
        return np.asarray(self._act(observation=observation[None])["action"])[0]

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write an .nnp: flattened observations -> flat actions in the environment's units."""
        action = constant([self.spaces.centre]) + constant([self.spaces.radius]) * self._action
        # Rounding could leave the bounds by one bit.
        action = F.maximum2(action, constant([self.spaces.low]))
        action = F.minimum2(action, constant([self.spaces.high]))
        inputs = {"observation": self._observation}
        save_nnp(Path(path), "policy", inputs, {"action": action}, self.engine)


def load(run: str | os.PathLike[str], engine: str = "auto", device: str = "auto") -> Policy:
    """The last policy of a run's folder, or that of one file, such as RUN/best.h5.

    The environment is not made, so its code need not be installed.
    """
    checkpoint = open_checkpoint(run, AgentConfig.kind)
    config, spaces = checkpoint.settings(AgentConfig), Spaces(**checkpoint.facts["env.id"])
    runner, features = Engine(engine, device), spaces.observation_size
    actor_type = ALGORITHMS[config.algorithm].actor_type
    actor = actor_type(runner.scope("actor"), features, config.model.hidden, spaces.action_size)
    normaliser = Normaliser(runner.scope("normaliser"), features, config.model.normalise)
    for scope in runner.scopes():
        runner.write(checkpoint.weights(scope.name), scope)
    return Policy(runner, actor, normaliser, spaces, config)
