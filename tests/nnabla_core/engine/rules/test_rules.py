"""Every XLA rule against nnabla itself: values and gradients, on seeded shapes and arguments."""

import nnabla as nn
import nnabla.functions as F
import pytest

from nnabla_core import constant, grad
from nnabla_core.engine.xla.rules import RULES
from nnabla_core.graph.ops import functions_of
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
            with nn.parameter_scope(f"draw{index}"):
                results += listed(build(r))
        return results

    return draws


CASES = {
    **POINTWISE,
    **{name: several_draws(build) for name, build in {**LINEAR, **OTHERS}.items()},
    **{f"{name}, second order": several_draws(second_order(b)) for name, b in LINEAR.items()},
    **SPECIAL,
}
COMPARISON = Comparison(CASES)


@pytest.mark.parametrize("name", CASES)
def test_value_and_gradient_match_nnabla(name):
    COMPARISON.check(name)


def test_every_rule_has_a_case():
    images = nn.Variable((SAMPLES, *IMAGE))
    ys = [*Graph(CASES).outputs.values(), *(build(images) for build in RANDOM.values())]
    met = {function.info.type_name for function in functions_of(*ys)}
    assert RULES.keys() - met == set()
