"""A Gymnasium VectorEnv: its copies together, in any autoreset mode, or one of them alone."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Callable, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.wrappers import vector as vector_wrappers

from nnabla_core import UserError

_STATEFUL = (vector_wrappers.NormalizeObservation, vector_wrappers.NormalizeReward)
_STATEFUL_IN_A_COPY = {"NormalizeObservation": "obs_rms", "NormalizeReward": "return_rms"}


class View(NamedTuple):
    """The observations and the info of all copies, as a VectorEnv gives them."""

    observation: Any
    info: dict[str, Any]


class VectorStep(NamedTuple):
    """What a step of all copies gave. `view` has the last observation of an episode that ended."""

    view: View
    reward: np.ndarray
    terminated: np.ndarray
    ended: np.ndarray


class Copies:
    """Hides a VectorEnv's autoreset mode. After each `step`, call `restart` or `reset`."""

    def __init__(self, env: VectorEnv) -> None:
        self.env = env
        self.count = env.num_envs
        # Gymnasium's own classes write their mode into metadata that several of them may share.
        mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        if mode is None:
            raise UserError(
                "The VectorEnv does not say when it resets, so an episode's last observation is "
                "unknown. Set its metadata['autoreset_mode'] to a gymnasium.vector.AutoresetMode."
            )
        self._mode = AutoresetMode(mode)
        is_plain = type(env) in (SyncVectorEnv, AsyncVectorEnv)
        self._takes_reset_mask = is_plain or self._mode is AutoresetMode.DISABLED
        self._view = View(None, {})
        self._ended = np.zeros(self.count, bool)
        self._were_reset = self._ended
        while isinstance(env, gym.vector.VectorWrapper):
            if isinstance(env, _STATEFUL):
                raise _refusal_of(type(env).__name__)
            env = env.env
        if isinstance(env, (SyncVectorEnv, AsyncVectorEnv)):
            for name, statistics in _STATEFUL_IN_A_COPY.items():
                if any(env.call("has_wrapper_attr", statistics)):
                    raise _refusal_of(name)

    def reset(self, seed: int | None) -> View:
        """Begin an episode in every copy."""
        self._ended = np.zeros(self.count, bool)
        return View(*self.env.reset(seed=seed))

    def step(self, actions: Any) -> VectorStep:
        """Step every copy."""
        observation, reward, terminated, truncated, info = self.env.step(actions)
        terminated = np.array(terminated, bool).reshape(self.count)
        ended = terminated | np.array(truncated, bool).reshape(self.count)
        self._view = View(observation, info)
        is_same_step = self._mode is AutoresetMode.SAME_STEP
        self._were_reset = ended if is_same_step else self._ended
        self._ended = ended
        view = _before_reset(self._view, ended) if is_same_step and ended.any() else self._view
        return VectorStep(view, np.array(reward, np.float64).reshape(self.count), terminated, ended)

    def restart(self, wanted: np.ndarray) -> tuple[np.ndarray, View]:
        """(which of the `wanted` copies begin an episode now; their first observations)

        Without reset_mask, a copy has to wait until the VectorEnv itself resets it.
        """
        if self._takes_reset_mask and (wanted & ~self._were_reset).any():
            self._ended = self._ended & ~wanted
            return wanted, View(*self.env.reset(options={"reset_mask": wanted.copy()}))
        return wanted & self._were_reset, self._view


def _refusal_of(wrapper: str) -> UserError:
    return UserError(
        f"A policy would lack the statistics of {wrapper}. Remove it, and set "
        "model.normalise=true or train.normalise_rewards=true."
    )


class OneCopy(gym.Env):
    """The first copy of a VectorEnv as an environment, for evaluations and controllers."""

    def __init__(self, env: VectorEnv) -> None:
        self.copies = Copies(env)
        self.observation_space = env.single_observation_space
        self.action_space = env.single_action_space
        self.metadata = env.metadata
        self.render_mode = env.render_mode
        self._alone = env.envs[0] if type(env) is SyncVectorEnv else None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        """Begin an episode."""
        if self._alone is not None:
            return self._alone.reset(seed=seed)
        return one_of(self.copies.reset(seed), 0)

    def step(self, action: Any) -> Any:
        """Unless a copy can be stepped alone, the others take the same action."""
        if self._alone is not None:
            return self._alone.step(action)
        step = self.copies.step(_mapped(lambda x: np.array([x] * self.copies.count), action))
        observation, info = one_of(step.view, 0)
        if not step.ended[0]:
            self.copies.restart(step.ended)
        return observation, step.reward[0], step.terminated[0], step.ended[0], info

    def render(self) -> Any:
        """The first copy's frame."""
        frames: Any = self.copies.env.render()
        return frames[0]

    def close(self) -> None:
        """Release all copies."""
        self.copies.env.close()


def one_of(view: View, copy: int) -> tuple[Any, dict[str, Any]]:
    """One copy's observation and info."""
    return _mapped(lambda x: np.array(x[copy])[()], view.observation), info_of(view.info, copy)


def info_of(info: Mapping[str, Any], copy: int) -> dict[str, Any]:
    """One copy's info."""
    own = {}
    for key, value in info.items():
        if isinstance(value, Mapping):
            own[key] = info_of(value, copy)
        elif not str(key).startswith("_") and (f"_{key}" not in info or info[f"_{key}"][copy]):
            own[key] = value[copy] if np.ndim(value) else value
    return own


def numbers_of(info: Mapping[str, Any], count: int, prefix: str = "") -> dict[str, np.ndarray]:
    """The entries of info with a number for each copy, which is NaN where a copy gave none."""
    numbers = {}
    for key, value in info.items():
        if isinstance(value, Mapping):
            numbers.update(numbers_of(value, count, f"{prefix}{key}."))
        elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size == count:
            is_given = not str(key).startswith("_") and info.get(f"_{key}", True)
            if np.any(is_given):
                numbers[f"{prefix}{key}"] = np.where(is_given, value.reshape(count), np.nan)
    return numbers


def _before_reset(view: View, ended: np.ndarray) -> View:
    """The view with what the copies that have ended saw last, in the mode SAME_STEP."""
    info = dict(view.info)
    final = info.pop("final_obs", None)
    if final is None:
        raise UserError("A VectorEnv in the mode SAME_STEP must give info['final_obs'] at an end.")
    if isinstance(final, (Mapping, tuple)) or np.dtype(getattr(final, "dtype", "O")).kind != "O":
        rows = _mapped(lambda x: x[ended], final)
    else:  # an observation for each copy that has ended
        rows = _mapped(lambda *each: np.array(each), *(final[i] for i in np.flatnonzero(ended)))

    def replaced(array: np.ndarray, last: np.ndarray) -> np.ndarray:
        array = np.array(array)
        array[ended] = last.reshape(array[ended].shape)
        return array

    if "final_info" in info:
        info = _merged_info(ended, info.pop("final_info"), info)
    return View(_mapped(replaced, view.observation, rows), info)


def _merged_info(ended: np.ndarray, final: Mapping[str, Any], others: Mapping[str, Any]) -> Any:
    merged = dict(others)
    for key, value in final.items():
        if isinstance(value, Mapping):
            merged[key] = _merged_info(ended, value, others.get(key, {}))
        elif np.shape(value)[:1] == ended.shape:
            merged[key] = np.where(ended, value.T, np.transpose(others.get(key, value))).T
        else:
            merged[key] = value
    for key in others.keys() - final.keys():  # what only a reset gives
        if not str(key).startswith("_"):
            merged[f"_{key}"] = others.get(f"_{key}", True) & ~ended
    return merged


def _mapped(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """The function of the matching leaves of nested dicts and tuples."""
    if isinstance(first, Mapping):
        return {key: _mapped(function, first[key], *(x[key] for x in others)) for key in first}
    if isinstance(first, tuple):
        return tuple(_mapped(function, *members) for members in zip(first, *others))
    return function(first, *others)
