"""The environments that the stored agents were trained on. They must never change."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete


class Goal(gym.Env):
    """Move a point to a goal."""

    action_space = Box(-1, 1, (2,))
    observation_space = Dict(
        observation=Box(-1, 1, (2,)), achieved_goal=Box(-1, 1, (2,)), desired_goal=Box(-1, 1, (2,))
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.point, self.goal = np.float32(self.np_random.uniform(-0.5, 0.5, (2, 2)))
        self.time = 0
        return self.seen(), {}

    def step(self, action):
        self.point = np.clip(self.point + np.float32(0.2) * action, -1, 1)
        self.time += 1
        reward = self.compute_reward(self.point, self.goal, {})
        return self.seen(), reward, False, self.time == 5, {}

    def compute_reward(self, achieved, desired, info):
        return -np.float32(np.linalg.norm(achieved - desired, axis=-1) > 0.1)

    def seen(self):
        return {"observation": self.point, "achieved_goal": self.point, "desired_goal": self.goal}


class Camera(Goal):
    """The same point, as a spot in a picture."""

    observation_space = Dict(camera=Box(0, 255, (12, 12, 3), np.uint8), side=Discrete(2))

    def seen(self):
        rows, columns = np.exp(-(((np.linspace(-1, 1, 12) - self.point[:, None]) / 0.3) ** 2))
        picture = np.uint8(np.outer(rows, columns)[..., None] * [255, 128, 0])
        return {"camera": picture, "side": int(self.point[0] > 0)}
