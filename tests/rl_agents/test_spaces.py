import json

import gymnasium as gym
import numpy as np
import pytest

from nnabla_core import UserError
from rl_agents.environments.spaces import Spaces
from tests.rl_agents.toys import ACTIONS, OBSERVATIONS


def spaces_of(observation="vector", action="unit"):
    """As a checkpoint gives them back."""
    made = Spaces.of(OBSERVATIONS[observation](), ACTIONS[action]())
    return Spaces.from_facts(json.loads(json.dumps(made.facts())))


@pytest.mark.parametrize("name", ["vector", "matrix", "scalar", "discrete", "nested"])
def test_flattening_matches_gymnasium(name):
    space, spaces = OBSERVATIONS[name](), spaces_of(name)
    space.seed(0)
    assert spaces.observation_size == gym.spaces.flatdim(space)
    for observation in (space.sample() for _ in range(20)):
        expected = np.float32(gym.spaces.flatten(space, observation))
        np.testing.assert_array_equal(spaces.join(spaces.split(observation)), expected, strict=True)


def test_parts_keep_their_shapes_and_dtypes():
    observation = {"z": (2, [[0, 9], [255, 3]]), "a": [2, 7], "m": [1, 0, 1]}
    parts = spaces_of("nested").split(observation)
    assert {name: (array.dtype.name, array.tolist()) for name, array in parts.items()} == {
        "observation/z/0": ("int64", [2]),
        "observation/z/1": ("uint8", [[0, 9], [255, 3]]),
        "observation/a": ("int64", [2, 7]),
        "observation/m": ("int8", [1, 0, 1]),
    }


@pytest.mark.parametrize("name", ["uneven", "matrix"])
def test_actions_are_scaled_per_dimension(name):
    space, spaces = ACTIONS[name](), spaces_of(action=name)
    quarter = 0.75 * space.low + 0.25 * space.high
    for flat, expected in [(-1, space.low), (1, space.high), (-0.5, quarter)]:
        action = spaces.to_environment(np.full(spaces.action_size, flat, np.float32))
        assert action in space and action.dtype == space.dtype
        np.testing.assert_allclose(action, expected, 1e-6)


def test_a_choice_has_the_dtype_of_its_space():
    action = spaces_of(action="narrow").to_environment(np.float32([0, 0, 1]))
    assert action == 3 and action.dtype == np.int16


@pytest.mark.parametrize(
    ("name", "observation"),
    [
        ("vector", [1, 2, 3]),
        ("vector", "up"),
        ("vector", None),
        ("vector", (np.zeros(2), {})),  # all that reset returns
        ("matrix", np.zeros((3, 2))),
        ("discrete", -2),
        ("discrete", 0.5),
        ("discrete", [0, 1]),
        ("nested", {"a": [1, 5]}),
    ],
)
def test_an_observation_that_does_not_fit_is_refused(name, observation):
    with pytest.raises(UserError, match="does not fit the observation space"):
        spaces_of(name).split(observation)
