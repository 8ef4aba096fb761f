"""Each script runs twice, with and without the line, and must see the same numbers."""

import gc
import warnings
import weakref

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import nnabla.solvers as S
import numpy as np
import pytest
from nnabla.function import PythonFunction

from nnabla_core import GraphError, accelerate
from nnabla_core.engine.xla.segments import Executable
from tests.support import assert_close

SOLVERS = [
    name for name in dir(S) if name[0].isupper() and not name.startswith(("Solver", "Ordered"))
]


def observed(script, wrap):
    nn.clear_parameters()
    nn.seed(0)
    np.random.seed(0)
    seen = [np.array(value) for value in script(wrap)]
    parameters = nn.get_parameters(grad_only=False)
    seen += [np.array([p.grad.zeroing for p in parameters.values()], float)]
    seen += [p.d.copy() for p in parameters.values()]
    return seen + [p.g.copy() for p in parameters.values() if p.need_grad]


def check(script, warning=None, tolerance=1e-4):
    """The script yields what it sees. `warning` is a part of the only warning, if there is one."""
    expected = observed(script, lambda variables: variables)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        actual = observed(script, accelerate)
    messages = [str(each.message) for each in caught if each.category is UserWarning]
    assert len(messages) == (warning is not None), messages
    assert all(warning in message for message in messages), messages
    assert len(actual) == len(expected)
    for index, (ours, theirs) in enumerate(zip(actual, expected)):
        assert ours.dtype == theirs.dtype, index
        assert np.isfinite(theirs).all(), index
        if theirs.size:
            assert_close(ours.astype(float), theirs.astype(float), tolerance, f"value {index}")


def noise(*shape, need_grad=False):
    return nn.Variable.from_numpy_array(np.random.randn(*shape).astype("f4"), need_grad=need_grad)


def network(x, test=False):
    h = PF.affine(x, 5, with_bias=False, name="hidden")
    return PF.affine(F.tanh(PF.batch_normalization(h, batch_stat=not test)), 3, name="out")


def classifier(test=False):
    x, label = nn.Variable((6, 4)), nn.Variable((6, 1))
    feed(x, label)
    pred = network(x, test)
    return x, label, pred, F.mean(F.softmax_cross_entropy(pred, label))


def feed(x, label):
    x.d = np.random.randn(*x.shape)
    label.d = np.random.randint(0, 3, label.shape)


def solver_for(parameters, name="Momentum"):
    solver = getattr(S, name)()
    solver.set_parameters(parameters)
    return solver


def train(loss, steps=3):
    solver = solver_for(nn.get_parameters())
    for _ in range(steps):
        solver.zero_grad()
        loss.forward(clear_no_need_grad=True)
        loss.backward(clear_buffer=True)
        solver.update()
        yield loss.d


class Cube(PythonFunction):
    name = "Cube"

    def min_outputs(self):
        return 1

    def grad_depends_input_data(self, i, j):
        return True

    def grad_depends_output_data(self, i, o):
        return False

    def setup_impl(self, inputs, outputs):
        outputs[0].reset_shape(inputs[0].shape, True)

    def forward_impl(self, inputs, outputs):
        outputs[0].d = inputs[0].d ** 3

    def backward_impl(self, inputs, outputs, propagate_down, accum):
        if propagate_down[0]:
            inputs[0].g = 3 * inputs[0].d ** 2 * outputs[0].g + (inputs[0].g if accum[0] else 0)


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


def trained_and_assigned(x):
    w = PF.affine(x, 3)
    average = nn.parameter.get_parameter_or_create("average", (1, 3))
    moved = F.assign(average, 0.5 * average + 0.5 * F.mean(w, 0, keepdims=True))
    return w + 0.5 * moved + average


def assigned_through_a_reshape(x):
    total = nn.parameter.get_parameter_or_create("total", (2, 2), need_grad=False)
    moved = F.assign(
        F.reshape(total, (1, 4)), F.mean(x, 0, keepdims=True) + F.reshape(total, (1, 4))
    )
    return PF.affine(x + moved, 2) * F.sum(total, 0, keepdims=True)


def unlinked_before_and_after(x):
    h = PF.affine(x, 3)
    twin = h.get_unlinked_variable(need_grad=False)
    h.persistent = True
    return F.tanh(twin) + h + F.sin(twin)


def written_into_a_parameter(x):
    kept = nn.parameter.get_parameter_or_create("kept", (6, 4), need_grad=False)
    moved = F.identity(kept * 0.5 + x, outputs=[kept.data]).apply(persistent=True)
    return PF.affine(moved + kept, 2)


def random_functions(x):
    flipped = F.random_flip(x + F.rand(shape=x.shape, seed=3), axes=(1,))
    h = F.dropout(PF.affine(flipped, 4), 0.5) + F.dropout(x, 0.2, seed=1)
    return F.random_flip(h, axes=(1,)) * F.randint(1, 4, x.shape)


def gradient_penalty(x):
    x.need_grad = True
    score = PF.affine(F.dropout(F.tanh(PF.affine(x, 3, name="a")), 0.3), 1, name="b")
    return nn.grad([F.sum(score)], [x])[0]


def split_and_indices(x):
    rows = F.split(PF.affine(x, 3))
    return rows[1] * rows[4] + F.max(x, 0, only_index=True)[:3]


@pytest.mark.parametrize(
    "build",
    [
        trained_and_assigned,
        assigned_through_a_reshape,
        unlinked_before_and_after,
        written_into_a_parameter,
        random_functions,
        gradient_penalty,
        split_and_indices,
    ],
)
def test_graphs_with_state_and_chance_train_alike(build):
    check(lambda wrap: train(wrap(F.mean(build(noise(6, 4)) ** 2))))


class NamedLikeNnablas(Cube):
    name = "Tanh"


def python_function(x):
    h = PF.affine(x, 4, name="before")
    return network(Cube()(h) + Cube()(F.reshape(h, (6, 4))) + h)


def overwritten_before_backward(x):
    scale = nn.parameter.get_parameter_or_create("scale", (1, 4), np.ones((1, 4)), False)
    return PF.affine(x, 4) * scale + F.assign(scale, scale + 1)


def item_assignment(x):
    h = PF.affine(x, 3, name="whole")
    h[:, 1] = PF.affine(x, 1, name="column")[:, 0]
    return h.apply(persistent=True)  # or clear_buffer makes nnabla lose the gradient of "whole"


@pytest.mark.parametrize(
    ("build", "warning"),
    [
        (python_function, "between compiled parts: no rule for Cube."),
        (lambda x: NamedLikeNnablas()(network(x)), "the PythonFunction Tanh"),
        (overwritten_before_backward, "Assign overwrites what the gradient of Mul2 needs"),
        (item_assignment, "ScatterNd"),
    ],
)
def test_what_xla_cannot_run_stays_on_nnabla_with_one_warning(build, warning):
    check(lambda wrap: train(wrap(F.mean(build(noise(6, 4)) ** 2))), warning)


def test_indices_are_integers_and_a_shape_may_depend_on_the_data():
    def script(wrap):
        x = noise(3, 4)
        best, places = wrap([F.max(x, 1, only_index=True), F.nonzero(F.relu(x))])
        nn.forward_all([best, places])
        yield from (best.d, places.d)

    check(script, "NonZero")


def test_results_are_like_the_variables_given():
    x = noise(2, 3)
    y = F.tanh(x).apply(name="y", persistent=True)
    y.forward()
    same, fast, again = accelerate((x, y, y))
    assert same is x and again is fast and type(fast) is nn.Variable
    assert (fast.name, fast.persistent, fast.need_grad) == ("y", True, False)
    np.testing.assert_array_equal(fast.d, y.d)
    assert accelerate([]) == []
    with pytest.raises(GraphError, match="but was given dict"):
        accelerate({"y": y})


def test_a_dropped_result_is_freed():
    function = Cube()
    reference = weakref.ref(function)
    with pytest.warns(UserWarning, match="Cube"):
        results = accelerate([function(noise(2)), F.tanh(noise(2))])
    nn.forward_all(results)
    del function, results
    gc.collect()
    assert reference() is None


def test_auto_forward_is_left_alone():
    with nn.auto_forward(), pytest.warns(UserWarning, match="auto-forward"):
        y = F.tanh(noise(2))
        assert accelerate(y) is y


def test_a_variable_that_the_script_let_go_is_nan_at_first_and_then_kept():
    x = noise(2)
    y = F.exp(F.tanh(x))
    other = F.identity(y.parent.inputs[0].get_unlinked_variable())
    y = accelerate(y)
    y.forward()
    other.forward()
    assert np.isnan(other.d).all()
    with pytest.warns(UserWarning, match="output of Tanh was read"):
        y.forward()
    other.forward()
    assert_close(other.d, np.tanh(x.d))


def test_running_the_network_again_for_another_output_is_reported():
    _, label, pred, loss = classifier()
    both = [accelerate(loss), F.top_n_error(pred, label)]
    nn.forward_all(both)
    with pytest.warns(UserWarning, match="again, for TopNError"):
        nn.forward_all(both)


def test_a_change_between_forward_and_backward_is_reported():
    x = noise(3, need_grad=True)
    first = x.d.copy()
    y = accelerate(F.sum(x**2))
    y.forward()
    x.d = first + 1
    with pytest.warns(UserWarning, match="between forward and backward"):
        y.backward(2)
    assert_close(x.g, 4 * first)


def test_an_unlinked_twin_that_needs_a_gradient_is_reported():
    h = PF.affine(noise(2, 3), 2)
    with pytest.warns(UserWarning, match="Affine and an unlinked variable"):
        accelerate(F.sum(h * h.get_unlinked_variable()))


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda x, y: y.backward(), "needs a forward pass"),
        (lambda x, y: (x.reset_shape((4,), True), y.forward()), "now has (4,)"),
        (lambda x, y: (x.rewire_on(noise(3) * 2), y.forward()), "rewired"),
    ],
)
def test_misuse_is_refused(misuse, message):
    x = noise(3, need_grad=True)
    y = accelerate(F.sum(x**2))
    with pytest.raises(SystemError) as caught:  # how nnabla reports a PythonFunction's error
        misuse(x, y)
    assert message in str(caught.value.__cause__)
