import numpy as np
import pytest

from nnabla_core import UserError, load_config, open_checkpoint
from nnabla_core.config.load import preset_names
from rl_agents import AgentConfig, load
from rl_agents.algorithms import ALGORITHMS
from rl_agents.training import AgentTask
from tests.rl_agents.toys import kwargs_for, metrics, run, settings, started, stored
from tests.support import assert_close, assert_same_run, assert_same_state

NAMES = list(ALGORITHMS.built_in)
EVERYTHING = (
    "env.count=3 model.normalise=true noise=ou train.n_step=3 train.updates=3 "
    "train.update_every=2 train.buffer_size=40"
)


@pytest.mark.parametrize(
    ("algorithm", "engine"), [*((name, "nnabla") for name in NAMES), ("sac", "xla")]
)
def test_a_resumed_run_ends_bit_for_bit_like_a_straight_one(algorithm, engine, tmp_path, capsys):
    """Its extra evaluations also move neither the normaliser nor any random stream."""
    overrides = f"algorithm={algorithm}", f"run.engine={engine}", *EVERYTHING.split()
    config = settings(*overrides, hazard=0.2, **kwargs_for(algorithm))
    straight = run(config, tmp_path / "straight")
    for steps in (18, 30) if engine == "xla" else (6, 18, 30):
        resumed = run(config, tmp_path / "resumed", steps=steps, eval_every=4)
    assert_same_run(straight, resumed)
    assert "warning" not in capsys.readouterr().err


def test_copies_in_processes_train_and_resume_like_copies_in_turn(tmp_path):
    config = settings("env.count=2", hazard=0.2)
    straight = run(config, tmp_path / "straight")
    run(config, tmp_path / "apart", steps=12)
    assert_same_run(straight, run(config.changed({"env.processes": True}), tmp_path / "apart"))


def test_an_episode_that_cannot_be_replayed_is_cut_without_a_terminal(tmp_path, capsys):
    config = settings(seeded=False)
    run(config, tmp_path, steps=10)
    run(config, tmp_path, steps=20)
    assert "1 open episode(s) cut at step 10" in capsys.readouterr().err
    saved = open_checkpoint(tmp_path).task
    assert saved["replay/observation"][7:12, 0].tolist() == [0, 1, 2, 0, 1]
    assert saved["replay/successor"][9] == -1 and not saved["replay/terminated"].any()
    assert metrics(tmp_path)[-1]["cut_on_resume"] == 1


def test_a_run_moves_between_engines(tmp_path):
    config = settings("algorithm=ddpg")
    run(config, tmp_path / "moved", steps=15)
    moved = open_checkpoint(run(config, tmp_path / "moved", engine="xla"))
    for name, value in open_checkpoint(run(config, tmp_path / "stayed")).state.items():
        assert_close(moved.state[name], value, 1e-3, name)


def test_the_normaliser_matches_numpy(engine_name):
    overrides = "model.normalise=true", "env.count=3", "train.random_steps=30", "algorithm=ddpg"
    with started(settings(f"run.engine={engine_name}", *overrides), 50) as task:
        seen, state = stored(task.replay.buffer)["observation"], task.engine.read()
    assert_close(state["normaliser/mean"][0], seen.mean(0, np.float64), 1e-5)
    np.testing.assert_allclose(state["normaliser/variance"][0], seen.var(0, np.float64), 1e-4)


def test_updates_follow_the_schedule():
    with started(settings("train.updates=3", "train.update_every=4", "algorithm=td3"), 14) as task:
        runs = {name: health.runs for name, health in task.engine.health().items()}
    assert runs == {"critic": 9, "actor": 5}  # rounds at iterations 5, 9 and 13


def test_a_run_that_is_all_random_steps_says_so(tmp_path, capsys):
    run(settings(), tmp_path, steps=5)
    assert "train.random_steps=5: nothing is learned" in capsys.readouterr().err


def test_without_random_steps_an_update_waits_for_the_first_transition():
    with started(settings("train.random_steps=0"), 3) as task:
        assert task.engine.health()["critic"][:2] == (2, 0)


@pytest.mark.parametrize(
    ("observation", "action"), [("matrix", "matrix"), ("nested", "uneven"), ("discrete", "unit")]
)
def test_any_supported_spaces_train_and_act(observation, action, tmp_path):
    config = settings("env.count=2", env="Shaped", observation=observation, action=action)
    policy = load(run(config, tmp_path), engine="nnabla")
    with started(config) as task:
        env = task.environments.evaluation.env
    assert policy.act(env.observation_space.sample()) in env.action_space
    assert np.abs(open_checkpoint(tmp_path).task["replay/action"]).max() <= 1


def test_the_best_policy_is_kept_beside_the_last(tmp_path):
    config = settings("model.normalise=true", "train.actor_learning_rate=0.3", env="Shaped")
    folder = run(config, tmp_path / "all", eval_every=3)
    scores = {m["step"]: m["return/evaluation"] for m in metrics(folder) if "return_spread" in m}
    best = max(scores, key=scores.get)
    assert best < 30 == open_checkpoint(folder).step
    then = load(run(config, tmp_path / "part", steps=best), engine="nnabla")
    assert_same_state(load(folder / "best.h5", "nnabla").engine.read(), then.engine.read())


def test_an_evaluation_cut_by_a_nan_is_reported_and_never_best(capsys):
    with started(settings(nan="observation")) as task:
        env = task.environments.evaluation.env.unwrapped
        env.nan_at = [env.steps + 3]
        evaluation = task.evaluate(0)
    assert evaluation.merit is None and evaluation.scores["return/evaluation"] == 2
    assert "first with seed 0 after 2 good steps" in capsys.readouterr().err


def test_evaluation_of_an_endless_episode_stops_at_the_cap(capsys):
    with started(settings("env.time_limit=null", "eval.max_steps=25")) as task:
        assert task.evaluate(0).scores["return/evaluation"] == 25
    assert "cap of eval.max_steps=25" in capsys.readouterr().err


def test_evaluation_plays_to_a_time_limit_beyond_the_usual_cap(monkeypatch):
    monkeypatch.setattr("rl_agents.episodes._USUAL_MAX_STEPS", 20)
    for limit, length in [(30, 30), ("null", 20)]:
        with started(settings(f"env.time_limit={limit}")) as task:
            assert task.evaluate(0).scores["length/evaluation"] == length


def test_an_environment_that_cannot_be_drawn_is_mentioned_once(tmp_path, capsys):
    run(settings("eval.gif=true"), tmp_path, eval_every=10)
    assert capsys.readouterr().err.count("cannot be drawn") == 1


def test_a_new_run_can_start_from_anothers_weights(tmp_path):
    config = settings("model.normalise=true")
    source = open_checkpoint(run(config, tmp_path))
    with started(config.changed({"run.seed": 1})) as task:
        AgentTask.start(task, source)
        state = task.engine.read()
    for name in ("actor/output/affine/W", "normaliser/mean", "temperature/log_alpha"):
        np.testing.assert_array_equal(state[name], source.state[name])
    np.testing.assert_array_equal(state["target_critic/output/W"], source.state["critic/output/W"])


def test_a_resume_with_other_keyword_arguments_is_refused(tmp_path):
    run(settings(hazard=0.1), tmp_path, steps=5)
    with pytest.raises(UserError, match=r"env\.kwargs\.hazard was 0\.1 and is now 0\.2"):
        run(settings(hazard=0.2), tmp_path)


def test_learning_rates_may_change_on_a_resume(tmp_path):
    before = open_checkpoint(run(settings(), tmp_path, steps=10)).state
    after = open_checkpoint(run(settings("train.actor_learning_rate=1e-30"), tmp_path)).state
    np.testing.assert_array_equal(after["actor/output/affine/W"], before["actor/output/affine/W"])
    assert (after["critic/output/W"] != before["critic/output/W"]).any()


def test_the_rates_fall_over_the_run_whatever_its_rounds():
    keys = "train.learning_rate_fall=0.9 train.actor_learning_rate=0.1 train.updates=3"
    with started(settings(*keys.split()), 11) as task:
        assert task.agent.update.rates(0) == pytest.approx([0, 0.0007, 0.07, 0.07, 0])


def test_the_optimiser_is_that_of_the_actor_and_the_critics():
    with started(settings("train.optimizer=momentum"), 7) as task:
        slots = {tuple(name.split("/")[1:3]) for name in task.engine.shapes()}
    assert {("m", "actor"), ("m", "critic"), ("mean", "temperature")} <= slots
    assert not {("mean", "actor"), ("mean", "critic")} & slots


@pytest.mark.parametrize("name", [n for n in preset_names() if n.split("/")[0] in NAMES])
def test_each_preset_takes_an_update(name):
    config = load_config(AgentConfig, name)
    assert config.algorithm.name == name.split("/")[0]
    small = {"run.engine": "nnabla", "train.random_steps": 2, "train.buffer_size": 10}
    with started(config.changed(small), 3) as task:
        assert task.engine.health()["critic"] == (1, 0, 0)


def test_the_defaults_are_the_default_preset():
    assert load_config(AgentConfig, "sac/pendulum").changed({"run.dir": None}) == AgentConfig()
