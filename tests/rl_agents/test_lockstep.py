"""From the same weights, data and draws, SAC and TD3 follow Stable-Baselines3's for 20 updates."""

from pathlib import Path
from unittest import mock

import nnabla.functions as F
import numpy as np
import pytest
from gymnasium.spaces import Box

from nnabla_core import Engine, constant
from nnabla_core.run import under
from rl_agents import ALGORITHMS, Learner, Networks
from rl_agents.environments.spaces import Spaces
from tests.rl_agents.toys import settings

KEYS = (
    "model.widths=8,6 model.normalise=false train.normalise_rewards=false train.batch_size=16 "
    "train.actor_learning_rate=0.003 train.critic_learning_rate=0.003 train.tau=0.05 "
    "train.optimizer.eps_after_correction=true"
)


@pytest.mark.parametrize("name", ["sac", "td3"])
def test_the_weights_follow(name):
    recorded = dict(np.load(Path(__file__).with_name("lockstep.npz")))
    config = settings(f"algorithm={name}", *KEYS.split())
    engine = Engine("nnabla")
    networks = Networks(engine, Spaces.of(Box(-9, 9, (3,)), Box(-1, 1, (2,))), config.model)
    algorithm = ALGORITHMS.build(config.algorithm, networks)
    with mock.patch.object(F, "randn", side_effect=map(constant, recorded["noise"])):
        steps = algorithm.steps(Learner(networks, config.train))
    update = engine.compile(*steps)
    first = under(f"{name}/first/", recorded)
    engine.write({**engine.read(), **first})

    names = ("observation", "action", "reward", "next_observation")
    for step in range(20):
        batch = {key: recorded[key][step] for key in names}
        # There, TD3's actor first moves in the second update.
        update(step + 1, **batch, discount=0.99 * (1 - recorded["terminated"][step]))

    state, last = engine.read(), under(f"{name}/last/", recorded)
    print(name, max(np.abs(state[key] - last[key]).max() for key in last))
    for key, expected in last.items():
        assert np.abs(expected - first[key]).max() > 1e-3, key
        np.testing.assert_allclose(state[key], expected, rtol=0, atol=1e-4, err_msg=key)
