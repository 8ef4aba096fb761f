"""The sizes in test_rules.py are too small for the CPU's own convolutions to be chosen."""

from unittest import mock

import nnabla as nn
import nnabla.functions as F
import numpy as np
import pytest

from nnabla_core import Engine, Momentum, Step, grad
from nnabla_core.engine.xla import strided, target, winograd
from tests.support import assert_close

pytestmark = pytest.mark.skipif(not target.HAS_BARRIERS, reason="this JAX convolves directly")


def results(engine_name, shape, kernel, outputs, pad, stride):
    engine, random = Engine(engine_name), np.random.default_rng(0)
    with engine.scope("case") as scope:
        x, w = (
            nn.parameter.get_parameter_or_create(name, size, random.normal(size=size).astype("f"))
            for name, size in (("x", shape), ("w", (outputs, shape[1], kernel, kernel)))
        )
    y = F.convolution(x, w / 16, pad=pad, stride=(stride, stride))
    slope = grad(F.sin(y), x)  # so that the second order is checked as well
    loss = F.sum(F.cos(y)) + F.sum(slope * slope)
    step = Step("case", {}, {"y": y, "slope": slope}, loss, Momentum(scope, 1.0))
    return {**engine.compile(step)(), **engine.read()}


def check(method, *case):
    with mock.patch.object(method, "filter_gradient", wraps=method.filter_gradient) as spy:
        actual = results("xla", *case)
    assert spy.called
    for name, expected in results("nnabla", *case).items():
        assert_close(actual[name], expected, 1e-4, name)


@pytest.mark.parametrize(
    ("shape", "kernel", "outputs"),
    [((3, 32, 16, 16), 3, 40), ((8, 33, 14, 9), 3, 32), ((6, 16, 7, 8), 5, 17)],
)
def test_winograds_method_matches_nnabla(shape, kernel, outputs):
    check(winograd, shape, kernel, outputs, (kernel // 2,) * 2, 1)


@pytest.mark.parametrize(
    ("shape", "kernel", "pad"),
    [
        ((2, 32, 9, 9), 3, (0, 0)),
        ((3, 33, 8, 6), 3, (0, 1)),  # no window reaches the last row
        ((2, 32, 6, 7), 4, (1, 2)),
        ((2, 32, 5, 4), 2, (0, 0)),
    ],
)
def test_strided_gradients_match_nnabla(shape, kernel, pad):
    check(strided, shape, kernel, 34, pad, 2)
