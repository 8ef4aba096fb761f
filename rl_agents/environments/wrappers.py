"""Wrappers: those that the settings name, the stack of frames, and those that hold state."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces, wrappers
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector.utils import batch_space

from nnabla_core import UserError
from nnabla_core.config import trusted_module
from nnabla_core.io import warn
from rl_agents.config import EnvConfig
from rl_agents.environments.arguments import unpacked

_TRIAL_STEPS = 3
_NO_VIDEOS = "env.wrappers has RecordVideo, with which a stored run could write to any folder."


class Wrapping(NamedTuple):
    """A wrapper's class, with the name and the keyword arguments that the settings give it."""

    name: str
    wrapper: type[gym.Wrapper]
    kwargs: dict[str, Any]


def find_wrappers(config: EnvConfig, has_policy: bool) -> list[Wrapping]:
    """The classes that env.wrappers names. `has_policy` is false for a run from scratch."""
    found = []
    for entry in config.wrappers:
        ((name, kwargs),) = [(entry, {})] if isinstance(entry, str) else entry.items()
        module_name, _, class_name = name.rpartition(":")
        module = trusted_module(module_name, "env.wrappers") if module_name else wrappers
        wrapper = getattr(module, class_name, None)
        if not (isinstance(wrapper, type) and issubclass(wrapper, gym.Wrapper)):
            raise UserError(
                f"env.wrappers: {module.__name__} has no subclass of gymnasium.Wrapper named by "
                f"'{name}'. Write a class of gymnasium.wrappers, or module:Class."
            )
        if wrapper is not wrappers.RecordVideo:
            found.append(Wrapping(name, wrapper, kwargs))
        elif has_policy:
            warn(f"{_NO_VIDEOS} It is left out.")
        else:
            raise UserError(f"{_NO_VIDEOS} Remove it: eval.gif and evaluate's gif= make films.")
    return found


def wrapped(env: gym.Env, wrappings: Sequence[Wrapping], frames: int) -> gym.Env:
    """The environment inside each wrapper in turn, and last inside the stack of frames."""
    _restore_spaces(env)
    for name, wrapper, kwargs in wrappings:
        try:
            env = wrapper(env, **unpacked(kwargs))
        except (gym.error.Error, TypeError, ValueError, AssertionError) as error:
            raise UserError(
                f"env.wrappers: {name} refused the environment or its arguments, {kwargs} "
                f"({type(error).__name__}: {error})."
            ) from error
        _restore_spaces(env)
    return env if frames == 1 else FrameStack(env, frames)


def chain_of(env: gym.Env) -> list[Any]:
    """The wrappers of an environment, outermost first, and last the environment itself."""
    return [env, *chain_of(env.env)] if isinstance(env, gym.Wrapper) else [env]


def with_time_limit(env: gym.Env, steps: int) -> gym.Env:
    """The environment with this time limit in place of any that it has."""
    limited = wrappers.TimeLimit(env, steps)
    kept = [link for link in chain_of(env) if not isinstance(link, wrappers.TimeLimit)]
    for outer, inner in zip([limited, *kept], kept):
        outer.env = inner
    return limited


def _restore_spaces(env: gym.Env) -> None:
    """Two of Gymnasium's wrappers drop from a space what an agent needs to know."""
    for link in reversed(chain_of(env)):
        if isinstance(link, wrappers.ClipAction):  # it says that actions have no bounds
            link.action_space = link.env.action_space
        if isinstance(link, wrappers.FrameStackObservation):  # it turns choices into numbers
            link.observation_space = _stacked_space(link.env.observation_space, link.stack_size)


class FrameStack(gym.Wrapper):
    """Like FrameStackObservation, but values are not rounded to the dtype of their space."""

    def __init__(self, env: gym.Env, frames: int) -> None:
        super().__init__(env)
        self.observation_space = _stacked_space(env.observation_space, frames)
        self._count = frames
        self.frames: deque[Any] = deque(maxlen=frames)

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        """The first observation fills the stack."""
        observation, info = self.env.reset(**options)
        self.frames.extend([copy.deepcopy(observation)] * self._count)
        return _stacked(self.env.observation_space, self.frames), info

    def step(self, action: Any) -> Any:
        """The newest frame comes last."""
        observation, *rest = self.env.step(action)
        self.frames.append(copy.deepcopy(observation))
        return _stacked(self.env.observation_space, self.frames), *rest


def _stacked(space: gym.Space, frames: Sequence[Any]) -> Any:
    if not isinstance(space, (spaces.Dict, spaces.Tuple)):
        return np.array(frames)
    members = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
    return {key: _stacked(inner, [frame[key] for frame in frames]) for key, inner in members}


def _stacked_space(space: gym.Space, frames: int) -> gym.Space:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _stacked_space(inner, frames)) for key, inner in space.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(_stacked_space(inner, frames) for inner in space)
    if isinstance(space, spaces.MultiDiscrete):
        counts = np.array([space.nvec] * frames)
        return spaces.MultiDiscrete(counts, start=np.array([space.start] * frames))
    return batch_space(space, frames)


class RewardNormalisers:
    """An environment's NormalizeReward wrappers: their state, and the rewards beneath them."""

    def __init__(self, env: gym.Env) -> None:
        self._wrappers = [w for w in chain_of(env) if isinstance(w, wrappers.NormalizeReward)]
        self._meter = None
        if self._wrappers:
            self._meter = _RewardMeter(self._wrappers[-1].env)
            self._wrappers[-1].env = self._meter

    def take_own_reward(self, reward: float) -> float:
        """The sum beneath the wrappers since the last call; `reward` if there are none."""
        if self._meter is None:
            return reward
        total = self._meter.total
        self._meter.total = 0.0
        return total

    def state(self) -> list[float]:
        """Four numbers for each wrapper."""
        numbers: list[Any] = []
        for wrapper in self._wrappers:
            moments = wrapper.return_rms
            numbers += [moments.mean, moments.var, moments.count, wrapper.discounted_reward]
        return [np.asarray(number).item() for number in numbers]

    def restore(self, state: Sequence[float]) -> None:
        """Take back what `state` gave."""
        for wrapper, numbers in zip(self._wrappers, np.reshape(state, (-1, 4))):
            moments = wrapper.return_rms
            moments.mean, moments.var, moments.count = numbers[:3]
            wrapper.discounted_reward = numbers[3:].copy()


class _RewardMeter(gym.Wrapper):
    """Sums the rewards that pass through it."""

    total = 0.0

    def step(self, action: Any) -> Any:
        observation, reward, *rest = self.env.step(action)
        self.total += float(np.asarray(reward).item())
        return observation, reward, *rest


def check_holds_no_state(env: gym.Env, may_try: bool) -> None:
    """Refuse a wrapper whose results depend on earlier episodes, other than NormalizeReward.

    With `may_try`, a copy of each of the user's own wrappers is tried on made-up episodes.
    """
    for wrapper in chain_of(env)[:-1]:
        is_own = not type(wrapper).__module__.startswith(("gymnasium.", "rl_agents."))
        is_tried = may_try and is_own and not isinstance(wrapper, wrappers.NormalizeReward)
        if isinstance(wrapper, wrappers.NormalizeObservation) or (is_tried and _remembers(wrapper)):
            raise UserError(
                f"The wrapper {type(wrapper).__name__} keeps state from one episode to the next, "
                "which evaluations, checkpoints and exports would lack. To standardise, remove it "
                "and set model.normalise=true or train.normalise_rewards=true. Clear any other "
                "state in its reset."
            )


def _remembers(wrapper: gym.Wrapper) -> bool:
    """Whether the wrapper treats one episode differently after different earlier episodes."""

    def episode_after(earlier_seed: int) -> list[Any]:
        stand_ins = dict.fromkeys(map(id, chain_of(wrapper.env)), _MadeUpEpisodes(wrapper.env))
        twin = copy.deepcopy(wrapper, stand_ins)
        np.random.seed(0)
        twin.action_space.seed(0)
        for seed in (earlier_seed, 0):
            results = [twin.reset(seed=seed)[0]]
            results += [twin.step(twin.action_space.sample())[:2] for _ in range(_TRIAL_STEPS)]
        return results

    try:
        first, again, other = map(episode_after, (1, 1, 2))
    except Exception:  # noqa: BLE001  (it needs the real environment, so nothing can be told)
        return False
    return data_equivalence(first, again, exact=True) and not data_equivalence(first, other, True)


class _MadeUpEpisodes(gym.Env):
    """Random observations and rewards, with the spaces of a real environment."""

    def __init__(self, env: gym.Env) -> None:
        self.observation_space = copy.deepcopy(env.observation_space)
        self.action_space = copy.deepcopy(env.action_space)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        return self.observation_space.sample(), self.np_random.normal(), False, False, {}
