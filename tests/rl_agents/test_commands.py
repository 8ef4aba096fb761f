import re
import sys

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image

from rl_agents import load
from tests.rl_agents.toys import command, toy_id
from tests.support import ROOT, python

SHAPED = f"env.id={toy_id('Shaped')}"
OWN_ENVIRONMENT = """
import gymnasium as gym
from gymnasium.envs.classic_control import PendulumEnv

gym.register("Mine-v0", lambda strength: PendulumEnv(g=strength), max_episode_steps=10)
"""


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    _, errors = python(
        ROOT / "examples" / "train_sac.py", "sac/tiny", "run.engine=nnabla", cwd=folder
    )
    assert "error" not in errors and "warning" not in errors.lower()
    return folder / "runs" / "sac" / "tiny"


def test_the_example_leaves_a_curve_and_a_gif(tiny):
    assert {"curves.png", "report.html", "best.h5"} <= {path.name for path in tiny.iterdir()}
    with Image.open(tiny / "samples" / "episode-00000300.gif") as gif:
        assert gif.n_frames > 10


def test_a_users_module_in_the_current_folder_is_found(tmp_path):
    (tmp_path / "mine.py").write_text(OWN_ENVIRONMENT)
    settings = "env.id=mine:Mine-v0 env.kwargs.strength=3 run.steps=20 run.engine=nnabla"
    python(ROOT / "examples" / "train_ddpg.py", *settings.split(), cwd=tmp_path)
    policy = load(tmp_path / "runs" / "ddpg" / "pendulum", engine="nnabla")  # without the module
    assert policy.config.algorithm.name == "ddpg" and policy.act([1, 0, 0]).shape == (1,)


@pytest.mark.parametrize("gravity", [10, 2])
def test_evaluate_matches_a_loop_written_by_hand(tiny, gravity, capsys):
    policy, returns = load(tiny, engine="nnabla"), np.zeros(3)
    env = gym.make("Pendulum-v1", max_episode_steps=40, g=gravity)
    for episode in range(3):
        (observation, _), truncated = env.reset(seed=5 + episode), False
        while not truncated:
            observation, reward, _, truncated, _ = env.step(policy.act(observation))
            returns[episode] += reward
    other = [] if gravity == 10 else [f"env.kwargs.g={gravity}"]
    assert command("evaluate", tiny, "episodes=3", "seed=5", "engine=nnabla", *other) == 0
    assert f"return {returns.mean():.5g} ± {returns.std():.3g}" in capsys.readouterr().out


def test_evaluate_and_export_write_their_files(tiny, tmp_path):
    gif, nnp = tmp_path / "a.gif", tmp_path / "a.nnp"
    assert command("evaluate", tiny, "episodes=1", "max_steps=8", f"gif={gif}") == 0
    assert command("export", tiny / "best.h5", f"out={nnp}") == 0
    with Image.open(gif) as film:
        assert (film.n_frames, film.size) == (5, (500, 500))
    assert nnp.stat().st_size > 1000


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("env.id=CartPole-v1", "Discrete.*algorithm=sac_discrete"),
        ("algorithm=sac_discrete", "continuous.*algorithm=sac"),
        (f"{SHAPED} env.kwargs.action=integer", "not continuous"),
        (f"{SHAPED} env.kwargs.action=unbounded", "unbounded.*finite low and high"),
        (f"{SHAPED} env.kwargs.action=huge", "unbounded"),
        (f"{SHAPED} env.kwargs.action=dict", "mixed.*algorithm=sac_mixed"),
        (f"{SHAPED} env.kwargs.observation=text", "Text.*TransformObservation"),
        ("env.id=Pendulm-v1", "Did you mean: `Pendulum`.*module:Id"),
        (f"env.id={toy_id('OldGym')}", "first reset or step.*terminated, truncated"),
        ("env.id=Pendulum-v9", "v1"),
        ("env.id=no_such_module:Thing-v0", "no_such_module.*Install it"),
        ("env.id=os:b:c", "module:Name-v0"),
        ("env.id=:Thing-v0", "no module's name"),
        ("env.id=subprocess:run", "no subclass of gymnasium.Env"),
        ("algorithm=sac algorithm.noise_clip=3", "algorithm.noise_clip"),
        ("env.kwargs.gravity=3", "gravity.*Check env.kwargs"),
        ("env.count=8 train.buffer_size=8", "train.buffer_size must be at least 16"),
        ("noise=ou noise.theta=3 noise.dt=1", "noise.theta"),
        ("eval.episodes=1000000000", "eval.episodes"),
        ("env.frames=1000", "env.frames"),
        ("env.count=1000000", "env.count"),
        ("env.count=2000 env.processes=true", "env.count must be at most 1024"),
        ("model.widths=1000000", "model.widths"),
        ("train.batch_size=1000000000", "train.batch_size"),
        ("train.updates=60000 train.batch_size=60000", "train.updates times train.batch_size"),
        ("algorithm=tqc algorithm.quantiles=1000000", "algorithm.quantiles"),
        ("model.widths=[]", "model.widths"),
        ("algorithm=ppo", "sac, sac_v, td3, ddpg"),
    ],
)
def test_training_is_refused_before_the_first_step(settings, message, tmp_path, capsys):
    assert command("train", f"run.dir={tmp_path / 'run'}", *settings.split()) == 2
    assert re.search(message, capsys.readouterr().err)
    assert not list(tmp_path.iterdir())


def test_no_output_replaces_a_checkpoint(tiny, tmp_path):
    before = (tiny / "best.h5").read_bytes()
    for name in ("link.nnp", "link.gif"):
        (tmp_path / name).symlink_to(tiny / "best.h5")
    assert command("export", tiny, f"out={tmp_path / 'link.nnp'}") == 2
    assert command("evaluate", tiny, "engine=nnabla", f"gif={tmp_path / 'link.gif'}") == 2
    assert (tiny / "best.h5").read_bytes() == before


def test_a_missing_extra_is_named(monkeypatch, tmp_path, capsys):
    for name in [name for name in sys.modules if name.startswith("gymnasium.envs.mujoco")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "mujoco", None)
    assert command("train", "sac/hopper", f"run.dir={tmp_path / 'run'}") == 2
    assert "pip install '.[mujoco]'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("evaluate gif=true", "gif=episode.gif"),
        ("evaluate env.id=MountainCarContinuous-v0 engine=nnabla", "same spaces"),
        ("evaluate episodes=1000000000", "episodes"),
        ("export out=policy.pt", "must end in .nnp or .onnx"),
    ],
)
def test_bad_requests_write_nothing(tiny, arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    name, *settings = arguments.split()
    assert command(name, tiny, *settings) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
