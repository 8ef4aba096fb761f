"""The softmax and the layer norm, against nnabla's, in value and to second order."""

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np
import pytest

from nnabla_core import Engine, Momentum, Step, grad
from nnabla_core.engine.xla.kernels import rows
from tests.support import assert_close

FUNCTIONS = {
    "softmax": lambda x: F.softmax(4 * x),
    "plain norm": lambda x: F.layer_normalization(x + 1, None, None, (0, 1)),
    "learned norm": lambda x: PF.layer_normalization(x, (0, 1), eps=0.1),
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", FUNCTIONS)
def test_rows_match_nnabla(name, seed, monkeypatch):
    calls, differentiate = [], rows.differentiate
    monkeypatch.setattr(rows, "differentiate", lambda *a: calls.append(1) or differentiate(*a))

    def results(engine_name):
        engine, random = Engine(engine_name), np.random.default_rng(seed)
        shape = (7, 37, int(random.integers(16, 90)))
        values, weights = random.normal(size=(2, *shape)).astype("f")
        with engine.scope("case") as scope:
            x = nn.parameter.get_parameter_or_create("x", shape, values)
            y = FUNCTIONS[name](x)
        loss = F.sum(F.sin(y) * nn.Variable.from_numpy_array(weights))
        loss += F.sum(grad(loss, x) ** 2)
        step = engine.compile(Step("case", {}, {"y": y}, loss, Momentum(scope, 1.0)))
        return {**step(), **engine.read()}

    actual = results("xla")
    assert calls
    for key, expected in results("nnabla").items():
        assert_close(actual[key], expected, 1e-4, key)


def test_a_masked_score_gets_exactly_nothing_and_a_nan_spoils_its_own_row():
    x = np.full((3, 19), 500, "f")
    x[0, 1:] = -np.inf
    x[1, 18] = np.nan
    y = np.asarray(rows.normalise(None, x)[0])
    assert y[0].tolist() == [1] + [0] * 18 and np.isnan(y[1]).all()
    np.testing.assert_allclose(y[2], 1 / 19, 1e-6)


def test_a_norm_keeps_its_digits_far_from_zero():
    x = np.random.default_rng(0).normal(100, 1, (5, 77)).astype("f")
    exact = x.astype("d")
    expected = (exact - exact.mean(1, keepdims=True)) / exact.std(1, keepdims=True)
    np.testing.assert_allclose(rows.normalise(0.0, x)[0], expected, atol=3e-5)
