import json
import os
import signal
import struct

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

from nnabla_core import (
    Adam,
    Evaluation,
    Experiment,
    RunError,
    Step,
    Task,
    UserError,
    fit,
    load_config,
    open_checkpoint,
)
from nnabla_core.errors import Interrupted
from nnabla_core.run.history import Curve
from nnabla_core.run.report import write_report
from tests.support import ROOT, assert_same_run, assert_same_state, python


class Settings(Experiment):
    rate: float = 0.1


class Toy(Task):
    def __init__(self, settings, engine, before=None, fact=1):
        self.engine, self.before, self.fact, self.total = engine, before or {}, fact, 0
        scale = nn.Variable(())
        with engine.scope("net") as scope:
            loss = F.mean((PF.affine(F.randn(shape=(4, 3)), 1) - 1) ** 2) * scale
        step = Step("regress", {"scale": scale}, {"error": loss}, loss, Adam(scope, settings.rate))
        self.update, self.scale = engine.compile(step), 1.0

    def advance(self, iteration):
        self.before.get(iteration, lambda task: None)(self)
        self.total += iteration
        return self.update(iteration, scale=self.scale)

    def evaluate(self, step):
        picture = np.full((4, 4, 1), step, np.uint8)
        return Evaluation({"<b>score</b>": step}, {"flat": picture}, merit=-abs(step - 10))

    def facts(self):
        return {"data.path": self.fact}

    def save(self):
        return {"total": np.array(self.total)}

    def restore(self, saved):
        self.total = int(saved["total"])


def train(folder, *overrides, **options):
    usual = ["run.engine=nnabla", "run.steps=20", "run.log_every=2", "run.checkpoint_every=4"]
    settings = load_config(Settings, None, [f"run.dir={folder}", *usual, *overrides])
    return fit(settings, lambda settings, engine: Toy(settings, engine, **options))


def crash(task):
    raise ZeroDivisionError


def logged_steps(folder):
    return [
        json.loads(line)["step"] for line in (folder / "metrics.jsonl").read_text().splitlines()
    ]


def saved_steps(folder):
    return sorted(int(path.stem[5:]) for path in folder.glob("checkpoints/*.h5"))


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return train(tmp_path_factory.mktemp("whole") / "<i>run", "run.eval_every=10")


def test_the_run_folder(whole):
    assert saved_steps(whole) == [12, 16, 20] and logged_steps(whole) == list(range(2, 21, 2))
    assert sorted(p.name for p in whole.glob("samples/*")) == [
        "flat-00000010.png",
        "flat-00000020.png",
    ]
    assert open_checkpoint(whole / "best.h5").step == 10
    assert load_config(Settings, whole / "config.yaml") == open_checkpoint(whole).settings(Settings)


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


def test_a_crash_resumes_exactly_and_repeats_no_step(whole, tmp_path):
    with pytest.raises(ZeroDivisionError):
        train(tmp_path, before={11: crash})
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 1')
    assert_same_run(whole, train(tmp_path))
    assert logged_steps(tmp_path) == logged_steps(whole)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_first(whole, tmp_path, number):
    with pytest.raises(Interrupted, match="step 7"):
        train(tmp_path, before={6: lambda task: os.kill(os.getpid(), number)})
    assert saved_steps(tmp_path) == [4, 7]
    assert_same_run(whole, train(tmp_path))


@pytest.mark.parametrize("instead", [None, RuntimeError])
def test_a_second_ctrl_c_is_not_lost_in_a_library_that_swallows_it(tmp_path, instead):
    def swallow(task):
        signal.raise_signal(signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        if instead:
            raise instead

    config = load_config(Settings, None, [f"run.dir={tmp_path}", "run.engine=nnabla"])
    with pytest.raises(KeyboardInterrupt):
        fit(config, lambda *given: Toy(*given, before={2: swallow}))
    assert not (tmp_path / "checkpoints").exists()


def test_the_report_explains_only_the_scores_that_it_shows(whole, tmp_path):
    (curve := Curve()).add(1, 3.0)
    write_report(tmp_path, Experiment(), {}, Evaluation({"swd": 3.0}), {"swd": curve})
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


def test_changes_to_the_training_are_refused_by_name(whole):
    before = (whole / "config.yaml").read_text()
    with pytest.raises(UserError, match=r"rate was 0\.1 and is now 0\.2"):
        train(whole, "run.steps=30", "rate=0.2")
    with pytest.raises(UserError, match=r"data\.path gives 2"):
        train(whole, "run.steps=30", fact=2)
    train(whole, "run.steps=5")
    assert saved_steps(whole) == [12, 16, 20] and (whole / "config.yaml").read_text() == before


def test_init_from_takes_weights_but_not_the_solver(whole, tmp_path):
    seen = {}
    look = {0: lambda task: seen.update(task.engine.read())}
    train(tmp_path, f"run.init_from={whole}", "run.steps=1", "rate=0.5", before=look)
    source = open_checkpoint(whole).state
    assert_same_state(*({n: s[n] for n in s if n.startswith("net/")} for s in (seen, source)))
    assert not seen["solver/counts/net/all"].any()


def test_a_second_process_is_refused(tmp_path):
    def intrude(task):
        script = ROOT / "examples/train_own_model.py"
        assert "Another process" in python(script, f"run.dir={tmp_path}", status=2)[1]

    assert saved_steps(train(tmp_path, "run.steps=2", before={1: intrude})) == [2]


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
    python(ROOT / "examples/train_own_model.py", "run.steps=200", cwd=tmp_path)
    lines = (tmp_path / "runs/custom/metrics.jsonl").read_text().splitlines()
    assert json.loads(lines[-1])["accuracy"] > 0.65
