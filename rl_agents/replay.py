"""The replay buffer: a ring of preallocated arrays, read as n-step transitions."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from nnabla_core import UserError
from nnabla_core.memory import memory_limit

_NONE = -1


class Replay:
    """Each row links to the next of its episode, so that several streams can share the ring."""

    def __init__(
        self, capacity: int, observation_size: int, action_size: int, streams: int = 1
    ) -> None:
        self.capacity, self.added = capacity, 0
        self._latest = np.full(streams, _NONE)
        # The system hands out pages lazily, so too large a buffer would fail only hours later.
        needed, limit = capacity * (4 * (2 * observation_size + action_size) + 9), memory_limit()
        too_large = UserError(
            f"train.buffer_size={capacity} needs {needed / 1e9:,.1f} GB, which is more than "
            "this process may have. Choose a smaller one."
        )
        if limit is not None and needed > limit:
            raise too_large
        try:
            self.columns: dict[str, np.ndarray] = {
                "observation": np.zeros((capacity, observation_size), np.float32),
                "action": np.zeros((capacity, action_size), np.float32),
                "reward": np.zeros(capacity, np.float32),
                "next_observation": np.zeros((capacity, observation_size), np.float32),
                "terminated": np.zeros(capacity, bool),
                "successor": np.zeros(capacity, np.int32),
            }
        except MemoryError:
            raise too_large from None

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(
        self,
        stream: int,
        observation: np.ndarray,
        action: np.ndarray,
        reward: float,
        next_observation: np.ndarray,
        terminated: bool,
    ) -> None:
        row = self.added % self.capacity
        values = observation, action, reward, next_observation, terminated, _NONE
        for column, value in zip(self.columns.values(), values):
            column[row] = value
        if self._latest[stream] != _NONE:
            self.columns["successor"][self._latest[stream]] = row
        self._latest[stream] = row
        self.added += 1

    def end_episode(self, stream: int) -> None:
        """No return will reach past the stream's latest row. That does not make it terminal."""
        self._latest[stream] = _NONE

    def transitions(self, rows: np.ndarray, gamma: float, n_step: int) -> dict[str, np.ndarray]:
        """Up to `n_step` steps from each row, with `discount` = γ^steps · (1 - terminated)."""
        columns, last = self.columns, rows
        reward, discount = columns["reward"][rows], np.full(rows.shape, gamma, np.float32)
        for _ in range(n_step - 1):
            successor = columns["successor"][last]
            if not (goes_on := successor != _NONE).any():
                break
            last = np.where(goes_on, successor, last)
            reward = np.where(goes_on, reward + discount * columns["reward"][last], reward)
            discount = np.where(goes_on, discount * gamma, discount)
        return {
            "observation": columns["observation"].take(rows, axis=0),
            "action": columns["action"].take(rows, axis=0),
            "reward": reward[..., None],
            "next_observation": columns["next_observation"].take(last, axis=0),
            "discount": (discount * ~columns["terminated"][last])[..., None],
        }

    def save(self) -> dict[str, np.ndarray]:
        filled = {name: column[: len(self)] for name, column in self.columns.items()}
        return {**filled, "added": np.array(self.added), "latest": self._latest}

    def restore(self, saved: Mapping[str, np.ndarray]) -> None:
        self.added, self._latest = int(saved["added"]), saved["latest"].copy()
        for name, column in self.columns.items():
            column[: len(self)] = saved[name]
