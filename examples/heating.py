"""A room with floor heating, in SI units and euros, and a PI controller to compare an agent with.

python examples/heating.py run.minutes=3
"""

from __future__ import annotations

import math
import sys
from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

import rl_agents

SECONDS = 900  # of one step
STEPS = 96  # one day
DELAY = 3  # steps that hot water takes from the valve to the floor
WATTS_PER_STAGE = 2000.0
MOST_ELECTRIC_WATTS = 1500.0
SETPOINT = 294.0  # K


class Heating(gym.Env):
    """A staged valve heats the floor, whose temperature is hidden. A heater is quick but dear."""

    observation_space = Dict(room=Box(250, 330, (1,)), outside=Box(250, 330, (1,)))
    action_space = Dict(valve=Discrete(4), heater=Box(0, MOST_ELECTRIC_WATTS, (1,)))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.time = 0
        self.room = self.np_random.uniform(292, 295)
        self.floor = self.room + self.np_random.uniform(2, 8)
        self.climate = self.np_random.uniform(270, 284)
        self.phase = self.np_random.uniform(0, 2 * math.pi)
        self.gains = 0.0  # W, from the sun, people and draughts
        self.pipe = deque([1] * DELAY)
        return self.observation(), {}

    def step(self, action: dict[str, Any]) -> tuple[Any, float, bool, bool, dict]:
        stage = int(action["valve"])
        electric = float(action["heater"][0])
        has_switched = stage != self.pipe[-1]
        self.pipe.append(stage)
        self.gains = 0.9 * self.gains + self.np_random.normal(0, 120)
        from_floor = 500 * (self.floor - self.room)
        to_outside = 150 * (self.room - self.outside())
        self.floor += SECONDS * (WATTS_PER_STAGE * self.pipe.popleft() - from_floor) / 2e6
        self.room += SECONDS * (from_floor + electric + self.gains - to_outside) / 3e6
        self.time += 1

        hours = SECONDS / 3600
        costs = {
            "energy": (0.10 * WATTS_PER_STAGE * stage + 0.30 * electric) / 1000 * hours,
            "discomfort": 0.5 * (self.room - SETPOINT) ** 2 * hours,
            "wear": 0.01 * has_switched,
        }
        info = {**costs, "room": self.room, "floor": self.floor}
        return self.observation(), -sum(costs.values()), False, self.time == STEPS, info

    def outside(self) -> float:
        return self.climate + 5 * math.sin(self.phase + 2 * math.pi * self.time / STEPS)

    def observation(self) -> dict[str, np.ndarray]:
        return {"room": np.array([self.room], "f4"), "outside": np.array([self.outside()], "f4")}


class PI:
    """PI control of the valve, and P control of the heater. Nelder-Mead found the gains."""

    gains = (1.0, 0.026, 0.709, 0.065, 1388.0, -0.02)

    def __init__(self) -> None:
        self.integral = 0.0

    def __call__(self, observation: dict[str, np.ndarray]) -> dict[str, Any]:
        proportional, integral, bias, offset, heater_gain, dead_band = self.gains
        error = SETPOINT + offset - float(observation["room"][0])
        demand = bias + proportional * error + integral * self.integral
        if 0 < demand < 3 or (demand <= 0) == (error > 0):  # or the integral would wind up
            self.integral += error
        watts = min(max(heater_gain * (error - dead_band), 0), MOST_ELECTRIC_WATTS)
        return {"valve": min(max(round(demand), 0), 3), "heater": [watts]}


if __name__ == "__main__":
    keys = [
        "env.id=heating:Heating",
        "env.history=8",
        "train.gamma=0.95",
        "eval.baseline=heating:PI",
        "eval.limits=room>292,room<296",
        "eval.episodes=20",
        "eval.gif=false",
        "run.dir=runs/heating",
    ]
    rl_agents.train("auto", [*keys, *sys.argv[1:]])
