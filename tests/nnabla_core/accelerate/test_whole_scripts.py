"""Scripts with no edit, as `nnabla-lab run` runs them, against the same on plain nnabla."""

import nnabla as nn
import nnabla.communicators as C
import nnabla.functions as F
import nnabla.parametric_functions as PF
import nnabla.solvers as S
import numpy as np
import pytest
from nnabla.ext_utils import get_extension_context
from nnabla.utils.save import save

from nnabla_core import accelerate
from nnabla_core.engine.acceleration import payoff, stages
from nnabla_core.engine.acceleration.automatic import accelerating
from nnabla_core.engine.xla import segments
from nnabla_lab.main import main
from tests.nnabla_core.accelerate.scripts import (
    classifier,
    feed,
    network,
    noise,
    solver_for,
    train,
)


@pytest.mark.parametrize("together", ["sink", "new sink", "forward_all", "apart"])
def test_outputs_that_share_a_network(together, compare):
    def script():
        x, label, pred, loss = classifier()
        error = F.mean(F.top_n_error(pred, label))
        both = F.sink(loss, error)
        solver = solver_for(nn.get_parameters())
        for _ in range(4):
            feed(x, label)
            solver.zero_grad()
            if together == "forward_all":
                nn.forward_all([loss, error])
            elif together == "apart":
                loss.forward()
                error.forward()
            else:
                (both if together == "sink" else F.sink(loss, error)).forward()
            loss.backward()
            solver.update()
            yield from (loss.d, error.d, pred.d, pred.g, loss.g)

    printed = compare(script)
    assert printed.count("3 of 4 passes") == 1 + (together == "apart")
    assert "nnabla ran" not in printed


def test_a_gan_with_draws_and_a_frozen_generator(compare):
    def script():
        fake = F.dropout(PF.affine(F.randn(shape=(6, 2)), 4, name="generator"), 0.25)
        score = F.mean(network(F.random_flip(fake)) ** 2)
        critic = F.mean(network(noise(6, 4)) ** 3) - F.mean(network(fake) ** 2)
        solver = solver_for(nn.get_parameters())
        for _ in range(3):
            for loss in (critic, score):
                fake.need_grad = loss is score
                solver.zero_grad()
                loss.forward(clear_no_need_grad=True)
                loss.backward()
                solver.update()
                yield loss.d

    assert "compiled (2 graphs, 26 functions, 4 of 6 passes)" in compare(script)


def test_a_variable_that_only_another_graph_reads_unlinked(compare):
    def script():
        loss = F.mean(F.tanh(network(noise(6, 4))))
        other = F.sum(loss.parent.inputs[0].parent.inputs[0].get_unlinked_variable())
        for _ in range(3):
            nn.get_parameters()["out/affine/W"].d *= 0.5
            loss.forward()
            other.forward()
            yield other.d

    compare(script)


def test_draws_do_not_cut_a_graph(monkeypatch):
    calls = []
    run = segments.Executable.__call__
    monkeypatch.setattr(segments.Executable, "__call__", lambda *a: calls.append(1) or run(*a))
    h = F.dropout(PF.affine(noise(6, 4), 4), 0.5) + F.randn(shape=(6, 4))
    list(train(accelerate(F.mean(F.random_crop(F.random_flip(h), (3,)) ** 2)), 2))
    assert len(calls) == 2


@pytest.mark.parametrize(
    ("twist", "reason"),
    [
        ("changed", "changes between its forward and backward pass"),
        ("built on", "from a variable that it did not compute"),
        ("drawn again", "repeats its draws"),
        ("computed again", "changes between its forward and backward pass"),
    ],
)
def test_a_backward_pass_that_xla_cannot_follow_is_nnablas(twist, reason, compare):
    def script():
        x = noise(6, 4)
        before = F.tanh(PF.affine(x * 2 if twist == "computed again" else x, 4, name="first"))
        h = F.dropout(before, 0.25)
        loss = F.mean(network(h) ** 2)
        solver = solver_for(nn.get_parameters())
        for _ in range(5):
            solver.zero_grad()
            loss.forward()
            if twist in ("changed", "computed again"):
                x.d = np.random.randn(6, 4)
            if twist == "computed again":
                before.forward()
            if twist == "drawn again":
                h.forward()
            (loss * 2 if twist == "built on" else loss).backward()
            solver.update()
            yield loss.d

    printed = compare(script)
    assert reason in printed and "then left to nnabla" in printed


def test_a_graph_that_is_built_anew_compiles_once_and_is_freed(compare, monkeypatch):
    monkeypatch.setattr(stages, "_executables", {})

    def script():
        solver = S.Sgd(0.1)
        for _ in range(6):
            loss = classifier()[-1]
            solver.set_parameters(nn.get_parameters(), reset=False, retain_state=True)
            solver.zero_grad()
            loss.forward()
            loss.backward()
            solver.update()
            yield loss.d

    assert "5 of 6 passes" in compare(script)
    assert len(stages._executables) == 1


def test_saving_the_network_changes_no_program(compare, monkeypatch, tmp_path):
    monkeypatch.setattr(stages, "_executables", {})

    def script():
        x, label, _, loss = classifier()
        names = {"x": x, "label": label}
        described = {"name": "n", "batch_size": 6, "outputs": {"loss": loss}, "names": names}
        for _ in range(2):
            yield from train(loss, 2)
            save(str(tmp_path / "n.nnp"), {"networks": [described]})

    compare(script)
    assert len(stages._executables) == 1


def test_state_that_is_carried_in_a_shared_array(compare):
    def script():
        start = nn.Variable((6, 4))
        h = start
        for _ in range(2):
            h = F.tanh(PF.affine(h, 4) + noise(6, 4))
        start.data = h.apply(persistent=True).data
        start.data.zero()
        yield from train(F.mean(h**2), 4)

    assert "Tanh overwrites what the gradient of Affine needs (at " in compare(script)


@pytest.mark.cpu_only
def test_the_cudnn_context_gives_xlas_device_and_half_is_mixed(capsys, monkeypatch):
    monkeypatch.setattr(stages, "_executables", {})
    with accelerating():
        context = get_extension_context("cudnn", device_id="0", type_config="half")
        assert context.backend[0] == "cudnn:half"
        from nnabla_ext.cuda import StreamEventHandler

        StreamEventHandler(0).event_synchronize()
        with nn.context_scope(get_extension_context("cudnn", type_config="half")):
            losses = [float(loss) for loss in train(classifier()[-1])]
    assert losses[2] < losses[1] < losses[0]
    assert capsys.readouterr().err.count("on the CPU, since it finds no GPU") == 1
    assert [each._segment.precision for each in stages._executables.values()] == ["mixed"]


@pytest.mark.parametrize("depths", [(0, 0), (0, 2), (2, 0)])
def test_a_spectral_norm_that_is_called_twice_keeps_nnablas_vector(depths):
    def vectors():
        nn.clear_parameters()
        nn.seed(0)
        np.random.seed(0)
        scores = []
        for depth in depths:
            x = noise(6, 8)
            for _ in range(depth):
                x = F.tanh(x)
            scores.append(F.mean(PF.affine(x, 8, apply_w=PF.spectral_norm) ** 2))
        loss = scores[0] - 2 * scores[1]
        (u,) = (v for name, v in nn.get_parameters(grad_only=False).items() if name.endswith("/u"))
        u.d = np.random.randn(*u.shape)
        return [[float(loss), *u.d] for loss in train(loss)]

    expected = vectors()
    with accelerating():
        np.testing.assert_allclose(vectors(), expected, 1e-4, 1e-5)


def test_a_script_for_several_gpus_runs_as_one_process(monkeypatch):
    def gradients(reduce):
        nn.clear_parameters()
        nn.seed(0)
        np.random.seed(0)
        loss = F.mean(PF.affine(noise(6, 4), 4) ** 2)
        arrays = [w.grad for w in nn.get_parameters().values()]
        for _ in range(3):
            for array in arrays:
                array.zero()
            loss.forward()
            loss.backward(communicator_callbacks=reduce(arrays))
        return arrays

    expected = gradients(lambda arrays: None)
    with accelerating():
        world = C.MultiProcessDataParalellCommunicator(get_extension_context("cudnn"))
        world.init()
        assert (world.size, world.rank, world.local_rank) == (1, 0, 0)
        arrays = gradients(lambda arrays: world.all_reduce_callback(arrays, 1024))
        world.all_reduce(arrays, division=True, inplace=False)
        gathered = [nn.NdArray(arrays[0].shape)]
        world.all_gather(arrays[0], gathered)
        np.testing.assert_allclose(gathered[0].data, expected[0].data, 1e-4, 1e-6)
        for size in ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"):
            with monkeypatch.context() as patch, pytest.raises(SystemExit, match="without mpirun"):
                patch.setenv(size, "2")
                C.MultiProcessCommunicator(get_extension_context("cudnn"))


SCRIPT = """import sys
import nnabla as nn, nnabla.functions as F, nnabla.parametric_functions as PF
large = PF.affine(nn.Variable((64, 256)), 256)
small = F.tanh(nn.Variable((2,)))
F.tanh(large).forward()
for _ in range(3):
    large.forward()
    small.forward()
with nn.auto_forward():
    F.tanh(small)
print(__name__, sys.argv[1:])
sys.exit(3)
"""


def test_the_command_reports_by_the_scripts_lines(tmp_path, monkeypatch, capsys):
    monkeypatch.undo()
    assert payoff.CROSSING > 0
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("nnabla_lab.script._log_as_nnabla_does", lambda: None)
    (tmp_path / "train.py").write_text(SCRIPT)
    with pytest.raises(SystemExit) as ending:
        main(["run", "train.py", "--check", "-h", "--", "x"])
    out, err = capsys.readouterr()
    assert ending.value.code == 3 and out == "__main__ ['--check', '-h', '--', 'x']\n"
    assert err.splitlines()[1:] == [
        "  train.py:5: on nnabla: it ran once (2 functions, 1 pass)",
        "  train.py:7: compiled (1 function, 2 of 3 passes)",
        "  train.py:8: on nnabla: it is so small that nnabla is faster (1 function, 3 passes)",
        "  train.py:10: on nnabla: auto-forward mode leaves no graph to compile",
    ]
    assert main(["run", "absent.py"]) == 2
    assert "There is no script absent.py" in capsys.readouterr().err
