"""Hindsight experience replay (Andrychowicz et al. 2017, sections 3.2 and 4.5)."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from nnabla_core import UserError
from rl_agents.config import HindsightConfig
from rl_agents.environments.instance import Instance, LocalInstance
from rl_agents.environments.observations import Observation
from rl_agents.environments.wrappers import chain_of
from rl_agents.experience.buffer import NO_ROW, ReplayBuffer, Transitions

_ACHIEVED = "observation/achieved_goal"
_DESIRED = "observation/desired_goal"
_REWARD = "compute_reward"
_TERMINATED = "compute_terminated"
_STEPS_AT_A_TIME = 64  # new steps are examined together, unless one of them is terminal


class Attempts(NamedTuple):
    """Steps toward goals: the arguments of an environment's compute_reward, a row for each."""

    achieved: np.ndarray
    desired: np.ndarray
    infos: list[dict[str, Any]]


def has_goals(env: Instance) -> bool:
    """Whether the environment follows Gymnasium's interface for goals."""
    shapes = {part.name: part.shape for part in env.spaces.parts if not part.choices}
    has_parts = _ACHIEVED in shapes and shapes[_ACHIEVED] == shapes.get(_DESIRED)
    return has_parts and env.call(_offers, _REWARD)


def with_achieved_goals(seen: Observation) -> Observation:
    """A batch of observations, and then the same with what each achieved as its goal."""
    relabelled = {**seen, _DESIRED: seen[_ACHIEVED]}
    return {name: np.concatenate([seen[name], relabelled[name]]) for name in seen}


class Hindsight:
    """Relabels sampled transitions with goals that were achieved later in their episodes.

    Without compute_terminated, whether a goal ends an episode is learned from the real steps. A
    step's gap is the reward that it lacks of an exact hit. If steps have terminated at smaller gaps
    than any step that went on, then a relabelled step within those gaps is terminal too.
    """

    def __init__(
        self, config: HindsightConfig, buffers: Sequence[ReplayBuffer], env: Instance, gamma: float
    ) -> None:
        """`env` computes the rewards of the new goals."""
        if not has_goals(env):
            raise UserError(
                f"her.strategy={config.strategy} needs a goal environment: a Dict with the Boxes "
                "achieved_goal and desired_goal, and compute_reward(achieved, desired, info)."
            )
        self._config = config
        self._env = env
        self._gamma = gamma
        self._episodes = {buffer: _EpisodeIndex(buffer) for buffer in buffers}
        self._computes_termination = env.call(_offers, _TERMINATED)
        self._takes_batches: dict[str, bool] = {}
        self._examined = dict.fromkeys(buffers, 0)
        self._least_gap_going_on = np.inf
        self._largest_terminal_gap = -np.inf

    def relabel(
        self,
        buffer: ReplayBuffer,
        rows: np.ndarray,
        drawn: Transitions,
        random: np.random.Generator,
    ) -> None:
        """Change the goals, rewards and discounts of a share of these one-step transitions."""
        chosen = random.random(rows.shape) < self._config.share
        if not chosen.any():
            return
        rows = rows[chosen]
        later = self._episodes[buffer].later_rows(rows, self._config.strategy, random)
        goals = _goals(buffer, later, _ACHIEVED)
        for observation in (drawn.observation, drawn.next_observation):
            dtype = np.result_type(observation[_DESIRED], goals)
            observation[_DESIRED] = observation[_DESIRED].astype(dtype, copy=False)
            observation[_DESIRED][chosen] = goals

        infos = [buffer.infos.get(row, {}) for row in rows.tolist()]
        attempts = Attempts(drawn.next_observation[_ACHIEVED][chosen], goals, infos)
        rewards = self._compute(_REWARD, attempts)
        drawn.reward[chosen, 0] = self._env.call(_through_wrappers, rewards)
        terminated = self._terminations(buffer, rows, attempts, rewards)
        drawn.discount[chosen, 0] = np.where(terminated, 0, self._gamma)

    def check_rewards(self, demonstrations: ReplayBuffer) -> None:
        """Refuse recorded steps whose rewards compute_reward does not repeat."""
        rows = np.unique(np.linspace(0, len(demonstrations) - 1, 1000).astype(int))
        recorded = demonstrations.columns["reward"][rows]
        computed = self._compute(_REWARD, _attempts(demonstrations, rows))
        tolerance = 1e-3 * np.abs(recorded).max()
        for rewards in (computed, self._env.call(_through_wrappers, computed)):
            if np.isclose(rewards, recorded, atol=tolerance).mean() > 0.99:  # rounding at an edge
                return
        raise UserError(
            "The demonstrations' rewards are not what compute_reward gives for their goals. If it "
            "reads info, record each key as an array infos/KEY. Or set her.strategy=none."
        )

    def save(self) -> np.ndarray:
        """What has been learned of where episodes end."""
        gaps = [self._least_gap_going_on, self._largest_terminal_gap]
        return np.array([*gaps, *self._examined.values()], np.float64)

    def restore(self, saved: np.ndarray) -> None:
        """Take back what `save` gave."""
        self._least_gap_going_on, self._largest_terminal_gap, *examined = saved.tolist()
        self._examined.update(zip(self._episodes, map(int, examined)))

    def _terminations(
        self, buffer: ReplayBuffer, rows: np.ndarray, attempts: Attempts, rewards: np.ndarray
    ) -> np.ndarray:
        """Whether each step ends its episode under its new goal. A crash stays terminal."""
        terminated = buffer.columns["terminated"][rows]
        if self._computes_termination:
            if terminated.any():
                at_own_goal = self._compute(_TERMINATED, _attempts(buffer, rows[terminated]))
                terminated[terminated] = at_own_goal == 0
            return terminated | (self._compute(_TERMINATED, attempts) != 0)
        self._examine_new_steps()
        if self._largest_terminal_gap == -np.inf:
            return terminated
        return terminated | (self._gaps(attempts, rewards) <= self._largest_terminal_gap)

    def _examine_new_steps(self) -> None:
        if self._least_gap_going_on <= 0:  # an episode has gone on from its goal
            return
        for buffer, examined in self._examined.items():
            rows = buffer.rows_since(examined)
            terminated = buffer.columns["terminated"][rows]
            if len(rows) < _STEPS_AT_A_TIME and not terminated.any():
                continue
            attempts = _attempts(buffer, rows)
            gaps = self._gaps(attempts, self._compute(_REWARD, attempts))
            least = gaps[~terminated].min(initial=self._least_gap_going_on)
            terminal = np.append(gaps[terminated], self._largest_terminal_gap)
            self._least_gap_going_on = least
            self._largest_terminal_gap = terminal[terminal < least].max(initial=-np.inf)
            self._examined[buffer] = buffer.added

    def _gaps(self, attempts: Attempts, rewards: np.ndarray) -> np.ndarray:
        hits = self._compute(_REWARD, attempts._replace(achieved=attempts.desired))
        # A cost from info cancels, but for its rounding.
        return np.where(np.isclose(hits, rewards, rtol=1e-6, atol=0), 0, hits - rewards)

    def _compute(self, method: str, attempts: Attempts) -> np.ndarray:
        as_batch = self._takes_batches.get(method)
        if as_batch is None:
            as_batch = self._env.call(_takes_batches, method, attempts)
            if len(attempts.infos) > attempts.achieved[0].size:  # or axes could be mistaken
                self._takes_batches[method] = as_batch
        return self._env.call(_computed, method, attempts, as_batch)


class _EpisodeIndex:
    """The episodes of a buffer's rows. They follow from its links, so they are not saved."""

    def __init__(self, buffer: ReplayBuffer) -> None:
        self._buffer = buffer
        self._places: dict[int, tuple[list[int], int]] = {}
        """For each row, (the rows of its episode, its position among them)."""
        self._indexed = 0

    def later_rows(
        self, rows: np.ndarray, strategy: str, random: np.random.Generator
    ) -> np.ndarray:
        for row in self._buffer.rows_since(self._indexed).tolist():
            previous = int(self._buffer.predecessors[row])
            episode = [] if previous == NO_ROW else self._places[previous][0]
            self._places[row] = (episode, len(episode))
            episode.append(row)
        self._indexed = self._buffer.added

        places = [self._places[row] for row in rows.tolist()]
        if strategy == "final":
            return np.array([episode[-1] for episode, _ in places])
        ahead = random.integers([len(episode) - position for episode, position in places])
        return np.array([episode[position + k] for (episode, position), k in zip(places, ahead)])


def _goals(buffer: ReplayBuffer, rows: np.ndarray, name: str) -> np.ndarray:
    parts = [part for part in buffer.spaces.parts if part.name == name]
    return buffer.next_observation(rows, parts)[name]


def _attempts(buffer: ReplayBuffer, rows: np.ndarray) -> Attempts:
    """The steps in these rows, with the goals that they really had."""
    infos = [buffer.infos.get(row, {}) for row in rows.tolist()]
    return Attempts(_goals(buffer, rows, _ACHIEVED), _goals(buffer, rows, _DESIRED), infos)


# These run in the environment's process.


def _offers(instance: LocalInstance, method: str) -> bool:
    return instance.env.has_wrapper_attr(method)


def _computed(
    instance: LocalInstance, method: str, attempts: Attempts, as_batch: bool
) -> np.ndarray:
    compute = instance.env.get_wrapper_attr(method)
    if as_batch:
        results = compute(attempts.achieved, attempts.desired, np.array(attempts.infos, object))
    else:
        results = [compute(*attempt) for attempt in zip(*attempts)]
    return np.asarray(results, np.float64).reshape(len(attempts.infos))


def _takes_batches(instance: LocalInstance, method: str, attempts: Attempts) -> bool:
    """Gymnasium's goal interface asks for batches, but many methods are right only for one row."""
    results = {}
    for as_batch in (False, True):
        # If both fail, the caller's own attempt raises the error.
        with contextlib.suppress(TypeError, ValueError, LookupError, AttributeError):
            results[as_batch] = _computed(instance, method, attempts, as_batch)
    if len(results) < 2:
        return True in results
    return np.allclose(results[True], results[False], rtol=1e-5, atol=0)


def _through_wrappers(instance: LocalInstance, rewards: np.ndarray) -> np.ndarray:
    """Computed rewards, changed as the wrappers around compute_reward change a step's."""
    chain = chain_of(instance.env)
    owner = next(depth for depth, link in enumerate(chain) if hasattr(link, _REWARD))
    for wrapper in reversed(chain[:owner]):
        if isinstance(wrapper, gym.RewardWrapper):
            rewards = np.array([wrapper.reward(reward) for reward in rewards], np.float64)
        elif isinstance(wrapper, gym.wrappers.NormalizeReward):
            rewards = rewards / np.sqrt(wrapper.return_rms.var + wrapper.epsilon)
    return rewards
