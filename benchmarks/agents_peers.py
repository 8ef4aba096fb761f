"""Time one peer's whole training loop. benchmarks/agents.py runs this in the peers' Python.

    python benchmarks/agents_peers.py sb3|sbx ALGORITHM ENV WARM_UP UNTIMED TIMED UPDATES

Prints the steps per second.
"""

import importlib
import sys
import time
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.noise import NormalActionNoise


def steps_per_second(
    peer: str, algorithm: str, env_id: str, warm_up: int, untimed: int, timed: int, updates: int
) -> float:
    library = importlib.import_module({"sb3": "stable_baselines3", "sbx": "sbx"}[peer])
    env = gym.make(env_id)
    zero = np.zeros(env.action_space.shape or ())
    model = getattr(library, algorithm.upper())(
        "MlpPolicy",
        env,
        learning_rate=3e-4,
        learning_starts=warm_up,
        batch_size=256,
        train_freq=1,
        gradient_steps=updates,
        action_noise=None if algorithm == "sac" else NormalActionNoise(zero, zero + 0.1),
        policy_kwargs={"net_arch": [256, 256]},
        device="cpu",
        seed=0,
    )
    clock = []

    def note_the_time(*_: Any) -> bool:
        clock.append(time.perf_counter())
        return True

    model.learn(untimed + timed, callback=note_the_time)
    return timed / (clock[-1] - clock[-1 - timed])


if __name__ == "__main__":
    peer, algorithm, env_id, *numbers = sys.argv[1:]
    print(steps_per_second(peer, algorithm, env_id, *map(int, numbers)))
