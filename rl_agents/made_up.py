"""An environment of random numbers, with HalfCheetah's sizes, for the sac/bench preset."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np


class MadeUp(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (17,))
    action_space = gym.spaces.Box(-1, 1, (6,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        return self._observation(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        return self._observation(), -float(action @ action), False, False, {}

    def _observation(self) -> np.ndarray:
        return self.np_random.standard_normal(17, np.float32)


gym.register("MadeUp-v0", f"{__name__}:MadeUp", max_episode_steps=1000)
