"""Random graphs with shared values and assigns train alike on both engines.

The tests of single rules cannot see what goes wrong between them: the order in which axes are
stored, a read before or after a write, and XLA's fusions.
"""

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np
import pytest

from nnabla_core import Engine, Momentum, Step, constant, detach, grad
from tests.nnabla_core.engine.rules.comparison import Maker
from tests.support import assert_close

SHAPE = (2, 4, 6, 6)
GRAPHS = 3
LENGTH = 12

UNARY = (
    "abs atan asinh cos elu erf gelu hard_sigmoid hard_tanh identity leaky_relu log_sigmoid mish "
    "relu relu6 selu sigmoid sin sinc softplus softsign swish tanh tanh_shrink"
)
BINARY = "add2 sub2 mul2 absolute_error huber_loss add_n"


def unary(r, x, _):
    return getattr(F, r.pick(*UNARY.split()))(x)


def binary(r, x, y):
    return getattr(F, r.pick(*BINARY.split()))(x, y + 0.1)


def axis(r):
    return r.pick(1, 2, 3)


def reduction(r, x, y):
    function = r.pick(F.sum, F.mean, F.max, F.min)
    return y + 0.3 * function(x, r.pick(0, 1, (2, 3), (0, 2)), keepdims=True)


def resized(r, x, _):
    pool = r.pick(F.max_pooling, F.average_pooling, F.sum_pooling)
    small = pool(x, (2, 2))
    return r.pick(F.unpooling(small, (2, 2)), F.interpolate(small, (2, 2)))


def item_assignment(r, x, y):
    z = x * 1
    z[:, 1] = r.pick(0.5, y[:, 2] * 1)
    return z


def slope(r, x, y):
    z = r(*SHAPE) * 1
    return x + grad(F.sin(F.convolution(z + detach(y), r(4, 4, 1, 1) * 0.3)), z)


def running_mean(r, x, _):
    """A buffer that is read before its assign and after it."""
    mean = r.buffer(r.random.normal(size=(1, *SHAPE[1:])))
    moved = F.assign(mean, 0.5 * mean + detach(F.mean(x, 0, keepdims=True)))
    return (x + mean) + moved + mean


def trained_and_assigned(r, x, _):
    shift = nn.parameter.get_parameter_or_create("shift", (1, 4, 1, 1))
    return x + 0.5 * F.assign(shift, 0.5 * shift + F.mean(x, (0, 2, 3), keepdims=True)) + shift


def assign_through_a_reshape(r, x, _):
    total = r.buffer(np.zeros(SHAPE))
    flat = F.reshape(total, (2, -1))
    moved = F.assign(flat, 0.5 * flat + detach(F.reshape(x, (2, -1))))
    return x + F.reshape(moved, SHAPE) - 0.5 * total


LAYERS = [
    *[unary] * 5,
    *[binary] * 4,
    reduction,
    resized,
    item_assignment,
    slope,
    running_mean,
    trained_and_assigned,
    assign_through_a_reshape,
    lambda r, x, y: F.convolution(x, r(4, 4, 3, 3) * 0.1, r(4), pad=(1, 1)),
    lambda r, x, y: F.deconvolution(x[:, :, ::2, ::2], r(4, 4, 2, 2) * 0.3, stride=(2, 2)),
    lambda r, x, y: F.depthwise_convolution(x, r(4, 3, 3) * 0.3, pad=(1, 1)),
    lambda r, x, y: F.affine(x, r(6, 6) * 0.3, base_axis=3),
    lambda r, x, y: F.batch_matmul(x, F.tanh(y), *r.two(False, True)) * 0.3,
    lambda r, x, y: PF.batch_normalization(x),
    lambda r, x, y: F.group_normalization(x, None, None, 2, eps=0.1),
    lambda r, x, y: F.layer_normalization(x, None, None, eps=0.1),
    lambda r, x, y: F.spectral_norm(x + r(*SHAPE), r.buffer([1, 2, 3, 4]), 1) * 9,
    lambda r, x, y: F.prelu(x, r(4)),
    lambda r, x, y: F.softmax(x, axis(r)) * y,
    lambda r, x, y: F.cumsum(x, axis(r), *r.two(False, True)) * 0.4,
    lambda r, x, y: F.transpose(x, (0, 1, 3, 2)),
    lambda r, x, y: F.reshape(F.transpose(x, tuple(r.random.permutation(4))), SHAPE),
    lambda r, x, y: F.concatenate(x[:, :1], y[:, :0:-1], axis=1),
    lambda r, x, y: F.stack(*reversed(F.split(x, 2)), axis=3),
    lambda r, x, y: F.pad(x[:, :, 1:, 2:], (0, 1, 1, 1), r.pick("constant", "reflect", "repeat")),
    lambda r, x, y: F.flip(x, [axis(r)]),
    lambda r, x, y: F.shift(x, (1, -2), r.pick("nearest", "reflect")),
    lambda r, x, y: F.tile(x[:, :2], (1, 2, 1, 1)),
    lambda r, x, y: F.gather(x, r.indices(6, 6), 2),
    lambda r, x, y: F.scatter_add(x, r.indices(6, *SHAPE), y, 3),
    lambda r, x, y: F.where(r.indices(2, *SHAPE), x, y),
    lambda r, x, y: F.trilu(x, 1) + y,
    lambda r, x, y: F.sort(x + r(*SHAPE), axis(r)),
    lambda r, x, y: F.top_k_data(x + r(*SHAPE), 9, reduce=False, base_axis=2),
    lambda r, x, y: F.warp_by_grid(x, F.affine_grid(r(2, 2, 3, low=-1, high=1), (6, 6))),
    lambda r, x, y: F.clip_grad_by_value(x, *(constant(np.full(SHAPE, c)) for c in (-0.1, 0.1))),
    lambda r, x, y: x * detach(y),
]


def random_graph(r, x):
    """The last value. Each layer reads the one before, and any earlier one."""
    values = [x + r(*SHAPE)]
    for depth in range(LENGTH):
        with nn.parameter_scope(f"layer{depth}"):
            values.append(r.pick(*LAYERS)(r, values[-1], r.pick(*values)))
    return values[-1]


def trained(engine_name, seed):
    """The outputs of three updates, and the state after them."""
    r = Maker(seed)
    engine = Engine(engine_name)
    x = nn.Variable(SHAPE)
    outputs = {}
    assigns = []
    with engine.scope("model") as scope:
        for index in range(GRAPHS):
            with nn.parameter_scope(f"graph{index}"):
                memory = r.buffer(np.zeros(SHAPE))
                outputs[f"y{index}"] = random_graph(r, x + memory)
                assigns.append(F.assign(memory, F.tanh(outputs[f"y{index}"])))
    loss = F.add_n(*(F.sum(y * constant(r.random.normal(size=SHAPE))) for y in outputs.values()))
    step = Step("train", {"x": x}, outputs, loss, Momentum(scope, 1e-3), assigns)
    update = engine.compile(step)
    results = {}
    for iteration in range(3):
        arrays = update(iteration, x=r.random.normal(size=SHAPE))
        results.update({f"{name} at {iteration}": np.array(y) for name, y in arrays.items()})
    assert engine.health()["train"].skipped == 0
    return {**results, **engine.read()}


@pytest.mark.parametrize("seed", range(4))
def test_the_engines_agree(seed):
    expected = trained("nnabla", seed)
    actual = trained("xla", seed)
    assert actual.keys() == expected.keys()
    for name in expected:
        assert_close(actual[name], expected[name], 1e-3, name)
