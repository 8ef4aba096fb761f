"""Max pooling against nnabla's, to second order, and the kernel that reorders filters."""

import nnabla as nn
import nnabla.functions as F
import numpy as np
import pytest

from nnabla_core import Engine, Momentum, Step, constant, grad
from nnabla_core.engine.xla.kernels import matrices, maxima
from tests.support import assert_close


@pytest.mark.parametrize(
    ("shape", "kernel", "stride", "pad", "ignore_border"),
    [
        ((3, 19, 8, 6), (2, 2), (2, 2), (0, 0), True),
        ((1, 35, 9, 7), (3, 3), (2, 2), (1, 1), True),
        ((2, 3, 7, 8), (2, 3), (3, 2), (0, 0), False),
    ],
)
def test_pooling_with_ties_matches_nnabla(shape, kernel, stride, pad, ignore_border, monkeypatch):
    calls, pick = [], maxima.pick
    monkeypatch.setattr(maxima, "pick", lambda *a: calls.append(1) or pick(*a))

    def results(engine_name):
        engine, random = Engine(engine_name), np.random.default_rng(0)
        with engine.scope("case") as scope:
            values = random.integers(-4, 1, shape).astype("f")
            x = nn.parameter.get_parameter_or_create("x", shape, values)
        y = F.max_pooling(x, kernel, stride, ignore_border, pad)
        loss = F.sum(F.sin(y) * constant(random.normal(size=y.shape)))
        loss += F.sum(grad(loss, x) ** 2)
        step = engine.compile(Step("case", {}, {"y": y}, loss, Momentum(scope, 1.0)))
        return {**step(), **engine.read()}

    actual = results("xla")
    assert calls
    for key, expected in results("nnabla").items():
        assert_close(actual[key], expected, 1e-5, key)


@pytest.mark.parametrize("shape", [(37, 21, 9), (9, 32, 48), (40, 17, 1), (1, 5, 33), (4, 3, 4)])
def test_three_axes_are_reversed(shape):
    x = np.random.default_rng(0).normal(size=shape).astype("f")
    np.testing.assert_array_equal(matrices.with_reversed_axes(x), x.T)
