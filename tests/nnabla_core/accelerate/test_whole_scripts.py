"""Scripts with no edit, as `nnabla-lab run` runs them, against the same on plain nnabla."""

import re
import threading
import warnings

import nnabla as nn
import nnabla.communicators as C
import nnabla.functions as F
import nnabla.parametric_functions as PF
import nnabla.solvers as S
import numpy as np
import pytest
from nnabla.ext_utils import get_extension_context
from nnabla.utils.save import save

from nnabla_core import accelerate, xla_rule
from nnabla_core.engine.acceleration import payoff, stages
from nnabla_core.engine.acceleration.automatic import accelerating
from nnabla_core.engine.user_rules import USER_RULES
from nnabla_core.engine.xla import script_solvers, segments
from nnabla_lab.main import main
from tests.nnabla_core.accelerate.scripts import (
    Cube,
    classifier,
    feed,
    network,
    noise,
    observed,
    solver_for,
    train,
)
from tests.support import assert_close


@pytest.fixture
def compare(capsys):
    """Runs a script both ways, compares all that it yields, and gives what was printed."""

    def both(script, check=False):
        expected = observed(lambda _: script(), None)
        with warnings.catch_warnings(), accelerating(check):
            warnings.simplefilter("error", UserWarning)
            actual = observed(lambda _: script(), None)
        assert len(actual) == len(expected)
        for index, (ours, theirs) in enumerate(zip(actual, expected)):
            assert ours.dtype == theirs.dtype and np.isfinite(theirs).all(), index
            assert_close(ours.astype(float), theirs.astype(float), 1e-4, f"value {index}")
        return capsys.readouterr().err

    return both


def states_of(solver):
    for _, state in sorted(solver.get_states().items()):
        yield state.t
        yield from (variable.d for _, variable in sorted(state.pstate.items()))


def test_each_of_nnablas_solvers_has_a_rule():
    classes = {name for name in dir(S) if name[0].isupper() and not name.startswith("Solver")}
    assert classes - {"OrderedDict"} == set(script_solvers.RULES)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in script_solvers.RULES),
        ("AdaBelief", {"wd": 0.1, "amsgrad": True, "weight_decouple": True, "rectify": True}),
        ("AdaBound", {"gamma": 2.0}),
        ("AMSBound", {"gamma": 90.0, "bias_correction": True}),
        ("Lamb", {"gamma_l": 0.5, "gamma_u": 1.0, "bias_correction": True}),
    ],
)
def test_solvers_and_their_states_are_nnablas(name, settings, compare, tmp_path):
    def script():
        x, label = nn.Variable((6, 4)), nn.Variable((6, 1))
        loss = F.mean(F.softmax_cross_entropy(PF.affine(x, 3), label))
        PF.affine(x, 2, name="unreached")
        solver = getattr(S, name)(0.01, **settings)
        solver.set_parameters(nn.get_parameters())
        for step in range(8):
            solver.zero_grad()
            for _ in range(2):
                feed(x, label)
                loss.forward(clear_no_need_grad=True)
                loss.backward(8, clear_buffer=True)
            yield solver.check_inf_or_nan_grad()
            solver.scale_grad(1 / 16)
            if step % 2:
                solver.weight_decay(0.3)
            solver.clip_grad_by_norm(0.5)
            solver.set_learning_rate(solver.learning_rate() * 0.9)
            solver.update()
            yield loss.d
            if step == 2:
                yield nn.get_parameters()["affine/W"].g
            if step == 3:
                solver.save_states(str(tmp_path / "states.h5"))
            if step == 5:
                solver.load_states(str(tmp_path / "states.h5"))
        yield from states_of(solver)

    assert "compiled (3 functions, 15 of 16 passes)" in compare(script)


@pytest.fixture
def moved(monkeypatch):
    """(the direction, the shape) of each array that passes between the host and the device."""
    moved = []
    for name in ("to_device", "to_host"):
        usual = getattr(segments, name)
        note = lambda a, name=name, usual=usual: moved.append((name, a.shape)) or usual(a)  # noqa: E731
        monkeypatch.setattr(segments, name, note)
    return moved


@pytest.mark.parametrize("has_penalty", [False, True])
def test_a_steady_step_moves_only_its_inputs_and_what_is_read(has_penalty, moved):
    with accelerating():
        x, label, _pred, loss = classifier()
        if has_penalty:  # on nnabla, the functions of nn.grad share the weights' arrays
            x.need_grad = True
            loss = F.mean(F.softmax_cross_entropy(PF.affine(x, 3), label))
            loss += F.sum(nn.grad([loss], [x])[0] ** 2)
        solver = solver_for(nn.get_parameters(), "Adam")
        for parameter in nn.get_parameters().values():
            parameter.data *= 0.5
        for _ in range(4):
            moved.clear()
            feed(x, label)
            solver.zero_grad()
            loss.forward()
            loss.backward()
            solver.weight_decay(1e-3)
            solver.clip_grad_by_norm(1)
            solver.update()
            float(loss.d)
        assert moved == [("to_device", x.shape), ("to_device", label.shape), ("to_host", ())]


def test_gradients_that_the_script_holds_or_edits_leave_the_weights_on_the_device(compare, moved):
    def script():
        loss = classifier()[-1]
        solver = solver_for(nn.get_parameters(), "Adam")
        held = nn.get_parameters()["out/affine/W"].grad
        for _ in range(4):
            moved.clear()
            solver.zero_grad()
            loss.forward()
            loss.backward()
            held *= 0.5
            solver.weight_decay(0.1)
            solver.update()
            yield held.data
        assert {shape for _, shape in moved} <= {(5, 3)}

    compare(script)


def test_the_uses_of_a_shared_layer_give_one_gradient(compare, monkeypatch):
    joins, joined = [], segments.joined
    monkeypatch.setattr(stages, "_executables", {})
    monkeypatch.setattr(segments, "joined", lambda xs, k: joins.append(len(xs)) or joined(xs, k))

    def script():
        h = noise(2, 9)
        tied = nn.parameter.get_parameter_or_create("w", (9, 9), np.random.randn(9, 9)) * 0.3
        for word in F.split(nn.Variable.from_numpy_array(np.array([[1, 4], [4, 0], [2, 4]]))):
            h = F.tanh(PF.affine(F.affine(h, tied) + PF.embed(word, 5, 9), 9))
        yield from train(F.mean(h**2))

    compare(script)
    assert joins == [3] * 6


def test_a_held_variable_is_written_out_only_if_nnabla_would_not_clear_it(compare, monkeypatch):
    monkeypatch.setattr("nnabla_core.engine.acceleration.graph._LARGE", 2)
    monkeypatch.setattr(stages, "_executables", {})

    def script():
        held = F.tanh(network(noise(6, 4)))
        loss = F.mean(held**2)
        yield from train(loss)
        for _ in range(2):
            loss.forward()
            loss.backward()
            yield from (held.d, held.g)

    compare(script)
    first, last = (len(each._segment.outputs) for each in stages._executables.values())
    assert last == first + 1


def test_every_way_to_reach_a_weight_sees_the_newest(compare, tmp_path):
    def script():
        loss = classifier()[-1]
        w = nn.get_parameters()["out/affine/W"]
        flat = F.reshape(w, (15,))
        solver = solver_for(nn.get_parameters())
        file = str(tmp_path / "w.h5")

        def steps():
            for _ in range(2):
                solver.zero_grad()
                loss.forward()
                loss.backward()
                solver.update()

        def eagerly():
            with nn.auto_forward():
                return (w * 2).d

        def once():
            total = F.sum(w)
            total.forward()
            return total.d

        def in_a_thread():
            seen = []
            thread = threading.Thread(target=lambda: seen.append(once()))
            thread.start()
            thread.join()
            return seen

        for reach in (
            lambda: w.d,
            lambda: w.g,
            lambda: flat.d,
            lambda: flat.d.__imul__(0.5),
            lambda: (noise(5, 3).data * w).data,
            lambda: w.data.copy_from(w.data * 0.5).data,
            lambda: nn.save_parameters(file) or 0,
            lambda: (nn.load_parameters(file), w.d)[1],
            eagerly,
            once,
            in_a_thread,
        ):
            steps()
            yield reach()
        for hold in (lambda: w.d[1:], lambda: w.g, lambda: w.data, lambda: w.data.view((15,))):
            held = hold()
            steps()
            values = held if isinstance(held, np.ndarray) else held.data
            if held is not values or held.shape != w.shape:  # zero_grad detaches a view of `.g`
                yield values
            values *= 0.5
            del held, values
        w.data = noise(5, 3).data
        steps()
        yield loss.d

    compare(script)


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


def test_the_check_says_that_nnabla_frees_carried_state(capsys):
    start = nn.Variable((6, 4))
    h = F.tanh(start + PF.affine(noise(6, 4), 4))
    start.data = h.data
    start.data.zero()
    list(train(accelerate(F.mean(h**2), check=True), 1))
    assert re.search("output of Tanh .* its next step reads garbage", capsys.readouterr().err)


def test_the_check_changes_no_result_and_finds_only_rounding(compare):
    def script():
        h = Cube()(F.dropout(PF.affine(noise(6, 4), 4, name="first"), 0.25))
        yield from train(F.mean(network(h) ** 2), 5)

    printed = compare(script, check=True)
    assert "step 3: gradients differ" in printed and "step 4" not in printed
    assert float(re.search(r"by at most (\S+): within rounding", printed)[1]) < 1e-4
    assert re.search(r"no rule for Cube \(at .*test_whole_scripts.py:\d+", printed)


def test_the_check_does_not_take_a_bias_before_a_norm_for_a_fault(capsys):
    h = F.relu(PF.batch_normalization(PF.convolution(noise(32, 2, 32, 32), 2, (1, 1))))
    list(train(accelerate(F.mean(h * noise(*h.shape) + h), check=True), 2))
    differences = re.findall(r"by at most (\S+),", capsys.readouterr().err)
    assert len(differences) == 4 and max(map(float, differences)) < 1e-2


@pytest.mark.parametrize("wrong", ["values", "gradients"])
def test_the_check_names_the_first_function_that_is_wrong(wrong, monkeypatch):
    import jax

    def rule(x):
        return 1.1 * x**3 - (wrong == "gradients") * jax.lax.stop_gradient(0.1 * x**3)

    monkeypatch.setitem(USER_RULES, "Cube", None)
    xla_rule(Cube)(rule)
    loss = F.mean(PF.affine(F.sin(Cube()(PF.affine(noise(6, 4), 4, name="first"))), 2) ** 2)
    with pytest.warns(UserWarning, match=f"{wrong} of XLA and nnabla first part at Cube") as caught:
        list(train(accelerate(loss, check=True), 2))
    assert len(caught) == 1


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
