"""Hindsight experience replay (Andrychowicz et al. 2017, sections 3.2 and 4.5)."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np

from nnabla_core import UserError
from rl_agents.config import HindsightConfig
from rl_agents.environments.instance import Instance
from rl_agents.experience.buffer import NO_ROW, ReplayBuffer, Transitions

_ACHIEVED = "observation/achieved_goal"
_DESIRED = "observation/desired_goal"


def has_goals(env: Instance) -> bool:
    """Whether the environment follows Gymnasium's interface for goals."""
    shapes = {part.name: part.shape for part in env.spaces.parts if not part.choices}
    has_parts = _ACHIEVED in shapes and shapes[_ACHIEVED] == shapes.get(_DESIRED)
    return has_parts and env.has("compute_reward")


class Hindsight:
    """Relabels sampled transitions with goals that were achieved later in their episodes."""

    def __init__(
        self, config: HindsightConfig, buffer: ReplayBuffer, env: Instance, gamma: float
    ) -> None:
        """`env` computes the rewards of the new goals."""
        if not has_goals(env):
            raise UserError(
                f"her.strategy={config.strategy} needs a goal environment: a Dict with the Boxes "
                "achieved_goal and desired_goal, and compute_reward(achieved, desired, info)."
            )
        self._config = config
        self._buffer = buffer
        self._achieved = [part for part in buffer.spaces.parts if part.name == _ACHIEVED]
        self._env = env
        self._gamma = gamma
        self._recomputes_termination = env.has("compute_terminated")
        # These follow from the buffer's links, so a checkpoint need not hold them.
        self._places: dict[int, tuple[list[int], int]] = {}
        """For each row, (the rows of its episode, its position among them)."""
        self._indexed = 0

    def relabel(self, rows: np.ndarray, drawn: Transitions, random: np.random.Generator) -> None:
        """Change the goals, rewards and discounts of a share of these one-step transitions."""
        chosen = random.random(rows.shape) < self._config.share
        if not chosen.any():
            return
        later = self._later_rows(rows[chosen], random)
        goals = self._buffer.next_observation(later, self._achieved)[_ACHIEVED]
        drawn.observation[_DESIRED][chosen] = goals
        drawn.next_observation[_DESIRED][chosen] = goals
        achieved = drawn.next_observation[_ACHIEVED][chosen]
        drawn.reward[chosen, 0] = self._env.apply(_on_goals, "compute_reward", achieved, goals)
        if self._recomputes_termination:
            terminated = self._env.apply(_on_goals, "compute_terminated", achieved, goals)
            drawn.discount[chosen, 0] = np.where(terminated, 0, self._gamma)

    def _later_rows(self, rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
        self._index_new_rows()
        places = [self._places[row] for row in rows.tolist()]
        if self._config.strategy == "final":
            return np.array([episode[-1] for episode, _ in places])
        ahead = random.integers([len(episode) - position for episode, position in places])
        return np.array([episode[position + k] for (episode, position), k in zip(places, ahead)])

    def _index_new_rows(self) -> None:
        buffer = self._buffer
        for count in range(max(self._indexed, buffer.added - buffer.capacity), buffer.added):
            row = count % buffer.capacity
            previous = int(buffer.predecessors[row])
            episode = [] if previous == NO_ROW else self._places[previous][0]
            self._places[row] = (episode, len(episode))
            episode.append(row)
        self._indexed = buffer.added


def _on_goals(env: Any, method: str, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
    """One number for each pair of goals. Info is not stored, so the method gets empty dicts.

    Gymnasium's goal interface asks these methods to take batches, but many take only one pair.
    """
    compute: Callable[..., Any] = env.get_wrapper_attr(method)
    count = len(achieved)
    if count not in achieved.shape[1:]:  # or a result for the wrong axis would look right
        try:
            together = np.asarray(compute(achieved, desired, np.full(count, {})))
        except (TypeError, ValueError, IndexError):  # a true fault is raised again below
            together = np.empty(0)
        if together.shape == (count,):
            return together
    return np.reshape([compute(one, goal, {}) for one, goal in zip(achieved, desired)], count)
