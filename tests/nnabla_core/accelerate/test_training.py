"""Training loops as people write them."""

import runpy

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import nnabla.solvers as S
import numpy as np
import pytest

from nnabla_core import accelerate, load_nnp
from nnabla_core.engine.xla.segments import Executable
from tests.nnabla_core.accelerate.scripts import (
    check,
    classifier,
    feed,
    network,
    noise,
    solver_for,
    train,
)
from tests.support import ROOT

SOLVERS = [
    name for name in dir(S) if name[0].isupper() and not name.startswith(("Solver", "Ordered"))
]


def test_nnabla_has_18_solvers():
    assert len(SOLVERS) == 18


@pytest.mark.parametrize("name", SOLVERS)
def test_every_solver_gives_the_same_20_losses(name):
    def script(wrap):
        x, label, _, loss = classifier()
        PF.affine(x, 2, name="unreached")
        solver = solver_for(nn.get_parameters(), name)
        loss = wrap(loss)
        for _ in range(20):
            feed(x, label)
            solver.zero_grad()
            loss.forward(clear_no_need_grad=True)
            loss.backward(clear_buffer=True)
            solver.weight_decay(1e-3 if not solver.weight_decay_is_fused() else 0)
            solver.clip_grad_by_norm(0.5)
            solver.update()
            yield loss.d
        yield label.d

    check(script)


def test_a_training_step_is_one_compiled_call_and_runs_none_of_nnablas_functions(monkeypatch):
    calls, functions = [], []
    run = Executable.__call__
    monkeypatch.setattr(Executable, "__call__", lambda *given: calls.append(1) or run(*given))
    loss = accelerate(classifier()[-1])
    for _ in range(3):
        loss.forward(function_pre_hook=lambda f: functions.append(f.info.type_name))
        loss.backward()
    assert len(calls) == 3
    assert set(functions) == {"Accelerated"}


def test_loss_scales_accumulation_and_forward_passes_alone():
    def script(wrap):
        x, label, _, loss = classifier()
        loss = wrap(loss)
        for scale in (8, 8, 8, None, 2, 8, None, None, 1):
            feed(x, label)
            loss.forward()
            if scale is not None:
                loss.backward(scale)
            yield loss.d
        loss.backward(3)

    check(script)


def test_a_train_and_a_test_graph_share_parameters_that_are_loaded_and_set(tmp_path):
    def script(wrap):
        loss, test_loss = wrap(classifier()[-1]), wrap(classifier(test=True)[-1])
        weights = nn.get_parameters()["out/affine/W"]
        view = weights.d
        nn.save_parameters(str(tmp_path / "first.h5"))
        for change in (
            lambda: list(train(loss)),
            lambda: view.__imul__(2),
            lambda: setattr(weights, "d", np.ones(weights.shape)),
            lambda: setattr(weights, "data", noise(*weights.shape).data),
            lambda: nn.load_parameters(str(tmp_path / "first.h5")),
        ):
            change()
            test_loss.forward(clear_buffer=True)
            yield test_loss.d

    check(script)


def test_the_script_reads_its_own_intermediates_and_builds_on_unlinked_ones():
    def script(wrap):
        x, label, pred, loss = classifier()
        error = F.mean(F.top_n_error(pred.get_unlinked_variable(), label))
        hidden = pred.parent.inputs[0].apply(persistent=True).data
        loss = wrap(loss)
        for _ in range(3):
            feed(x, label)
            loss.forward()
            loss.backward()
            error.forward()
            yield from (pred.d, pred.g, error.d, hidden.data)

    check(script)


@pytest.mark.parametrize("together", ["apart", "forward_all", "sink", "own sink"])
def test_several_outputs_run_just_what_is_asked_for_and_only_once(together):
    def script(wrap):
        shared = network(noise(6, 4)) * F.rand(shape=(6, 3))
        first = F.mean(PF.batch_normalization(shared, name="first") ** 3)
        second = F.mean(F.randn(shape=(6, 3)) * PF.affine(shared, 3, name="second"))
        whole = F.sink(second, first)
        if together == "own sink":
            whole = wrap(whole)
        else:
            first, second, shared = wrap([first, second, shared])
            whole = F.sink(second, first)
        for _ in range(3):
            if together == "apart":
                for loss in (first, second, first):
                    loss.forward()
                    loss.backward()
                    yield shared.d
            elif together == "forward_all":
                nn.forward_all([second, first])
                first.backward()
                second.backward(2)
            else:
                whole.forward()
                whole.backward()
            yield from (first.d, second.d, shared.d, shared.g)

    check(script)


def test_an_unused_output_with_an_infinite_slope_adds_no_nan():
    def script(wrap):
        h = PF.affine(noise(2, 3), 2)
        root, loss = wrap([F.sum((h * 0) ** 0.5), F.sum(h**2)])
        nn.forward_all([root, loss])
        loss.backward()
        yield loss.d

    check(script)


def test_nnabla_goes_on_from_an_accelerated_variable():
    def script(wrap):
        x = noise(6, 4, need_grad=True)
        pred = wrap(network(x))
        yield from train(F.mean(F.squared_error(pred, noise(6, 3))))
        pred.forward()
        pred.backward(np.random.randn(6, 3))
        yield x.g

    check(script)


def test_need_grad_may_change_at_any_time():
    def script(wrap):
        x = noise(6, 4)
        features = network(x * 2)
        loss = wrap(F.mean(PF.affine(features, 2) ** 2) + F.mean((x**2).apply(need_grad=False)))
        bias = nn.get_parameters()["affine/b"]
        for variable, flag in [(x, True), (features, False), (bias, False), (features, True)]:
            variable.need_grad = flag
            loss.forward()
            loss.backward()
            yield from (x.g, bias.g)
        loss.forward()
        x.need_grad = False
        loss.backward()
        yield x.g

    check(script)


def test_need_grad_on_a_result_stops_the_results_that_follow():
    def script(wrap):
        *_, pred, loss = classifier()
        pred, loss = wrap([pred, loss + F.sum(nn.get_parameters()["out/affine/b"])])
        pred.need_grad = False
        yield from train(loss)

    check(script)


@pytest.mark.parametrize("as_list", [False, True])
def test_a_gan_passes_its_gradient_through_an_unlinked_variable(as_list):
    def script(wrap):
        fake = PF.affine(F.randn(shape=(6, 2)), 4, name="generator").apply(persistent=True)
        seen = fake.get_unlinked_variable(need_grad=True)
        loss = F.mean(network(seen) ** 2) - F.mean(network(noise(6, 4)) ** 3)
        fake, loss = wrap([fake, loss]) if as_list else (wrap(fake), wrap(loss))
        for _ in range(2):
            fake.forward(clear_no_need_grad=True)
            seen.grad.zero()
            loss.forward(clear_no_need_grad=True)
            loss.backward(clear_buffer=True)
            fake.backward(grad=None, clear_buffer=True)
            yield loss.d

    check(script)


def test_the_example_gives_the_same_loss_and_saves_its_network(tmp_path, monkeypatch):
    losses = []
    for keys in ["--plain"], ["--out", str(tmp_path / "a.nnp")]:
        nn.clear_parameters()
        nn.seed(0)
        monkeypatch.setattr("sys.argv", ["script", "--steps", "2", *keys])
        losses.append(float(runpy.run_path(str(ROOT / "examples/accelerate_script.py"))["loss"].d))
    assert losses[1] == pytest.approx(losses[0], 1e-3)
    run = load_nnp(tmp_path / "a.nnp", batch_size=1, engine="nnabla")
    assert run(image=np.zeros((1, 1, 28, 28)))["logits"].shape == (1, 10)
