"""Each script runs twice, with and without the line, and must see the same numbers."""

import warnings

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import nnabla.solvers as S
import numpy as np
from nnabla.function import PythonFunction

from nnabla_core import accelerate
from tests.support import assert_close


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
