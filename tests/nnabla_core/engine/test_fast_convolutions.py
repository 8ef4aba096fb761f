"""The sizes in test_rules.py are too small for Winograd's method to be chosen."""

from unittest import mock

import nnabla as nn
import nnabla.functions as F
import numpy as np
import pytest

from nnabla_core import Engine, Momentum, Step, grad
from nnabla_core.engine.xla import target, winograd
from tests.support import assert_close


def results(engine_name, shape, kernel, outputs):
    engine, random = Engine(engine_name), np.random.default_rng(0)
    with engine.scope("case") as scope:
        x, w = (
            nn.parameter.get_parameter_or_create(name, size, random.normal(size=size).astype("f"))
            for name, size in (("x", shape), ("w", (outputs, shape[1], kernel, kernel)))
        )
    y = F.convolution(x, w / 16, pad=(kernel // 2,) * 2)
    slope = grad(F.sin(y), x)  # so that the second order is checked as well
    loss = F.sum(F.cos(y)) + F.sum(slope * slope)
    step = Step("case", {}, {"y": y, "slope": slope}, loss, Momentum(scope, 1.0))
    return {**engine.compile(step)(), **engine.read()}


@pytest.mark.skipif(not target.HAS_BARRIERS, reason="this JAX convolves directly")
@pytest.mark.parametrize(
    ("shape", "kernel", "outputs"),
    [((3, 32, 16, 16), 3, 40), ((8, 33, 14, 9), 3, 32), ((6, 16, 7, 8), 5, 17)],
)
def test_values_and_gradients_match_nnabla(shape, kernel, outputs):
    with mock.patch.object(winograd, "filter_gradient", wraps=winograd.filter_gradient) as spy:
        actual = results("xla", shape, kernel, outputs)
    assert spy.called
    for name, expected in results("nnabla", shape, kernel, outputs).items():
        assert_close(actual[name], expected, 1e-4, name)
