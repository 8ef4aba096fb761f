"""One running instance of an environment, as the agents see it."""

from __future__ import annotations

import contextlib
import random
import traceback
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Callable, NamedTuple

import numpy as np

from nnabla_core import UserError
from rl_agents.environments.making import EnvMaker
from rl_agents.environments.observations import Observation
from rl_agents.environments.spaces import MASK, Spaces
from rl_agents.environments.wrappers import FrameStack, RewardNormalisers, check_holds_no_state

USUAL_MASK = "action_mask"
"""The key of info under which Gymnasium's own environments give a mask."""

_SCALARS = (int, float, np.integer, np.floating, np.bool_)
_MOST_INFO_ENTRIES = 1024  # of an array that is kept for each step


class Outcome(NamedTuple):
    """What one step gave."""

    observation: Observation
    reward: float
    terminated: bool
    truncated: bool
    own_reward: float
    """The reward in the environment's own units, before any NormalizeReward."""
    numbers: dict[str, float]
    """The finite scalars in the step's info. Nested keys are joined by dots."""
    info: dict[str, Any]
    """A copy of the plain data in the step's info, if it was asked for."""
    wrapper_state: Sequence[float]
    """The statistics of any NormalizeReward, after the step."""

    @property
    def ended(self) -> bool:
        """Whether the episode is over, for either reason."""
        return self.terminated or self.truncated


class Instance(ABC):
    """An environment in this process or in another. Actions are flat, and in [-1, 1]."""

    @property
    @abstractmethod
    def spaces(self) -> Spaces:
        """The observation and action spaces."""

    @abstractmethod
    def request(self, function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
        """Ask for `function(the LocalInstance, *arguments)`. Calling the result waits for it.

        Ask every instance before waiting for any, and their processes work at the same time.
        """

    @abstractmethod
    def close(self) -> None:
        """Release the environment."""

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function(the LocalInstance, *arguments)`, in the environment's process."""
        return self.request(function, *arguments)()

    def reset(self, seed: int) -> Observation:
        """Begin an episode."""
        return self.call(LocalInstance.reset, seed)

    def step(self, action: np.ndarray) -> Outcome:
        """Take one step."""
        return self.call(LocalInstance.step, action)


class LocalInstance(Instance):
    """An environment in this process."""

    def __init__(self, maker: EnvMaker, seed: int, copies: int = 1, **more_kwargs: Any) -> None:
        """`seed` is for the global generators, while the environment is being made.

        `copies` is for a vector entry point. This instance is then the first of them.
        """
        self._maker = maker
        self.generators = GlobalGenerators(seed)
        with self.generators:
            self.env = maker.make(copies, **more_kwargs)
        self._latest: tuple[Any, dict[str, Any]] = (None, {})
        self._seen: Observation = {}
        self.reward_normalisers = RewardNormalisers(self.env)
        try:
            config = maker.config
            own = Spaces.of(
                self.env.observation_space,
                self.env.action_space,
                config.frames,
                config.mask,
                config.history,
            )
            self._spaces = (
                own if maker.trained is None else own.read_as(maker.trained, maker.may_differ)
            )
        except UserError as error:
            self.close()
            raise UserError(f"Cannot use {maker.name}: {error}") from None

    @property
    def spaces(self) -> Spaces:
        """The observation and action spaces."""
        return self._spaces

    def request(self, function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
        """In this process, the work is done when its answer is asked for."""
        return partial(function, self, *arguments)

    def close(self) -> None:
        """Release the environment."""
        self._maker.release(self.env)

    def reset(self, seed: int) -> Observation:
        """Begin an episode."""
        with self.generators:
            self.generators.seed(seed)
            observation, info = self.env.reset(seed=seed)
        self.reward_normalisers.take_own_reward(0.0)  # a wrapper's reset may take steps
        self._seen = self._spaces.with_history(self._observe(observation, info))
        return self._seen

    def step(self, action: np.ndarray, keep_info: bool = False) -> Outcome:
        """Take one step."""
        spaces = self._spaces
        own_action = spaces.to_environment(action)
        with self.generators:
            observation, reward, terminated, truncated, info = self.env.step(own_action)
        reward = float(np.asarray(reward).item())
        seen = self._observe(observation, info, ended=terminated or truncated)
        if spaces.history > 1:
            seen = spaces.with_history(seen, self._seen, spaces.legal(action[None])[0])
        self._seen = seen
        return Outcome(
            seen,
            reward,
            bool(terminated),
            bool(truncated),
            own_reward=self.reward_normalisers.take_own_reward(reward),
            numbers=_scalars(info),
            info=plain_data(info) if keep_info else {},
            wrapper_state=self.wrapper_state(),
        )

    def try_step(self, level: float) -> Outcome:
        """Take a step with this value in each entry of the flat action, within any mask."""
        spaces = self._spaces
        given = self._latest[1].get(spaces.mask or USUAL_MASK) if spaces.actions.choices else None
        masks = None
        with contextlib.suppress(UserError):  # without env.mask, that key may hold anything
            masks = spaces.read_mask(given)[None]
        action = np.full((1, spaces.action_size), level, np.float32)
        return self.step(spaces.legal(action, masks)[0])

    def latest(self) -> tuple[Any, dict[str, Any]]:
        """The newest observation and info as the environment gave them, without env.frames."""
        observation, info = self._latest
        return self.env.frames[-1] if isinstance(self.env, FrameStack) else observation, info

    def wrapper_state(self) -> list[float]:
        """The state of the wrappers that a checkpoint must hold."""
        return self.reward_normalisers.state()

    def restore_wrappers(self, state: Sequence[float]) -> None:
        """Take back what `wrapper_state` gave."""
        self.reward_normalisers.restore(state)

    def check_wrappers(self) -> None:
        """Refuse a wrapper whose state would be missing from a trained policy."""
        with GlobalGenerators(seed=0):
            check_holds_no_state(self.env, may_try=not self._maker.config.real_time)

    def check_api(self) -> None:
        """Try a reset and a step, where an environment written for the old Gym would fail."""
        try:
            self.reset(seed=0)
            self.try_step(0)
        except (TypeError, ValueError, AssertionError) as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            raise UserError(
                f"{self._maker.name} failed in its first reset or step, at {place.filename}:"
                f"{place.lineno}: {str(error).rstrip('.')}. reset(seed=, options=) must return "
                "(observation, info), and step (observation, reward, terminated, truncated, info)."
            ) from error

    def drawing(self) -> tuple[str | None, dict[str, Any]]:
        """(the render mode; the metadata, with render_modes and render_fps)"""
        return self.env.render_mode, self.env.metadata

    def render(self) -> Any:
        """The present frame."""
        return self.env.render()

    def _observe(self, observation: Any, info: dict[str, Any], ended: bool = False) -> Observation:
        self._latest = (observation, info)
        spaces = self._spaces
        seen = spaces.split(observation)
        if spaces.mask is not None:
            seen[MASK] = spaces.read_mask(info.get(spaces.mask), may_be_empty=ended)
        return seen


class GlobalGenerators:
    """Inside `with`, `np.random.*` and `random.*` draw from this object's streams.

    An environment that uses them then repeats under a seed. It disturbs neither the other
    instances nor the user's own program.
    """

    def __init__(self, seed: int) -> None:
        self._numpy: np.random.BitGenerator = np.random.MT19937(seed)
        self._python = random.Random(seed).getstate()

    def __enter__(self) -> None:
        self._swap()

    def __exit__(self, *error: object) -> None:
        self._swap()

    def seed(self, seed: int) -> None:
        """Start both streams anew. Call this inside `with`."""
        np.random.seed(seed % 2**32)
        random.seed(seed)

    def _swap(self) -> None:
        numpy = np.random.get_bit_generator()
        python = random.getstate()
        np.random.set_bit_generator(self._numpy)
        random.setstate(self._python)
        self._numpy = numpy
        self._python = python


def plain_data(value: Any) -> Any:
    """A copy of the numbers, texts and small arrays in a value. Anything else becomes None."""
    if isinstance(value, Mapping):
        return {key: plain_data(item) for key, item in value.items() if isinstance(key, str)}
    if isinstance(value, (list, tuple)):
        return [plain_data(item) for item in value]
    if isinstance(value, np.ndarray):
        is_kept = value.dtype.kind in "biuf" and value.size <= _MOST_INFO_ENTRIES
        return value.copy() if is_kept else None
    if isinstance(value, np.generic):
        value = value.item()
    return value if isinstance(value, (int, float, str)) else None


def _scalars(info: Any, prefix: str = "") -> dict[str, float]:
    """The numbers in a step's info. The keys of nested dicts are joined by dots."""
    numbers = {}
    for key, value in info.items() if isinstance(info, Mapping) else ():
        if isinstance(value, np.ndarray) and value.size == 1:
            value = value.item()
        if not isinstance(value, _SCALARS):
            numbers.update(_scalars(value, f"{prefix}{key}."))
        else:
            numbers[f"{prefix}{key}"] = float(value)
    return numbers
