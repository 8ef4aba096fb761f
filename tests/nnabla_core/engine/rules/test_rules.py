"""Every XLA rule against nnabla itself: values and gradients, on seeded shapes and arguments."""

import os
import zlib
from functools import partial

import nnabla as nn
import nnabla.functions as F
import numpy as np
import pytest

from nnabla_core import constant, grad
from nnabla_core.engine.xla.rules import RULES
from nnabla_core.graph.functions import functions_of
from tests.nnabla_core.engine.rules.common_cases import LINEAR, OTHERS, POINTWISE
from tests.nnabla_core.engine.rules.comparison import Comparison, Graph, listed
from tests.nnabla_core.engine.rules.random_cases import IMAGE, RANDOM, SAMPLES
from tests.nnabla_core.engine.rules.special_cases import SPECIAL


def second_order(build):
    def slopes(r):
        y = build(r)
        curved = F.sin(y * constant(r.random.normal(size=y.shape)))
        leaves = [v for f in functions_of(y) for v in f.inputs if v.need_grad and not v.parent]
        return [grad(curved, leaf) for leaf in leaves[:2]]

    return slopes


def several_draws(build):
    def draws(r):
        results = []
        for index in range(3):
            r.count = 0
            with nn.parameter_scope(f"draw{index}"):
                results += listed(build(r))
        return results

    return draws


FIRST_ORDER = {
    **POINTWISE,
    **{name: several_draws(build) for name, build in {**LINEAR, **OTHERS}.items()},
    **SPECIAL,
}
CASES = {
    **FIRST_ORDER,
    **{f"{name}, second order": several_draws(second_order(b)) for name, b in LINEAR.items()},
}
COMPARISON = Comparison(CASES)

# In these only the data is made extreme, and not the weights or the positions to read.
WITH_WEIGHTS = ("conv", "grouped", "by channel", "batch axes", "depthwise", "norm", "_stat", "warp")
# In these an infinity may spoil more of its own image than in nnabla. docs/functions.md says why.
SPREADING = ("grouped", "by channel", "depthwise", "fused", "stft", "large sums")
if os.environ["JAX_PLATFORMS"] != "cpu":
    SPREADING += ("deconvolution",)


def with_element(value, name, array):
    """The parameter of this name, with one element set to the value."""
    is_weight = any(word in name for word in WITH_WEIGHTS) and not name.endswith("/p1")
    if not is_weight and "cholesky" not in name:
        array.flat[zlib.crc32(f"{name} {value}".encode()) % array.size] = value
    return array


EXTREMES = {value: partial(with_element, value) for value in (0, 200, -200, np.inf, -np.inf)}


def check_extreme(name, value):
    """Where nnabla has NaN among a case's values, only its finite values are binding."""
    expected, actual = COMPARISON.results(name, EXTREMES[value])
    values = {key: array for key, array in expected.items() if not key.endswith(" gradient")}
    undefined = any(np.isnan(array).any() for array in values.values())
    for key, array in expected.items():
        finite = np.isfinite(array)
        if key not in values and (undefined or not finite.all()):
            continue
        binding = finite if undefined else np.full(array.shape, True)
        limit = 2e-3 * np.abs(array[finite]).max(initial=0) + 1e-5
        message = f"{key}, with {value} in the inputs"
        np.testing.assert_allclose(actual[key][binding], array[binding], 0, limit, err_msg=message)


@pytest.mark.parametrize("name", CASES)
def test_value_and_gradient_match_nnabla(name):
    COMPARISON.check(name)
    if name in FIRST_ORDER:
        spreads = any(word in name for word in SPREADING)
        for value in EXTREMES:
            if np.isfinite(value) or not spreads:
                check_extreme(name, value)


def test_every_rule_has_a_case():
    images = nn.Variable((SAMPLES, *IMAGE))
    ys = [*Graph(CASES).outputs.values(), *(build(images) for build in RANDOM.values())]
    met = {function.info.type_name for function in functions_of(*ys)}
    assert RULES.keys() - met == set()
