"""An environment's observation and action spaces, in a form that a checkpoint can hold."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from nnabla_core import UserError
from rl_agents.environments.actions import action_layout, actions_of
from rl_agents.environments.observations import Layout, Observation, Part, layout_of, parts_of

LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


class Spaces:
    """Converts observations to named arrays, and the networks' actions to the environment's."""

    def __init__(
        self, observation: Layout, action: Layout, frames: int = 1, order: Sequence[str] = ()
    ) -> None:
        """`order` names the parts as the networks take them. By default it is Gymnasium's."""
        self.layouts = {"observation": observation, "action": action}
        self.frames = frames
        self._by_name = {part.name: part for part in parts_of(observation, frames)}
        self.parts = [self._by_name[name] for name in order or self._by_name]
        self.observation_size = sum(math.prod(part.network_shape) for part in self.parts)
        self.actions = actions_of(action)
        self.action_size = self.actions.size

    @classmethod
    def of(cls, observation: gym.Space, action: gym.Space, frames: int = 1) -> Spaces:
        """From Gymnasium's spaces."""
        made = cls(layout_of(observation), action_layout(action), frames)
        if not made.observation_size:
            raise UserError(f"its observations, {observation}, are empty. Give them one number.")
        return made

    @classmethod
    def from_facts(cls, facts: Mapping[str, Any]) -> Spaces:
        """From a checkpoint's facts."""
        return cls(**facts["env.id"])

    def facts(self) -> dict[str, Any]:
        """What a checkpoint records of these spaces."""
        order = [part.name for part in self.parts]
        return {"env.id": {**self.layouts, "frames": self.frames, "order": order}}

    def read_as(self, trained: Spaces, may_differ: bool = False) -> Spaces:
        """These spaces as a trained policy takes them: each part by name, in the policy's order.

        With `may_differ`, parts may be missing or new. The new ones come last.
        """
        if not self.actions.matches(trained.actions):
            raise UserError(
                f"its actions are {self.actions}, but the policy was trained with "
                f"{trained.actions}. Give it the same spaces, if need be with a wrapper."
            )
        paths = [{part.path for part in spaces.parts} for spaces in (self, trained)]
        shared = [part for part in trained.parts if part.path in paths[0]]
        has_parts = shared if may_differ else paths[0] == paths[1]
        if not has_parts or not all(_fits(self._by_name[part.name], part) for part in shared):
            remedy = "Give it the same spaces, if need be with a wrapper."
            if may_differ:
                remedy = "A sensor can be added or dropped only as a key of a Dict."
            raise UserError(
                f"it observes {_listed(self.parts)}, but the policy was trained on "
                f"{_listed(trained.parts)}. {remedy}"
            )
        layout = _in_order_of(self.layouts["observation"], trained.layouts["observation"])
        order = list(dict.fromkeys(part.name for part in [*shared, *self.parts]))
        return Spaces(layout, self.layouts["action"], self.frames, order)

    def split(self, observation: Any) -> Observation:
        """An environment's observation as checked arrays, each in its own shape and dtype."""
        try:
            return {part.name: part.read(observation) for part in self.parts}
        except (ValueError, TypeError, LookupError) as error:
            raise UserError(
                f"The observation {observation!r:.120} does not fit the observation space "
                f"({type(error).__name__}: {error})."
            ) from error

    def join(self, observation: Observation) -> np.ndarray:
        """The parts of one observation in float32, as `gymnasium.spaces.flatten` joins them."""
        arrays = [part.for_network(observation[name]) for name, part in self._by_name.items()]
        with np.errstate(over="ignore"):
            return np.concatenate(arrays, axis=None).astype(np.float32)

    def spans(self) -> dict[str, range]:
        """Where each part lies in a joined observation, by name."""
        sizes = [math.prod(part.network_shape) for part in self._by_name.values()]
        edges = np.cumsum([0, *sizes]).tolist()
        return dict(zip(self._by_name, map(range, edges, edges[1:])))

    def is_batch(self, observation: Any) -> bool:
        """Whether this is an array of several observations from a Box."""
        layout = self.layouts["observation"]
        if layout["kind"] != "box" or not isinstance(observation, (np.ndarray, list)):
            return False
        sample = observation[:1] if isinstance(observation, list) else observation  # may be ragged
        return np.ndim(sample) == len(layout["shape"]) + 1

    def to_environment(self, action: np.ndarray) -> np.ndarray:
        """(..., action_size) -> actions as the environment takes them."""
        return self.actions.to_environment(action)


def is_finite(*values: np.ndarray | float) -> bool:
    """Whether none of the values holds NaN, or a number that float32 would make infinite."""
    return all(np.abs(value).max() <= LARGEST_FLOAT32 for value in values)


def _fits(given: Part, trained: Part) -> bool:
    """Choices may be read as plain numbers, but floats not as integers, such as an image's."""
    if trained.choices:
        return given.choices == trained.choices
    return given.shape == trained.shape and (given.dtype.kind != "f" or trained.dtype.kind == "f")


def _in_order_of(model: Layout, layout: Layout) -> Layout:
    """The leaves of `layout`, with the keys of each Dict ordered as in `model`."""
    if model["kind"] != "parts" or layout["kind"] != "parts":
        return layout
    members = dict(layout["parts"])
    parts = [[key, _in_order_of(inner, members.get(key, inner))] for key, inner in model["parts"]]
    return {**layout, "parts": parts}


def _listed(parts: Sequence[Part]) -> str:
    described = (f"{p.name} ({p.choices or f'{p.dtype} {p.shape}'})" for p in parts)
    return f"{', '.join(described):.400}"
