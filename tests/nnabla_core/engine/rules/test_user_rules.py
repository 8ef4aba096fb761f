"""A rule from a user's own file, on the XLA engine and in `accelerate`."""

import warnings

import jax
import jax.numpy as jnp
import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np
import pytest
from nnabla.function import PythonFunction

from nnabla_core import Engine, GraphError, Momentum, Step, accelerate, compile_graph, xla_rule
from nnabla_core.engine.user_rules import USER_RULES
from tests.support import assert_close

DATA = np.random.default_rng(0).normal(size=(2, 3, 4, 5)).astype(np.float32)


class ScaledRoll(PythonFunction):
    """Roll the channels by one, and scale. It is wrong if the axes arrive in another order."""

    def __init__(self, scale):
        super().__init__()
        self.scale = scale
        self.runs = 0

    @property
    def name(self):
        return "ScaledRoll"

    @property
    def args(self):
        return {"scale": self.scale}

    def min_outputs(self):
        return 1

    def setup_impl(self, inputs, outputs):
        outputs[0].reset_shape(inputs[0].shape, True)

    def forward_impl(self, inputs, outputs):
        self.runs += 1
        outputs[0].d = self.scale * np.roll(inputs[0].d, 1, 1)

    def backward_impl(self, inputs, outputs, propagate_down, accum):
        before = inputs[0].g if accum[0] else 0
        inputs[0].g = before + self.scale * np.roll(outputs[0].g, -1, 1)

    def grad_depends_input_data(self, i, j):
        return False

    def grad_depends_output_data(self, i, o):
        return False


def scaled_roll(x, scale):
    return scale * jnp.roll(x, 1, 1)


@pytest.fixture(autouse=True)
def forget_rules():
    yield
    USER_RULES.clear()


def on_xla(y):
    return compile_graph({}, {"y": y}, "xla")()["y"]


def test_a_python_function_trains_alike_on_both_engines():
    xla_rule(ScaledRoll)(scaled_roll)
    states = []
    for engine_name in ("nnabla", "xla"):
        engine = Engine(engine_name)
        x = nn.Variable(DATA.shape)
        with engine.scope("model") as scope:
            loss = F.mean((ScaledRoll(3.0)(PF.convolution(x, 3, (1, 1))) - x) ** 2)
        update = engine.compile(Step("train", {"x": x}, {}, loss, Momentum(scope, 0.1)))
        for iteration in range(3):
            update(iteration, x=DATA)
        states.append(engine.read(scope))
    for name, expected in states[0].items():
        assert_close(states[1][name], expected, 1e-5, name)


def test_accelerate_compiles_the_function_in_place_of_calling_it():
    xla_rule(ScaledRoll)(scaled_roll)
    function = ScaledRoll(2.0)
    x = nn.Variable.from_numpy_array(DATA, need_grad=True)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        loss = accelerate(F.sum(function(x) ** 2))
        x.grad.zero()
        loss.forward()
        loss.backward()
    assert_close(x.g, 8 * DATA)
    assert function.runs == 0


def test_a_rule_replaces_ours_or_fills_a_gap_even_after_a_compile():
    x = nn.Variable.from_numpy_array(DATA)
    assert_close(on_xla(F.sin(x)), np.sin(DATA))
    xla_rule("Sin")(lambda x: x + 1)
    assert_close(on_xla(F.sin(x)), DATA + 1)
    xla_rule("Mod2")(lambda x, divisor, fmod: jnp.fmod(x, divisor))
    assert_close(on_xla(F.mod2(x * 5, x + 9)), np.fmod(DATA * 5, DATA + 9))


def test_a_rule_with_a_key_draws_anew_at_each_call():
    xla_rule(ScaledRoll)(lambda x, scale, key: scale * jax.random.normal(key, x.shape))
    run = compile_graph({}, {"y": ScaledRoll(4.0)(nn.Variable.from_numpy_array(DATA))}, "xla")
    first = run()["y"]
    assert 3 < first.std() < 5
    assert not np.array_equal(first, run()["y"])


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (None, "no rule for ScaledRoll"),
        (lambda x: x, "unexpected keyword argument 'scale'"),
        (lambda x, scale: x[0], r"gives \(\(3, 4, 5\),\) where nnabla gives"),
        (lambda x, scale: np.roll(x, 1, 1), "(?s)ScaledRoll.*jax.numpy"),
    ],
)
def test_a_missing_or_unfit_rule_is_named(rule, message):
    if rule is not None:
        xla_rule(ScaledRoll)(rule)
    with pytest.raises(GraphError, match=message):
        on_xla(ScaledRoll(1.0)(nn.Variable.from_numpy_array(DATA)))


@pytest.mark.parametrize("function", ["sin", "NoSuchFunction", F.sin])
def test_an_unknown_function_is_refused_at_once(function):
    with pytest.raises(GraphError, match="'BatchInv'"):
        xla_rule(function)
