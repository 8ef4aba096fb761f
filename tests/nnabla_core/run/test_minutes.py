"""run.minutes, and the report between evaluations. Time passes only as each test says."""

import shutil
import signal

import numpy as np
import pytest

from nnabla_core import Command, UserError, fit, load_config, run_command
from nnabla_core.errors import Interrupted
from nnabla_core.run import Plan, read_records
from tests.nnabla_core.run.toy import Settings, Toy, logged_steps, saved_steps
from tests.support import assert_same_run

RARELY = [f"run.{job}_every=100000" for job in ("log", "eval", "checkpoint")]


@pytest.fixture
def timed(clock):
    """Train a task whose loss is weighted by its progress. Returns that of each iteration."""

    def train(folder, *keys, pace=lambda _: 2, evaluating=5, config=None, **options):
        seen = {}

        class Paced(Toy):
            def __init__(self, settings, engine):
                super().__init__(settings, engine, **options)
                self.plan = Plan(settings.run)
                clock.pass_(20)

            def advance(self, iteration):
                clock.pass_(pace(iteration) if seen else 40)  # the first compiles
                seen[iteration] = self.plan.progress(iteration)
                self.scale = 1 - seen[iteration]
                return super().advance(iteration)

            def evaluate(self, step):
                clock.pass_(evaluating)
                return super().evaluate(step)

            def preview(self, step):
                picture = np.zeros((4, 4, 1), np.uint8)
                return {"flat": picture, "real": picture}

        keys = [f"run.dir={folder}", "run.engine=nnabla", *RARELY, *keys]
        fit(load_config(Settings, config, keys), Paced)
        return list(seen.values())

    return train


def stop_after(step, number=signal.SIGTERM):
    return {step - 1: lambda _: signal.raise_signal(number)}


@pytest.mark.parametrize(
    ("keys", "options"),
    [
        ([], {}),
        (["run.eval_every=40"], {"evaluating": 20}),
        ([], {"evaluating": 60}),
        ([], {"pace": lambda iteration: 0.05 if iteration < 150 else 3}),  # an agent's warm-up
        ([], {"pace": lambda iteration: 8 if iteration < 40 else 1}),  # a neighbour has finished
        ([], {"pace": lambda iteration: 1 + iteration * 7 % 5}),
    ],
)
def test_the_run_and_its_schedule_end_on_time(timed, clock, tmp_path, keys, options):
    progress = timed(tmp_path, "run.minutes=10", *keys, **options)
    # It ends early if one more iteration would bring one more evaluation.
    assert 595 - options.get("evaluating", 5) < clock.seconds < 608
    assert progress[0] == 0 and 0.95 < progress[-1] < 1
    assert np.diff(progress).min() >= 0 and np.diff(progress).max() < 0.05
    run = load_config(Settings, tmp_path).run
    assert run.steps == len(progress) == saved_steps(tmp_path)[-1] and len(run.plan) < 25


def test_evaluations_come_by_the_clock_and_take_little_of_the_time(timed, tmp_path):
    timed(tmp_path / "cheap", "run.minutes=10", evaluating=1)
    timed(tmp_path / "dear", "run.minutes=10", evaluating=30)
    assert len(logged_steps(tmp_path / "cheap")) in (6, 7)
    assert len(logged_steps(tmp_path / "dear")) in (2, 3)


def test_a_resume_is_exact_at_another_speed_and_the_config_repeats_the_run(timed, tmp_path):
    first, second, repeat = (tmp_path / name for name in ("first", "second", "repeat"))
    with pytest.raises(Interrupted):
        timed(first, "run.minutes=10", before=stop_after(100))
    shutil.copytree(first, second)
    timed(first, "run.minutes=10", pace=lambda _: 1.7)
    timed(second, pace=lambda _: 2.3)
    timed(repeat, config=first / "config.yaml", pace=lambda _: 0.01)
    assert_same_run(first, second)
    assert_same_run(first, repeat)


def test_a_killed_run_follows_the_revisions_that_came_after_its_checkpoint(timed, tmp_path):
    keys = ["run.minutes=10", "run.keep_checkpoints=99"]
    timed(tmp_path / "whole", *keys, pace=lambda iteration: 2 if iteration < 150 else 3)
    shutil.copytree(tmp_path / "whole", tmp_path / "killed")
    for path in sorted(tmp_path.glob("killed/checkpoints/*"))[1:]:
        path.unlink()
    timed(tmp_path / "killed", *keys)
    assert_same_run(tmp_path / "whole", tmp_path / "killed")


def test_a_stored_plan_that_is_far_out_is_revised_aloud(timed, clock, tmp_path, capsys):
    with pytest.raises(Interrupted):
        timed(tmp_path, "run.minutes=10", pace=lambda _: 0.2, before=stop_after(50))
    timed(tmp_path, pace=lambda _: 4)
    assert "stored plan would miss" in capsys.readouterr().out
    assert clock.seconds == pytest.approx(600, abs=8)


def test_more_minutes_go_on_and_the_same_or_fewer_do_not(timed, clock, tmp_path, capsys):
    timed(tmp_path, "run.steps=90")
    progress = timed(tmp_path, "run.minutes=8")
    assert clock.seconds == pytest.approx(480, abs=8)
    assert progress[0] == pytest.approx(0.5, abs=0.02) and progress[-1] > 0.95
    timed(tmp_path, "run.minutes=12")
    assert clock.seconds == pytest.approx(720, abs=8)
    seconds = [record["seconds"] for record in read_records(tmp_path)]
    assert seconds == sorted(seconds) and seconds[-1] == pytest.approx(clock.seconds, abs=0.01)
    for minutes in (12, 5):
        assert timed(tmp_path, f"run.minutes={minutes}") == []
        assert "Raise run.minutes" in capsys.readouterr().out


def test_the_length_that_is_given_last_holds(timed, tmp_path):
    (tmp_path / "timed.yaml").write_text("run: {minutes: 10}")
    assert timed(tmp_path / "a", "run.steps=2", config=tmp_path / "timed.yaml") == [0, 0.5]
    steps = len(timed(tmp_path / "b", "run.minutes=2", config=tmp_path / "a/config.yaml"))
    assert steps > 20 and len(timed(tmp_path / "b", f"run.steps={steps + 3}")) == 3
    assert len(timed(tmp_path / "c", "run.minutes=2", "run.steps=2")) == 2
    assert len(timed(tmp_path / "d", "run.steps=2", "run.minutes=2")) == steps


def test_a_budget_that_compiling_uses_up_still_gives_a_model(timed, tmp_path, capsys):
    assert len(timed(tmp_path, "run.minutes=0.1")) == 3
    assert "over run.minutes" in capsys.readouterr().err and saved_steps(tmp_path)[-1] == 3


def test_a_plan_that_runs_backwards_is_refused(timed, tmp_path):
    with pytest.raises(UserError, match=r"run\.plan"):
        timed(tmp_path / "run", "run.minutes=1", "run.plan=[[1, 5, 0, 5]]")
    assert not (tmp_path / "run").exists()


def test_the_time_before_fit_counts_in_a_command(timed, clock, tmp_path):
    def read_data_and_train(_):
        clock.pass_(100)
        timed(tmp_path, "run.minutes=5")

    assert run_command("train", Command(read_data_and_train, Settings, ""), []) == 0
    assert clock.seconds == pytest.approx(300, abs=8)


def test_a_first_preview_comes_early_and_logs_nothing(timed, tmp_path):
    def look(_):
        assert "<figcaption>real" in (tmp_path / "report.html").read_text()

    timed(tmp_path, "run.steps=30", before={1: look})
    assert [path.stem[-2:] for path in sorted(tmp_path.glob("samples/*"))] == ["01", "30"]
    assert logged_steps(tmp_path) == [30]


@pytest.mark.parametrize(("number", "shown"), [(signal.SIGINT, 7), (signal.SIGTERM, 4)])
def test_the_report_is_current_after_a_stop(timed, tmp_path, number, shown):
    timed(tmp_path, "run.steps=4")
    with pytest.raises(Interrupted):
        timed(tmp_path, "run.steps=30", before=stop_after(7, number))
    page = (tmp_path / "report.html").read_text()
    assert "step 7 of 30 (stopped)" in page and "At step 4." in page
    assert page.index(f"<figcaption>step {shown}") < page.index("<figcaption>real")
