"""Train an agent: act, store, and learn from the replay buffer."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import nnabla as nn
import numpy as np
from gymnasium.vector import VectorEnv

from nnabla_core import Checkpoint, Engine, Evaluation, Step, Task, UserError, fit
from nnabla_core.progress import warn
from nnabla_core.run.checkpoint import under
from nnabla_core.seeds import random_stream
from rl_agents.algorithms import ALGORITHMS
from rl_agents.collector import Collector
from rl_agents.config import AgentConfig, NoiseConfig
from rl_agents.environments import FlatEnv, check_api, make_env, make_vector_env
from rl_agents.evaluation import evaluate, mean_and_spread
from rl_agents.filming import check_can_draw, film
from rl_agents.networks import GaussianActor
from rl_agents.noise import Noise
from rl_agents.policy import Policy
from rl_agents.replay import Replay


def train(config: AgentConfig) -> Path:
    """Train or resume, and return the run's folder."""
    with closing(make_env(config.env)) as eval_env:
        check_api(eval_env, config.env)
        if config.run.steps <= config.train.warm_up:
            warn(f"All steps lie within train.warm_up={config.train.warm_up}: nothing is learned.")
        with closing(make_vector_env(config.env)) as envs:
            return fit(config, partial(AgentTask, envs, eval_env))


class AgentTask(Task):
    def __init__(
        self, envs: VectorEnv, eval_env: FlatEnv, config: AgentConfig, engine: Engine
    ) -> None:
        self.eval_env, self.config, self.engine = eval_env, config, engine
        spaces, copies = eval_env.spaces, envs.num_envs
        sizes = spaces.observation_size, spaces.action_size
        self.replay = Replay(config.train.buffer_size, *sizes, copies)
        self.collector = Collector(envs, self.replay, config.run.seed, config.run.max_skipped)

        self.algorithm = ALGORITHMS[config.algorithm](engine.scope, *sizes, config)
        actor, normaliser = self.algorithm.actor, self.algorithm.normaliser
        self.update = engine.compile(*self.algorithm.steps(), repeat=config.train.updates)
        seen = nn.Variable((copies, spaces.observation_size))
        outputs = {"action": actor.explore(normaliser(seen))}
        self.explore = engine.compile(
            Step("explore", {"observation": seen}, outputs, assigns=normaliser.updates(seen))
        )
        self.policy = Policy(engine, actor, normaliser, spaces, config)
        is_stochastic = isinstance(actor, GaussianActor)
        self.noise = _noise(config.noise, (copies, spaces.action_size), is_stochastic)
        self._filming = config.eval.gif

    def start(self, source: Checkpoint | None) -> None:
        super().start(source)
        self.engine.compile(self.algorithm.move_targets(rate=1.0))()
        self.collector.start()

    def advance(self, iteration: int) -> dict[str, Any]:
        train, random = self.config.train, random_stream(self.config.run.seed, "agent", iteration)
        rounds, waiting = divmod(iteration - train.warm_up, train.update_every)
        learning = rounds >= 0 and not waiting and len(self.replay) > 0
        # The update is started before the environments step, so that the two overlap.
        batches = self._sample(random) if learning else {}
        proposed = self.explore(iteration, observation=self.collector.observations)["action"]
        losses = self.update(rounds * train.updates, **batches) if learning else {}

        if iteration < train.warm_up:
            actions = random.uniform(-1, 1, proposed.shape)
        else:
            actions = self.noise.perturb(np.asarray(proposed), random)
        ended, figures = self.collector.step(actions)
        self.noise.restart(ended)
        return {**losses, **figures}

    def evaluate(self, step: int) -> Evaluation:
        episodes = evaluate(self.policy, self.eval_env, self.config.eval, key_prefix="eval.")
        mean, spread = mean_and_spread(episodes)
        # A return that a NaN cut short could beat an honest one.
        is_sound = all(episode.ending != "not finite" for episode in episodes)
        scores = {"return/evaluation": mean, "return_spread": spread}
        return Evaluation(scores, self._pictures(), merit=mean if is_sound else None)

    def facts(self) -> dict[str, Any]:
        return {"env.id": self.eval_env.spaces.layouts}

    def save(self) -> dict[str, np.ndarray]:
        parts = {"replay": self.replay.save(), "collector": self.collector.save()}
        saved = {f"{p}/{name}": a for p, arrays in parts.items() for name, a in arrays.items()}
        return {**saved, "noise": self.noise.state}

    def restore(self, saved: Mapping[str, np.ndarray]) -> None:
        self.replay.restore(under("replay/", saved))
        self.noise.state = saved["noise"].copy()
        self.noise.restart(self.collector.restore(under("collector/", saved)))

    def _sample(self, random: np.random.Generator) -> dict[str, np.ndarray]:
        train = self.config.train
        rows = random.integers(len(self.replay), size=(train.updates, train.batch_size))
        return self.replay.transitions(rows, train.gamma, train.n_step)

    def _pictures(self) -> dict[str, np.ndarray]:
        if not self._filming:
            return {}
        env, settings = self.config.env, self.config.eval
        try:
            check_can_draw(self.eval_env)
            frames = film(self.policy, env, settings.seed, settings.max_steps, seconds=5, side=250)
        except UserError as error:
            warn(f"{error} Training goes on without GIFs; eval.gif=false skips the attempt.")
            self._filming = False
            return {}
        return {"episode": frames}


def _noise(config: NoiseConfig, shape: tuple[int, int], actor_is_stochastic: bool) -> Noise:
    if config.kind == "ou":
        return Noise.ornstein_uhlenbeck(shape, config.sigma, config.theta, config.dt)
    is_silent = config.kind == "none" or (config.kind == "auto" and actor_is_stochastic)
    return Noise.gaussian(shape, 0.0 if is_silent else config.sigma)
