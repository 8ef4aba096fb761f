"""A synthetic environment with HalfCheetah's sizes, for the sac/bench preset."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np


class Synthetic(gym.Env):
    """Random observations, and a reward for small actions."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (17,))
    action_space = gym.spaces.Box(-1, 1, (6,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        """Begin an episode."""
        super().reset(seed=seed)
        return self._observation(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        """Take a step. Only the time limit ends an episode."""
        return self._observation(), -float(action @ action), False, False, {}

    def _observation(self) -> np.ndarray:
        return self.np_random.standard_normal(17, np.float32)
