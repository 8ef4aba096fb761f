"""The evaluations of a training run: scores, and a film."""

from __future__ import annotations

from functools import partial

import numpy as np

from nnabla_core import Evaluation, UserError
from nnabla_core.io import warn
from rl_agents.config import EvalConfig
from rl_agents.environments.instance import Instance
from rl_agents.environments.pool import Environments
from rl_agents.evaluation import evaluate, scores_of
from rl_agents.filming import check_can_draw, film, open_for_filming
from rl_agents.model import Policy


class Evaluator:
    """Plays the policy that is being trained."""

    def __init__(self, policy: Policy, environments: Environments, config: EvalConfig) -> None:
        self._policy = policy
        self._environments = environments
        self._config = config
        # A film is one more episode, which a real machine is spared.
        self._is_filming = config.gif and not environments.maker.config.real_time

    def evaluate(self, env: Instance) -> Evaluation:
        """Play without noise in this instance. The merit is the mean return."""
        episodes = evaluate(self._policy, env, self._config, key_prefix="eval.")
        scores = scores_of(episodes)
        # A return that a NaN cut short could beat an honest one.
        is_sound = all(episode.ending != "not finite" for episode in episodes)
        merit = scores["return/evaluation"] if is_sound else None
        return Evaluation(scores, self._pictures(env) if self._is_filming else {}, merit)

    def _pictures(self, env: Instance) -> dict[str, np.ndarray]:
        config = self._config
        environments = self._environments
        shoot = partial(film, seed=config.seed, max_steps=config.max_steps, seconds=5, side=250)
        try:
            check_can_draw(env)
            if environments.evaluates_in_training or env.attribute("render_mode") == "rgb_array":
                return {"episode": shoot(self._policy, env)}
            with open_for_filming(environments.maker, environments.seed) as drawing:
                return {"episode": shoot(self._policy, drawing)}
        except UserError as error:
            warn(f"{error} Training goes on without GIFs; eval.gif=false skips the attempt.")
            self._is_filming = False
            return {}
