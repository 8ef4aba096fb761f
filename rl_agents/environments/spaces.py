"""An environment's observation and action spaces, in a form that a checkpoint can hold."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from nnabla_core import UserError
from rl_agents.environments.actions import Actions, action_layout, actions_of, read_mask, spans_of
from rl_agents.environments.observations import Layout, Observation, Part, layout_of, parts_of

LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
MASK = "mask"
"""The name of the part that says which options of the choices are allowed."""
PREVIOUS_ACTION = "previous_action"
"""The name of the part that holds the flat action before each observation of a history."""
RULED_OUT = -1e9
"""Added to the score of an option that a mask rules out."""


class Spaces:
    """Converts observations to named arrays, and the networks' actions to the environment's."""

    def __init__(
        self,
        observation: Layout,
        action: Layout,
        frames: int = 1,
        order: Sequence[str] = (),
        mask: str | None = None,
        history: int = 1,
    ) -> None:
        """`order` names the sensors as the networks take them. By default it is Gymnasium's.

        `mask` is the key of info that holds the allowed options. With a `history` above 1, the
        networks take so many observations, each with the action before it.
        """
        self.layouts = {"observation": observation, "action": action}
        self.frames = frames
        self.mask = mask
        self.history = history
        self.actions = actions_of(action)
        self.action_size = self.actions.size
        self._by_name = {part.name: part for part in parts_of(observation, frames)}
        self.sensors = [self._by_name[name] for name in order or self._by_name]
        """The parts of the environment's own observation."""
        if history > 1:
            action_part = Part(PREVIOUS_ACTION, (), (self.action_size,), np.dtype(np.float32))
            for part in [*self.sensors, action_part]:
                stack = (history, *part.shape)
                choices = part.choices * history
                self._by_name[part.name] = replace(
                    part, shape=stack, choices=choices, frames=history
                )
        if mask is not None:
            self._by_name[MASK] = Part(MASK, (), (sum(self.actions.choices),), np.dtype(bool))
        names = dict.fromkeys([*(part.name for part in self.sensors), *self._by_name])
        self.parts = [self._by_name[name] for name in names]
        """All that the networks are given."""
        self.observation_size = sum(math.prod(part.network_shape) for part in self.parts)

    @classmethod
    def of(
        cls,
        observation: gym.Space,
        action: gym.Space,
        frames: int = 1,
        mask: str | None = None,
        history: int = 1,
    ) -> Spaces:
        """From Gymnasium's spaces."""
        made = cls(layout_of(observation), action_layout(action), frames, (), mask, history)
        if not made.sensors:
            raise UserError(f"its observations, {observation}, are empty. Give them one number.")
        if mask is not None and not made.actions.choices:
            raise UserError(f"env.mask={mask} needs choices, but its actions are {action}.")
        return made

    @classmethod
    def from_facts(cls, facts: Mapping[str, Any]) -> Spaces:
        """From a checkpoint's facts."""
        return cls(**facts["env.id"])

    def facts(self) -> dict[str, Any]:
        """What a checkpoint records of these spaces."""
        order = [part.name for part in self.sensors]
        extras: dict[str, Any] = {} if self.mask is None else {"mask": self.mask}
        if self.history > 1:
            extras["history"] = self.history
        return {"env.id": {**self.layouts, "frames": self.frames, "order": order, **extras}}

    def read_as(self, trained: Spaces, may_differ: bool = False) -> Spaces:
        """These spaces as a trained policy takes them: each part by name, in the policy's order.

        With `may_differ`, sensors and actions may be missing or new. New sensors come last.
        """
        if not _actions_fit(self.actions, trained.actions, may_differ):
            raise UserError(
                f"its actions are {self.actions}, but the policy was trained with "
                f"{trained.actions}. Give it the same spaces, if need be with a wrapper."
            )
        paths = [{part.path for part in spaces.sensors} for spaces in (self, trained)]
        shared = [part for part in trained.sensors if part.path in paths[0]]
        own = {part.name: part for part in self.sensors}
        has_parts = shared if may_differ else paths[0] == paths[1]
        if not has_parts or not all(_fits(own[part.name], part) for part in shared):
            remedy = "Give it the same spaces, if need be with a wrapper."
            if may_differ:
                remedy = "A sensor can be added or dropped only as a key of a Dict."
            raise UserError(
                f"it observes {_listed(self.sensors)}, but the policy was trained on "
                f"{_listed(trained.sensors)}. {remedy}"
            )
        layout = _in_order_of(self.layouts["observation"], trained.layouts["observation"])
        order = list(dict.fromkeys(part.name for part in [*shared, *self.sensors]))
        return Spaces(layout, self.layouts["action"], self.frames, order, self.mask, self.history)

    def split(self, observation: Any, rows: int | None = None) -> Observation:
        """An environment's observation, or a VectorEnv's `rows` of them, as checked arrays."""
        try:
            return {part.name: part.read(observation, rows) for part in self.sensors}
        except (ValueError, TypeError, LookupError) as error:
            raise UserError(
                f"The observation {observation!r:.120} does not fit the observation space "
                f"({type(error).__name__}: {error})."
            ) from error

    def with_history(
        self,
        seen: Observation,
        past: Observation | None = None,
        action: np.ndarray | None = None,
        rows: tuple[int, ...] = (),
    ) -> Observation:
        """What the networks take, once `action` has led from `past` to the sensors' `seen`.

        Without them an episode begins: its first observation fills the history, after actions of 0.
        `rows` are the leading axes of all three.
        """
        if self.history == 1:
            return seen
        taken = np.zeros((*rows, self.action_size)) if action is None else action
        parts = {**seen, PREVIOUS_ACTION: taken.astype(np.float32)}
        axis = len(rows)
        for name in parts.keys() - {MASK}:
            newest = np.expand_dims(parts[name], axis)
            if past is None:
                parts[name] = newest.repeat(self.history, axis)
            else:
                older = past[name].take(range(1, self.history), axis)
                parts[name] = np.concatenate([older, newest], axis)
        return parts

    def read_mask(self, given: Any, may_be_empty: bool = False) -> np.ndarray:
        """A checked mask. After an episode's last step it `may_be_empty`, or be None."""
        try:
            if given is None and not may_be_empty:
                raise ValueError("it is missing")
            mask = read_mask(self.actions, given)
            if not (may_be_empty or all(mask[s].any() for s in spans_of(self.actions.choices))):
                raise ValueError("it leaves a choice without any option")
        except (ValueError, TypeError, LookupError) as error:
            raise UserError(
                f"Cannot use the mask {given!r:.120} (env.mask={self.mask}): {error}."
            ) from error
        return mask

    def read_masks(self, given: Any, acting: np.ndarray) -> np.ndarray | None:
        """A VectorEnv's masks as (copies, options), or None if they must be read copy by copy.

        That is so unless each member's are one array, which is usable in the rows `acting`.
        """
        pieces = []
        for leaf in (leaf for leaf in self.actions.leaves if leaf.actions.choices):
            shape = (len(acting), leaf.actions.size)
            own = given
            for key in leaf.path:
                if not isinstance(own, Mapping):
                    return None
                own = own.get(key, np.ones(shape))
            if getattr(own, "shape", None) != shape or not ((own == 0) | (own == 1)).all():
                return None
            pieces.append(own == 1)
        masks = np.hstack(pieces)
        has_options = (masks[acting, s].any(axis=1).all() for s in spans_of(self.actions.choices))
        return masks if all(has_options) else None

    def legal(self, actions: np.ndarray, masks: np.ndarray | None = None) -> np.ndarray:
        """Flat actions (rows, size) as they are taken and stored: within bounds and masks."""
        if masks is not None:
            actions = actions + np.pad(RULED_OUT * ~masks, [(0, 0), (self.actions.continuous, 0)])
        return self.actions.legal(actions)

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

    def to_environment(self, action: np.ndarray) -> Any:
        """(..., action_size) -> actions as the environment takes them."""
        return self.actions.to_environment(action)


def is_finite(*values: np.ndarray | float) -> bool:
    """Whether none of the values holds NaN, or a number that float32 would make infinite."""
    for value in values:
        largest = abs(value) if isinstance(value, float) else np.abs(value).max()
        if not float(largest) <= LARGEST_FLOAT32:
            return False
    return True


def _actions_fit(given: Actions, trained: Actions, may_differ: bool) -> bool:
    ours, theirs = ({leaf.path: leaf.actions for leaf in x.leaves} for x in (given, trained))
    shared = ours.keys() & theirs.keys()
    has_leaves = bool(shared) if may_differ else ours.keys() == theirs.keys()
    return has_leaves and all(ours[path].matches(theirs[path]) for path in shared)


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
