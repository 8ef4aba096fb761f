import nnabla as nn
import nnabla.functions as F
import numpy as np
import pytest

from nnabla_core import GraphError, constant, detach, grad, watch
from tests.support import assert_close

X = np.array([[0.5, -1.0, 2.0], [1.5, 0.25, -0.75]])


def value(variable):
    variable.forward()
    return variable.d.copy()


def test_three_orders_match_the_closed_form():
    x = watch(constant(X))
    first = grad(F.sin(2 * x), x)
    assert_close(value(first), 2 * np.cos(2 * X))
    assert_close(value(grad(grad(first, x), x)), -8 * np.cos(2 * X))


def test_detach_stops_one_path_only():
    x = watch(constant(X))
    h = x * 3
    assert_close(value(grad(h * detach(h), x)), 9 * X)


def test_a_very_deep_graph():
    h = x = watch(constant([1.0]))
    for _ in range(1500):
        h = h * 1.001
    assert_close(value(grad(h, x)), [1.001**1500], 1e-3)


REFUSED = {
    "Tile": lambda x: F.tile(x, (2, 1)),
    "negative axis": lambda x: F.mean(x, axis=-1),
    "no gradient reaches": lambda x: detach(x) * 2,
    "unlinked twin": lambda x: (h := x * 2) * h.get_unlinked_variable(),
    "two dropouts": lambda x: F.dropout(x) + F.dropout(x),
    "F.split": lambda x: F.add2(*F.split(x, axis=0)),
    "NaN at 0": lambda x: F.sum(x * x) ** 0.5,
    "Flip": lambda x: F.flip(x),
    "reflect padding": lambda x: F.pad(x, (1, 1), "reflect"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_graphs_that_nn_grad_gets_wrong_are_refused(message):
    x = watch(constant(X))
    with pytest.raises(GraphError, match=message):
        grad(REFUSED[message](x), x)


def test_need_grad_set_too_late_is_refused():
    x = constant(X)
    y = x * 2
    x.need_grad = True
    with pytest.raises(GraphError, match="before building"):
        grad(y, x)


def test_those_functions_are_fine_off_the_gradients_path():
    x = watch(constant(X))
    assert_close(value(grad(x * F.tile(constant(X[:1]), (2, 1)), x)), X[[0, 0]])


def test_nnabla_still_forgets_to_divide_a_mean_over_a_negative_axis():
    x = watch(constant(X))
    y = F.sum(F.mean(x, axis=-1, keepdims=True))
    assert_close(value(nn.grad([y], [x])[0]), np.ones_like(X))
