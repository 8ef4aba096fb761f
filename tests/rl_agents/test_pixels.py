"""Images as observations, and stacks of frames."""

import numpy as np
import pytest
from gymnasium.spaces import Box

from nnabla_core import Engine, UserError, open_checkpoint
from rl_agents import Networks, load
from rl_agents.environments.spaces import Spaces
from tests.rl_agents.toys import run, settings, started
from tests.support import assert_close, assert_same_run

PIXELS = "model.encoder=pixels", "model.encoder.widths=3,2", "model.encoder.features=5"


def encoder_of(shape, engine, *overrides):
    spaces = Spaces.of(Box(0, 255, shape, np.uint8), Box(-1, 1, (1,)))
    return Networks(engine, spaces, settings(*PIXELS, *overrides).model).encoder


@pytest.mark.parametrize(
    ("shape", "order"),
    [
        ((8, 12), (0, 1)),
        ((8, 12, 3), (2, 0, 1)),
        ((3, 8, 12), (0, 1, 2)),
        ((2, 8, 12, 3), (0, 3, 1, 2)),
    ],
)
def test_the_features_match_numpy_in_each_layout(shape, order):
    engine = Engine("nnabla")
    encoder = encoder_of(shape, engine)
    inputs = encoder.inputs(1)
    features = encoder(inputs)
    inputs["observation"].d = image = np.random.default_rng(0).integers(256, size=shape)
    features.forward()

    weights = {n.removeprefix("critic/encoder/image0/"): w for n, w in engine.read().items()}
    x = image.transpose(order).reshape(-1, 8, 12) / 255 - 0.5
    for layer in ("conv0/conv", "conv1/conv"):
        padded = np.pad(x, [(0, 0), (1, 1), (1, 1)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))[:, ::2, ::2]
        x = np.einsum("chwij,ocij->ohw", windows, weights[f"{layer}/W"]).clip(0)
    x = x.ravel() @ weights["output/affine/W"] + weights["output/affine/b"]
    assert_close(features.d[0], np.tanh((x - x.mean()) / np.sqrt(x.var() + 1e-5)))


def test_each_stack_is_shifted_as_a_whole_and_its_edge_repeated():
    encoder = encoder_of((2, 8, 9, 3), Engine("nnabla"), "model.encoder.shift=1")
    random = np.random.default_rng(0)
    stack = random.integers(256, size=(2, 8, 9, 3), dtype=np.uint8)
    batch = {"observation": np.broadcast_to(stack, (2, 50, *stack.shape))}
    shifted = encoder.augmented(batch, random)["observation"].reshape(100, -1)
    possible = {
        stack[:, (np.arange(8) + down).clip(0, 7)][
            :, :, (np.arange(9) + right).clip(0, 8)
        ].tobytes()
        for down in (-1, 0, 1)
        for right in (-1, 0, 1)
    }
    assert {one.tobytes() for one in shifted} == possible


@pytest.mark.parametrize(("shape", "most"), [((16, 16), 1), ((64, 200), 3), ((84, 84), 4)])
def test_the_default_shift_follows_the_shorter_side(shape, most):
    rows = np.broadcast_to(np.arange(shape[0], dtype=np.uint8)[:, None], (100, *shape))
    encoder = encoder_of(shape, Engine("nnabla"))
    shifted = encoder.augmented({"observation": rows}, np.random.default_rng(0))["observation"]
    assert set(shifted[:, 8, 0]) == set(range(8 - most, 9 + most))


def test_the_buffer_holds_each_frame_once_and_gives_the_stacks_that_were_seen():
    config = settings(*PIXELS, "env.frames=3", "env.count=2", env="Spot", side=8, in_dict=True)
    seen = []
    with started(config) as task:
        for iteration in range(10):
            task.collector.prepare()
            seen.append(task.collector.observations())
            task.advance(iteration)
    frames = task.replay.buffer.save()["observation/camera"]
    assert (frames.dtype, frames.shape) == (np.uint8, (20, 8, 8, 3))
    following = task.replay.buffer.next_observation(np.arange(12))
    for name, stacks in task.replay.buffer.observation(np.arange(20)).items():
        np.testing.assert_array_equal(stacks, np.concatenate([one[name] for one in seen]))
        np.testing.assert_array_equal(following[name], stacks[2:14])


def test_only_the_critics_train_the_encoder():
    with started(settings(*PIXELS, "train.critic_learning_rate=1e-30", env="Spot", side=8)) as task:
        before = task.engine.read()
        for iteration in range(8):
            task.advance(iteration)
        after = task.engine.read()
    encoder = "critic/encoder/image0/conv0/conv/W"
    np.testing.assert_array_equal(before[encoder], after[encoder])
    assert after[f"solver/mean/{encoder}"].any()
    assert (before["actor/output/affine/W"] != after["actor/output/affine/W"]).any()


def test_a_pixel_agent_resumes_bit_for_bit_and_loads(tmp_path):
    keys = *PIXELS, "env.frames=2", "train.n_step=3", "train.buffer_size=12", "model.normalise=true"
    config = settings(*keys, env="Spot", side=8, in_dict=True)
    straight = run(config, tmp_path / "straight")
    run(config, tmp_path / "resumed", steps=17)
    assert_same_run(straight, run(config, tmp_path / "resumed"))
    assert open_checkpoint(straight).state["normaliser/mean"].shape == (1, 4)
    with started(config, 30) as task:
        observation, _ = task.environments.evaluation.env.reset(seed=1)
        assert_close(load(straight, "xla").act(observation), task.agent.policy.act(observation))


def test_an_environment_without_images_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"needs an image.*float32 \(2,\)"):
        run(settings(*PIXELS), tmp_path)
