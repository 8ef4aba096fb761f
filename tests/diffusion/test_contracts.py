"""What a process can ask for: variables of its own, times, features, targets and frozen models."""

import shutil
import sys

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np
import pytest

import diffusion
from diffusion import BoundNetwork, Estimate, FlowMatching
from diffusion.training import run_training
from nnabla_core import GraphError, UserError, compile_graph, constant, jvp, open_checkpoint
from tests.diffusion.helpers import ENGINES, command, random_model, recipe, task, tiny
from tests.nnabla_core.scores.seeded import write_vgg
from tests.support import ROOT, assert_close, assert_same_run

POINTS = ("model.widths=4", "train.batch_size=4", "train.warm_up=0")


def points(folder, process, *keys):
    return tiny(folder, *POINTS, f"process={__name__}:{process}", *keys, preset="diffusion/points")


class Owning(FlowMatching):
    """It learns the data's mean, samples just that, and adds up the progress in a buffer."""

    def centre(self):
        return PF.affine(F.constant(0, (1, 1)), 2, name="centre")

    def losses(self, network, data, conditions):
        total = self.scope.buffer("total", [0.0])
        self.assign(total, total + conditions["progress"])
        flow = super().losses(network, data, conditions)["loss"]
        return {"loss": flow + F.mean((self.centre() - data) ** 2)}

    def denoise(self, network, x, level):
        return Estimate(0 * x + self.centre())


@pytest.mark.parametrize("engine_name", ENGINES)
def test_own_variables_are_trained_averaged_saved_and_sampled_with(tmp_path, engine_name):
    engine = f"run.engine={engine_name}"
    run = run_training(points(tmp_path / "a", "Owning", engine, "run.steps=4"))
    state = open_checkpoint(run).state
    centre = state["network_ema/process/centre/affine/b"]
    assert np.abs(centre).min() > 1e-4
    assert not np.array_equal(centre, state["network/process/centre/affine/b"])
    assert state["network/process/total"] == (0 + 1 + 2 + 3) / 4
    assert_close(diffusion.load(run, "nnabla").sample(1, steps=1)[0], centre)


def test_a_process_with_own_variables_starts_from_a_run_without_them(tmp_path):
    plain = run_training(tiny(tmp_path / "a", *POINTS, "process=flow", preset="diffusion/points"))
    run_training(points(tmp_path / "b", "Owning", f"run.init_from={plain}"))
    back = ("process=flow", f"run.init_from={tmp_path / 'b'}")
    run = run_training(tiny(tmp_path / "c", *POINTS, *back, preset="diffusion/points"))
    assert not any("process/" in name for name in open_checkpoint(run).state)


class Targets(FlowMatching):
    def losses(self, network, data, conditions):
        x, t = F.constant(1, data.shape), F.constant(0.5, data.shape[:1])
        averaged, frozen = (F.mean(one(x, t)) for one in (network.averaged(), network.frozen()))
        part = F.mean(network[:2](x[:2], t[:2]))
        return {"loss": (part - 1) ** 2 + 100 * frozen, "averaged": averaged, "frozen": frozen}


@pytest.mark.parametrize("engine_name", ENGINES)
def test_targets_have_the_averaged_or_the_latest_weights_and_no_gradient(tmp_path, engine_name):
    run = task(
        points(tmp_path, "Targets", "train.ema_ramp=0", "train.ema_half_life=8"), engine_name
    )
    for iteration in range(3):
        run.advance(iteration)
    model = run.evaluator.model
    expected = {}
    for name, scope in (("averaged", run.average.scope), ("frozen", run.objective.network.scope)):
        model.take_weights(run.engine.read(scope), {})
        expected[name] = model.predict(np.ones((1, 2)), 0.5).mean()
    outputs = run.advance(3)
    assert 0 < expected["averaged"] < 0.9 * expected["frozen"]  # with a gradient, it would fall
    assert {name: float(outputs[name]) for name in expected} == pytest.approx(expected, rel=1e-4)


DESIGNS = {
    "mlp": ((2,), {}),
    "dense": ((2,), {"name": "dense", "width": 4, "layers": 1}),
    "unet": ((1, 4, 4), {"middle_attention": True}),
    "transformer": ((1, 4, 4), {"name": "transformer", "patch": 2, "width": 4, "head_size": 2}),
}


def bound_network(design, **process):
    shape, keys = DESIGNS[design]
    network = random_model(recipe(shape, keys, ("a", "b"), **process)).network
    return BoundNetwork(network, {"label": constant([0, 2])}), (2, *shape)


@pytest.mark.parametrize("design", DESIGNS)
def test_jvp_agrees_with_finite_differences_in_each_network_with_two_times(design):
    network, shape = bound_network(design, name="meanflow")
    random = np.random.default_rng(0)
    at, along = ([random.normal(size=s) for s in (shape, (2,), (2,))] for _ in range(2))
    _, slope = jvp(network, list(map(constant, at)), list(map(constant, along)))
    assert len(network.features()) > 0
    ahead, behind = (
        network(*(constant(x + step * v) for x, v in zip(at, along))) for step in (1e-3, -1e-3)
    )
    got = compile_graph({}, {"slope": slope, "rise": ahead - behind}, "nnabla")()
    assert_close(got["slope"], got["rise"] / 2e-3, tolerance=5e-3)


class TwoTimes(FlowMatching):
    times = 2


def test_a_flow_with_a_second_time_has_the_likelihood_of_that_time_at_zero():
    model = random_model(recipe(name=f"{__name__}:TwoTimes"))
    weights = model.engine.read(model.network.scope)
    model.take_weights({**weights, "last/affine/W": 0 * weights["last/affine/W"]}, {})
    x = np.ones((1, 2))
    noise = x - model.predict(x, 0.5)  # the velocity is now the same everywhere
    expected = -0.5 * (noise**2).sum(axis=1) - np.log(2 * np.pi)
    assert_close(model.log_likelihood(x, steps=2), expected)


def test_jvp_is_checked_as_grad_is():
    x = constant(np.ones((2, 2)))
    with pytest.raises(GraphError, match="cannot differentiate Tile"):
        jvp(lambda x: F.tile(x, (2, 1)), [x], [x])
    with pytest.raises(GraphError, match=r"tangents \[\(2,\)\]"):
        jvp(F.sin, [x], [x[0]])


def test_misuse_is_answered_with_the_remedy():
    network, shape = bound_network("mlp", name="flow")
    x, t = nn.Variable(shape), nn.Variable((2,))
    mistakes = {
        "Call the network first": network.features,
        "declares `times = 1`": lambda: network(x, t, t),
        "for_each": lambda: network(x, t[:1]),
        r"network\[a:b\]": lambda: network(x[:1], t[:1]),
        "Only `losses`": network.averaged,
    }
    for remedy, mistake in mistakes.items():
        with pytest.raises((GraphError, UserError), match=remedy):
            mistake()


class Straying(FlowMatching):
    def prepare(self, engine):
        with nn.parameter_scope("", nn.parameter.root_scope):
            self.stray = PF.affine(F.constant(1, (1, 1)), 1, name="mine")

    def losses(self, network, data, conditions):
        return {"loss": super().losses(network, data, conditions)["loss"] + F.mean(self.stray)}


def test_a_stray_parameter_is_named_with_its_scope_and_the_remedy(tmp_path):
    with pytest.raises(GraphError, match=r"global scope, as 'mine/affine/W'.*frozen_scope"):
        task(points(tmp_path, "Straying"))


def test_repa_resumes_exactly_and_its_encoder_is_in_no_checkpoint(tmp_path, monkeypatch, capsys):
    script = ROOT / "examples" / "repa.py"
    assert len(script.read_text().splitlines()) <= 80
    monkeypatch.chdir(tmp_path)
    shutil.copy(script, tmp_path)
    (tmp_path / "vgg").mkdir()
    write_vgg(tmp_path / "vgg")
    text = (
        "diffusion/transformer run.engine=nnabla run.precision=float32 data.size=8 data.limit=8 "
        "model.width=4 model.head_size=4 model.layers=2 train.batch_size=2 train.cool_down=0 "
        "eval.samples=2 eval.steps=1 process=repa:Repa process.encoder=vgg process.size=32"
    )
    keys = text.split()
    try:
        for folder, steps in (("whole", 3), ("parts", 1), ("parts", 3)):
            assert command("train", *keys, f"run.dir={folder}", f"run.steps={steps}") == 0
        assert_same_run("whole", "parts")
        state = open_checkpoint("whole").state
        assert state["network/process/last/affine/b"].any()
        assert not any("features." in name for name in state)
        assert command("train", *keys, "run.dir=bad", "process.block=3") == 2
        assert "process.block must be" in capsys.readouterr().err
        shutil.rmtree("vgg")
        assert command("export", "whole", "out=x.onnx") == 0
    finally:
        del sys.modules["repa"]
