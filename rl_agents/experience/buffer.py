"""The replay buffer: a ring of preallocated arrays, read as n-step transitions."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnabla_core import UserError
from nnabla_core.run import memory_limit, sliceable
from rl_agents.environments.arguments import packed, unpacked
from rl_agents.environments.observations import Observation, Part
from rl_agents.environments.spaces import Spaces

NO_ROW = -1
_BYTES_AT_A_TIME = 2**20


class Transitions(NamedTuple):
    """A sample of the buffer. Each array starts with the axes of the rows that were asked for."""

    observation: Observation
    action: np.ndarray
    reward: np.ndarray
    """(..., 1), the discounted sum of up to n rewards."""
    next_observation: Observation
    discount: np.ndarray
    """(..., 1), γⁿ, or 0 if the episode terminated."""


class ReplayBuffer:
    """Holds each observation once, with its own structure and dtype.

    Each row links to the next of its episode, so that several streams can share the ring. That
    successor holds the row's next observation. A row without one has that kept aside. Of a
    stack of frames, a row holds only the newest, and its predecessors hold the others.
    """

    def __init__(self, capacity: int, spaces: Spaces, streams: int = 1) -> None:
        self.capacity = capacity
        self.spaces = spaces
        self.frames = max(part.frames for part in spaces.parts)
        self.added = 0
        self.columns = _allocate(
            capacity,
            {
                **{part.name: (part.frame_shape, part.dtype) for part in spaces.parts},
                "action": ((spaces.action_size,), np.dtype(np.float32)),
                "reward": ((), np.dtype(np.float32)),
                "terminated": ((), np.dtype(bool)),
                "successor": ((), np.dtype(np.int32)),
            },
        )
        self.predecessors = np.zeros(capacity, np.int32)
        self.infos: dict[int, dict[str, Any]] = {}
        """The info of each row that was given any."""
        self._latest = np.full(streams, NO_ROW)
        self._last_frames: dict[int, Observation] = {}
        # The next frames of the latest `add_rows` stay one batch, with each row's place in it.
        self._batch: Observation = {}
        self._places: dict[int, int] = {}

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(
        self,
        stream: int,
        observation: Observation,
        action: np.ndarray,
        reward: float,
        next_observation: Observation,
        terminated: bool,
        info: dict[str, Any] | None = None,
    ) -> None:
        """Append a step to the stream's episode, in place of the oldest once the ring is full."""
        columns = self.columns
        row = self.added % self.capacity
        if self.added >= self.capacity and columns["successor"][row] != NO_ROW:
            self.predecessors[columns["successor"][row]] = NO_ROW
        next_frame = self._newest_frame(next_observation)
        for name, array in self._newest_frame(observation).items():
            self._widen_for(name, array)
            self._widen_for(name, next_frame[name])
            columns[name][row] = array
        columns["action"][row] = action
        columns["reward"][row] = reward
        columns["terminated"][row] = terminated
        columns["successor"][row] = NO_ROW
        self._last_frames[row] = next_frame
        self.infos.pop(row, None)
        if info:
            self.infos[row] = info

        previous = int(self._latest[stream])
        self.predecessors[row] = previous
        if previous != NO_ROW:
            columns["successor"][previous] = row
            del self._last_frames[previous]
        self._latest[stream] = row
        self.added += 1

    def add_rows(
        self,
        streams: np.ndarray,
        observations: Observation,
        actions: np.ndarray,
        rewards: np.ndarray,
        next_observations: Observation,
        terminated: np.ndarray,
    ) -> None:
        """`add` for several streams at once. They include every stream with an open episode."""
        columns = self.columns
        positions = self.added + np.arange(len(streams))
        rows = positions % self.capacity
        orphans = columns["successor"][rows[positions >= self.capacity]]
        self.predecessors[orphans[orphans != NO_ROW]] = NO_ROW
        self._batch = self._newest_frame(next_observations, rows.shape)
        self._places = dict(zip(rows.tolist(), range(len(rows))))
        for name, array in self._newest_frame(observations, rows.shape).items():
            self._widen_for(name, array)
            self._widen_for(name, self._batch[name])
            columns[name][rows] = array
        columns["action"][rows] = actions
        columns["reward"][rows] = rewards
        columns["terminated"][rows] = terminated
        columns["successor"][rows] = NO_ROW

        previous = self._latest[streams]
        self.predecessors[rows] = previous
        columns["successor"][previous[previous != NO_ROW]] = rows[previous != NO_ROW]
        self._latest[streams] = rows
        self.added += len(rows)

    def end_episode(self, stream: int) -> None:
        """No return will reach past the stream's latest row. That does not make it terminal."""
        row = int(self._latest[stream])
        if row in self._places:
            self._last_frames[row] = self._last_frame(row)
        self._latest[stream] = NO_ROW

    def rows_since(self, added: int) -> np.ndarray:
        """The rows that have been filled since `self.added` had this value, oldest first."""
        return np.arange(max(added, self.added - self.capacity), self.added) % self.capacity

    def observation(self, rows: np.ndarray, parts: Sequence[Part] = ()) -> Observation:
        """What was seen before the steps in these rows: the given parts, or all."""
        history = self._history(rows)
        return {
            part.name: self._frames(part, history).reshape(rows.shape + part.shape)
            for part in parts or self.spaces.parts
        }

    def next_observation(self, rows: np.ndarray, parts: Sequence[Part] = ()) -> Observation:
        """What was seen after the steps in these rows: the given parts, or all."""
        successors = self.columns["successor"][rows]
        is_last = successors == NO_ROW
        newest = np.where(is_last, rows, successors)
        history = np.concatenate([self._history(rows)[..., 1:], newest[..., None]], axis=-1)
        last = [self._last_frame(row) for row in rows[is_last].tolist()]
        found = {}
        for part in parts or self.spaces.parts:
            frames = self._frames(part, history)
            if last:
                frames[is_last, -1] = [frame[part.name] for frame in last]
            found[part.name] = frames.reshape(rows.shape + part.shape)
        return found

    def transitions(self, rows: np.ndarray, gamma: float, n_step: int) -> Transitions:
        """Up to `n_step` steps from each row, with `discount` = γ^steps · (1 - terminated)."""
        columns = self.columns
        last = rows
        reward = columns["reward"][rows]
        discount = np.full(rows.shape, gamma, np.float32)
        for _ in range(n_step - 1):
            successor = columns["successor"][last]
            goes_on = successor != NO_ROW
            if not goes_on.any():
                break
            last = np.where(goes_on, successor, last)
            reward = np.where(goes_on, reward + discount * columns["reward"][last], reward)
            discount = np.where(goes_on, discount * gamma, discount)
        discount[columns["terminated"][last]] = 0
        return Transitions(
            observation=self.observation(rows),
            action=columns["action"].take(rows, 0),
            reward=reward[..., None],
            next_observation=self.next_observation(last),
            discount=discount[..., None],
        )

    def save(self) -> dict[str, np.ndarray]:
        """The filled rows, as views. `last_...` has an entry for each row without a successor."""
        saved = {name: column[: len(self)] for name, column in self.columns.items()}
        last = [self._last_frame(row) for row in self._rows_without_successor().tolist()]
        for part in self.spaces.parts:
            column = self.columns[part.name]
            frames = np.array([frame[part.name] for frame in last], column.dtype)
            saved[f"last_{part.name}"] = frames.reshape(-1, *column.shape[1:])
        if self.infos:
            text = json.dumps(self.infos, sort_keys=True, default=packed)
            saved["infos"] = np.frombuffer(text.encode(), np.uint8)
        return {**saved, "added": np.array(self.added), "latest": self._latest}

    def restore(self, saved: Mapping[str, np.ndarray]) -> None:
        """Take back what `save` gave, a slice at a time, so that memory holds it only once."""
        self.added = int(saved["added"])
        self._latest = np.array(saved["latest"])
        for name in ("action", "reward", "terminated", "successor"):
            self._copy_column(name, sliceable(saved, name))
        successors = self.columns["successor"][: len(self)]
        self.predecessors[: len(self)] = NO_ROW
        self.predecessors[successors[successors != NO_ROW]] = np.flatnonzero(successors != NO_ROW)
        if "infos" in saved:
            infos = json.loads(saved["infos"].tobytes())
            self.infos = {int(row): unpacked(info) for row, info in infos.items()}
        names = [part.name for part in self.spaces.parts]
        for name in names:
            self._widen_for(name, sliceable(saved, name))
            self._widen_for(name, saved[f"last_{name}"])
            self._copy_column(name, sliceable(saved, name))
        last = {name: saved[f"last_{name}"] for name in names}
        for index, row in enumerate(self._rows_without_successor().tolist()):
            self._last_frames[row] = {name: last[name][index] for name in names}

    def _last_frame(self, row: int) -> Observation:
        if row not in self._places:
            return self._last_frames[row]
        return {name: frames[self._places[row], ...].copy() for name, frames in self._batch.items()}

    def _newest_frame(self, observation: Observation, rows: tuple[int, ...] = ()) -> Observation:
        if self.frames == 1:
            return observation
        newest = {}
        for part in self.spaces.parts:
            stacks = observation[part.name].reshape(*rows, part.frames, *part.frame_shape)
            newest[part.name] = np.asarray(stacks.take(-1, axis=len(rows)))
        return newest

    def _frames(self, part: Part, history: np.ndarray) -> np.ndarray:
        return self.columns[part.name].take(history[..., -part.frames :], 0)

    def _history(self, rows: np.ndarray) -> np.ndarray:
        """(..., frames): the rows of each stack, oldest first. An episode's first row repeats."""
        history = rows[..., None]
        for _ in range(self.frames - 1):
            oldest = history[..., :1]
            earlier = self.predecessors[oldest]
            history = np.concatenate([np.where(earlier == NO_ROW, oldest, earlier), history], -1)
        return history

    def _copy_column(self, name: str, saved: np.ndarray) -> None:
        for rows in _slices(saved):
            self.columns[name][rows] = saved[rows]

    def _rows_without_successor(self) -> np.ndarray:
        return np.flatnonzero(self.columns["successor"][: len(self)] == NO_ROW)

    def _widen_for(self, name: str, array: np.ndarray) -> None:
        """Make room for values that have more digits than their space declares."""
        column = self.columns[name]
        if array.dtype != column.dtype and not np.can_cast(array.dtype, column.dtype):
            dtype = np.promote_types(array.dtype, column.dtype)
            wider = _allocate(self.capacity, {name: (column.shape[1:], dtype)})
            wider[name][: len(self)] = column[: len(self)]
            self.columns.update(wider)


def _allocate(
    capacity: int, rows: Mapping[str, tuple[tuple[int, ...], np.dtype]]
) -> dict[str, np.ndarray]:
    """A column of zeros for each (shape of a row, dtype)."""
    needed = capacity * sum(math.prod(shape) * dtype.itemsize for shape, dtype in rows.values())
    too_large = UserError(
        f"train.buffer_size={capacity} needs {needed / 1e9:,.1f} GB, which is more than "
        "this process may have. Choose a smaller one."
    )
    # The system hands out pages lazily, so too large a buffer would fail only hours later.
    limit = memory_limit()
    if limit is not None and needed > limit:
        raise too_large
    try:
        return {name: np.zeros((capacity, *shape), dtype) for name, (shape, dtype) in rows.items()}
    except MemoryError:
        raise too_large from None


def _slices(array: np.ndarray) -> Iterator[slice]:
    length, *row_shape = array.shape
    count = max(_BYTES_AT_A_TIME // (math.prod(row_shape) * array.dtype.itemsize), 1)
    for start in range(0, length, count):
        yield slice(start, min(start + count, length))
