import json
import os
import runpy
import struct

import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

from nnabla_core import (
    Command,
    Evaluation,
    Experiment,
    RunError,
    Task,
    Trained,
    UserError,
    fit,
    load_config,
    open_checkpoint,
)
from nnabla_core.run import train_model
from nnabla_core.run.history import Curve, last_record
from nnabla_core.run.report import Report
from tests.nnabla_core.run.toy import Settings, Toy, logged_steps, saved_steps, train
from tests.support import ROOT, assert_same_run, assert_same_state


def test_the_run_folder(whole):
    assert saved_steps(whole) == [12, 16, 20] and logged_steps(whole) == list(range(2, 21, 2))
    assert sorted(p.name for p in whole.glob("samples/*")) == [
        "flat-00000010.png",
        "flat-00000020.png",
    ]
    assert open_checkpoint(whole / "best.h5").step == 10
    stored = open_checkpoint(whole).settings(Settings).changed({"run.dir": whole})
    assert load_config(Settings, whole / "config.yaml") == stored


def test_the_report_is_self_contained_and_keeps_text_as_text(whole):
    page = (whole / "report.html").read_text()
    assert page.count('src="data:image/png') == page.count("src=") == 3
    assert "&lt;i&gt;run" in page and "<i>" not in page and "<b>" not in page


def test_tensorboard_has_the_logged_values(whole):
    content, found = next(whole.glob("tensorboard/*")).read_bytes(), {}
    while content:  # each record is a length, a checksum, an event and a checksum
        (length,) = struct.unpack("<Q", content[:8])
        event, content = Event.FromString(content[12 : 12 + length]), content[16 + length :]
        found.update({(event.step, v.tag): v.simple_value for v in event.summary.value})
    last = json.loads((whole / "metrics.jsonl").read_text().splitlines()[-1])
    assert found[20, "error"] == last["error"] and (20, "flat") in found


def test_intervals_do_not_change_the_result(whole, tmp_path):
    assert_same_run(whole, train(tmp_path, "run.log_every=7", "run.checkpoint_every=3"))


def test_the_report_explains_only_the_scores_that_it_shows(whole, tmp_path):
    report = Report(tmp_path, {}, [])
    report.note_results(1, Evaluation({"swd": 3.0}), "")
    report.write(1, Experiment(), {})
    page = (tmp_path / "report.html").read_text()
    assert "sliced Wasserstein" in page and "floor" not in page
    assert "sliced Wasserstein" not in (whole / "report.html").read_text()


def test_a_damaged_newest_checkpoint_is_reported_and_set_aside(whole, tmp_path, capsys):
    train(tmp_path, "run.steps=12")
    os.truncate(tmp_path / "checkpoints/step-00000012.h5", 1000)
    assert_same_run(whole, train(tmp_path))
    assert "step-00000012.h5 is damaged" in capsys.readouterr().err
    assert (tmp_path / "checkpoints/step-00000012.damaged").exists()


def test_only_damaged_checkpoints_never_mean_fresh_weights(tmp_path):
    train(tmp_path, "run.steps=4")
    os.truncate(tmp_path / "checkpoints/step-00000004.h5", 1000)
    with pytest.raises(UserError, match="damaged"):
        train(tmp_path)
    assert logged_steps(tmp_path) == [2, 4]


def test_init_from_takes_weights_but_not_the_solver(whole, tmp_path):
    seen = {}
    look = {0: lambda task: seen.update(task.engine.read())}
    train(tmp_path, f"run.init_from={whole}", "run.steps=1", "rate=0.5", before=look)
    source = open_checkpoint(whole).state
    assert_same_state(*({n: s[n] for n in s if n.startswith("net/")} for s in (seen, source)))
    assert not seen["solver/counts/net/all"].any()


def test_bad_input_leaves_no_folder_and_spares_a_users_config(tmp_path):
    with pytest.raises(UserError, match="does not exist"):
        train(tmp_path / "new/run", "run.init_from=nowhere")
    assert list(tmp_path.iterdir()) == []
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(UserError, match="overwrite"):
        train(tmp_path)


def test_persistent_nan_ends_the_run_and_keeps_the_good_checkpoints(tmp_path, engine_name):
    poison = {9: lambda task: setattr(task, "scale", np.nan)}
    with pytest.raises(RunError, match=r"'regress'.*Not finite: error.*step-00000008\.h5"):
        train(tmp_path, f"run.engine={engine_name}", "run.steps=99", before=poison)
    assert saved_steps(tmp_path) == [4, 8]
    assert '"error": null' in (tmp_path / "metrics.jsonl").read_text()


def test_a_curve_stays_small_and_keeps_both_ends():
    curve = Curve()
    for step in range(12_346):
        curve.add(step, step)
    points = curve.points()
    assert len(points) <= 1001 and (points[0], points[-1]) == ((0, 0), (12_345, 12_345))


def test_the_example_of_a_users_own_model_learns(tmp_path):
    example = runpy.run_path(str(ROOT / "examples/train_own_model.py"))
    keys = [f"run.dir={tmp_path}", "run.steps=200"]
    folder = fit(load_config(example["Settings"], None, keys), example["Classifier"])
    assert last_record(folder)["accuracy"] > 0.65


def test_a_second_writer_is_refused(tmp_path):
    def intrude(task):
        with pytest.raises(UserError, match="Another process"):
            train(tmp_path)

    assert saved_steps(train(tmp_path, "run.steps=2", before={1: intrude})) == [2]


def test_a_task_without_an_engine_is_told_what_to_do(tmp_path):
    class Forgetful(Task):
        def __init__(self, settings, engine):
            self.runner = engine

    with pytest.raises(UserError, match=r"Forgetful has no engine.*self\.engine = engine"):
        train(tmp_path / "run", task=Forgetful)
    assert not (tmp_path / "run").exists()


def test_a_task_that_does_not_derive_from_task_is_told_so(tmp_path):
    with pytest.raises(UserError, match=r"class Unrelated\(Task\)"):
        train(tmp_path, task=type("Unrelated", (), {"__init__": Toy.__init__}))


def test_without_an_interval_a_run_evaluates_and_saves_at_each_tenth(tmp_path):
    unset = ["run.eval_every=null", "run.checkpoint_every=null", "run.log_every=1000"]
    train(tmp_path, "run.steps=25", *unset)
    assert logged_steps(tmp_path) == [3, 6, 9, 12, 15, 18, 21, 24, 25]
    assert saved_steps(tmp_path) == [21, 24, 25]


def test_a_task_may_finish_in_its_evaluation_and_stays_finished(tmp_path):
    class Satisfied(Toy):
        def evaluate(self, step):
            self.total = -1
            return Evaluation()

        def is_finished(self):
            return self.total == -1

    for _ in range(2):
        train(tmp_path, "run.eval_every=7", task=Satisfied)
        assert saved_steps(tmp_path) == [4, 7] and logged_steps(tmp_path) == [2, 4, 6, 7]


def test_what_is_due_waits_until_the_task_can_pause(whole, tmp_path):
    class Busy(Toy):
        def can_pause(self):
            return self.total in (10, 55)  # after steps 5 and 11

    assert_same_run(whole, train(tmp_path, task=Busy))
    assert saved_steps(tmp_path) == logged_steps(tmp_path) == [5, 11, 20]


def test_a_ready_config_trains_to_a_model_that_serves_as_its_runs_path(tmp_path):
    command = Command(lambda settings: fit(settings, Toy), Settings, "")
    keys = {"run.engine": "nnabla", "run.steps": 2}
    config = load_config(Settings, None, {**keys, "run.dir": tmp_path / "first"})
    model = train_model(command, config, load=lambda *_: Trained())
    assert model.folder == tmp_path / "first" and model.metrics[-1]["step"] == 2
    second = train_model(command, {**keys, "run.dir": tmp_path / "next", "run.init_from": model})
    assert open_checkpoint(second).settings(Settings).run.init_from == model.folder
