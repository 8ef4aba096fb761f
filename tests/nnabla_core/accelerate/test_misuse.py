"""What the results are like, and what a script is told when it reaches too far."""

import gc
import weakref

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np
import pytest

from nnabla_core import GraphError, accelerate
from nnabla_core.engine.variables import GraphWatch
from tests.nnabla_core.accelerate.scripts import (
    Cube,
    classifier,
    noise,
    train,
)
from tests.support import assert_close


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


def test_a_variable_that_only_another_graph_reads_unlinked_is_kept():
    x = noise(2)
    y = F.exp(F.sin(F.tanh(x)))
    before = F.identity(y.parent.inputs[0].get_unlinked_variable())
    fast = accelerate(y)
    after = F.identity(y.parent.inputs[0].parent.inputs[0].reshape((2, 1), unlink=True))
    nn.forward_all([fast, before, after])
    assert_close(before.d, np.sin(np.tanh(x.d)))
    assert_close(after.d[:, 0], np.tanh(x.d))


@pytest.mark.parametrize("plain_before", [False, True])
@pytest.mark.parametrize(
    "read",
    [
        lambda h: h.d,
        lambda h: h.get_unlinked_variable().d,
        lambda h: F.add2(nn.NdArray.from_numpy_array(np.zeros(2)), h).data,
    ],
)
def test_a_variable_that_is_only_walked_to_has_the_value_of_the_last_pass(plain_before, read):
    x = noise(2)
    y = F.exp(F.tanh(x))
    fast = accelerate(y)
    for _ in range(3):
        if plain_before:
            y.forward()
        x.d = given = np.random.randn(2)
        fast.forward()
        x.d = 7
        assert_close(read(y.parent.inputs[0]), np.tanh(given))
        assert (x.d == 7).all()
    y.forward()
    assert_close(y.parent.inputs[0].d, np.tanh(x.d))


def test_a_gradient_that_is_only_walked_to_is_nan_at_first_and_then_kept():
    y = F.sum(F.tanh(noise(2, need_grad=True)))
    fast = accelerate(y)
    fast.forward()
    fast.backward()
    with pytest.warns(UserWarning, match="gradient of the output of Tanh"):
        assert np.isnan(y.parent.inputs[0].g).all()
    fast.forward()
    fast.backward()
    assert (y.parent.inputs[0].g == 1).all()


def test_a_steady_step_does_not_look_at_the_inner_variables(monkeypatch):
    _, _, pred, loss = classifier()
    pred, loss = accelerate([pred, loss])
    list(train(loss, 3))
    monkeypatch.setattr(GraphWatch, "was_rewired", None)
    monkeypatch.setattr(GraphWatch, "flags_changed", None)
    assert np.isfinite(list(train(loss, 2))).all()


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
    with pytest.warns(UserWarning, match="between forward and backward") as caught:
        y.backward(2)
    assert caught[0].filename == __file__
    assert_close(x.g, 4 * first)


def test_an_unlinked_twin_that_needs_a_gradient_is_reported():
    h = PF.affine(noise(2, 3), 2)
    with pytest.warns(UserWarning, match=r"Affine \(built at .*test_misuse.py:\d+\) and an unl"):
        accelerate(F.sum(h * h.get_unlinked_variable()))


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda x, y: y.backward(), "needs a forward pass"),
        (lambda x, y: (x.reset_shape((4,), True), y.forward()), "now has (4,)"),
    ],
)
def test_misuse_is_refused(misuse, message):
    x = noise(3, need_grad=True)
    y = accelerate(F.sum(x**2))
    with pytest.raises(SystemError) as caught:  # how nnabla reports a PythonFunction's error
        misuse(x, y)
    assert message in str(caught.value.__cause__)


@pytest.mark.parametrize(
    ("batch", "width", "stays"), [(32, 64, True), (1, 1024, True), (64, 256, False)]
)
def test_a_graph_that_nnabla_runs_faster_stays_there(batch, width, stays, monkeypatch, capsys):
    monkeypatch.undo()
    y = PF.affine(noise(batch, width), width)
    assert (accelerate(y) is y) == stays == ("nnabla is faster" in capsys.readouterr().out)
