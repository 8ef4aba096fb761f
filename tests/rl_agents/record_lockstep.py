"""Record 20 updates of Stable-Baselines3's SAC and TD3, for test_lockstep.py.

Run it where stable-baselines3 is installed: python tests/rl_agents/record_lockstep.py
"""

import itertools
from pathlib import Path
from unittest import mock

import gymnasium as gym
import numpy as np
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import ReplayBufferSamples

STEPS, BATCH, FEATURES, ACTIONS = 20, 16, 3, 2


class Spaces(gym.Env):
    observation_space = gym.spaces.Box(-9, 9, (FEATURES,))
    action_space = gym.spaces.Box(-1, 1, (ACTIONS,))


def layers(network):
    """(W, b) of each linear layer, with W as (inputs, outputs)."""
    linear = (layer for layer in network.modules() if isinstance(layer, torch.nn.Linear))
    return [(x.weight.detach().numpy().T.copy(), x.bias.detach().numpy().copy()) for x in linear]


def weights(model):
    """Under this project's names."""
    found = {}
    for scope in ("actor", "critic", "actor_target", "critic_target"):
        if not hasattr(model, scope):
            continue
        ours = "_".join(reversed(scope.split("_")))
        own = layers(getattr(model, scope))
        if "critic" in scope:
            own = [
                (np.stack([w1, w2]), np.stack([b1, b2])[:, None])
                for (w1, b1), (w2, b2) in zip(own, own[3:])
            ]
        elif len(own) == 4:  # the mean and the log std
            own[2:] = [tuple(map(np.hstack, zip(*own[2:])))]
        for layer, (w, b) in zip(("hidden0", "hidden1", "output"), own):
            prefix = f"{ours}/{layer}/affine" if "actor" in scope else f"{ours}/{layer}"
            found.update({f"{prefix}/W": w, f"{prefix}/b": b})
    if isinstance(model, sb3.SAC):
        found["temperature/log_alpha"] = model.log_ent_coef.detach().numpy().reshape(1, 1).copy()
    return found


random = np.random.default_rng(0)
data = {
    "observation": random.normal(size=(STEPS, BATCH, FEATURES)),
    "action": random.uniform(-1, 1, (STEPS, BATCH, ACTIONS)),
    "next_observation": random.normal(size=(STEPS, BATCH, FEATURES)),
    "terminated": random.uniform(size=(STEPS, BATCH, 1)) < 0.2,
    "reward": random.normal(size=(STEPS, BATCH, 1)),
}
data = {name: np.float32(array) for name, array in data.items()}
noise = np.float32(random.normal(size=(2, BATCH, ACTIONS)))  # for the next action, and the present
recorded = {**data, "noise": noise}
for name, algorithm in {"sac": sb3.SAC, "td3": sb3.TD3}.items():
    keys = {"learning_rate": 0.003, "tau": 0.05, "buffer_size": 1, "seed": 0}
    model = algorithm("MlpPolicy", Spaces(), policy_kwargs={"net_arch": [8, 6]}, **keys)
    model.set_logger(Logger(None, []))
    recorded.update({f"{name}/first/{key}": value for key, value in weights(model).items()})
    batches = [ReplayBufferSamples(*map(torch.tensor, arrays)) for arrays in zip(*data.values())]
    draws = itertools.cycle(torch.tensor(noise[::-1].copy()))
    with (
        mock.patch.object(model.replay_buffer, "sample", side_effect=batches),
        mock.patch("torch.distributions.normal._standard_normal", side_effect=draws),
        mock.patch("torch.Tensor.normal_", lambda _, mean, std: std * torch.tensor(noise[0])),
    ):
        model.train(STEPS, BATCH)
    recorded.update({f"{name}/last/{key}": value for key, value in weights(model).items()})
np.savez_compressed(Path(__file__).with_name("lockstep.npz"), version=sb3.__version__, **recorded)
