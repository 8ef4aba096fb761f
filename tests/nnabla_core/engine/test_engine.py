import math

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np
import pytest

from nnabla_core import (
    Adam,
    Engine,
    GraphError,
    Momentum,
    Scope,
    Step,
    UserError,
    assign_all,
    constant,
    grad,
    move_toward,
    watch,
)
from tests.support import assert_close, assert_same_state, python


@pytest.fixture
def engine(engine_name):
    return Engine(engine_name, seed=3)


def parameter(scope, name, value):
    with scope:
        value = np.array(value, np.float32)
        return nn.parameter.get_parameter_or_create(name, value.shape, value)


def test_adam_follows_its_formula_with_a_schedule_clipping_and_decay(engine):
    scope = engine.scope("model")
    a, b = parameter(scope, "a", [1.0, -2.0]), parameter(scope, "b", [3.0])
    solver = Adam(
        scope, lambda i: 0.1 / (i + 1), weight_decay=0.1, clip_value=5, clip_norm=6, beta1=0.5
    )
    update = engine.compile(Step("s", loss=F.sum(a**2) + F.sum(b**2), solver=solver))
    w, mean, var = np.array([1.0, -2.0, 3.0]), 0, 0
    for i in range(8):
        update(i)
        g = np.clip(2 * w, -5, 5)
        g = g * min(1, 6 / np.linalg.norm(g)) + 0.1 * w
        mean, var = 0.5 * mean + 0.5 * g, 0.999 * var + 0.001 * g * g
        rate = 0.1 / (i + 1) * math.sqrt(1 - 0.999 ** (i + 1)) / (1 - 0.5 ** (i + 1))
        w = w - rate * mean / (np.sqrt(var) + 1e-8)
    assert_close(np.concatenate(list(engine.read(scope).values())), w, 1e-5)


def test_momentum_follows_its_formula(engine):
    scope = engine.scope("model")
    w = parameter(scope, "w", [1.0])
    update = engine.compile(Step("s", loss=F.sum(3 * w), solver=Momentum(scope, 0.1, momentum=0.5)))
    update(0), update(1)
    assert_close(engine.read(scope)["w"], [1 - 0.3 - 0.45])


def test_steps_share_a_solver_and_leave_unreached_and_frozen_parameters_alone(engine):
    scope = engine.scope("model")
    a, b, c = (parameter(scope, name, [1.0]) for name in ("a", "b", "frozen/c"))
    solver = Adam(scope, 0.1, weight_decay=0.5, frozen=("frozen",))
    both = engine.compile(Step("both", loss=F.sum(a + b + c), solver=solver))
    one = engine.compile(Step("one", loss=F.sum(a), solver=solver))
    both(0)
    before = engine.read()
    one(1)
    after = engine.read()
    assert after["solver/counts/model/all"].tolist() == [2, 1]
    assert after["model/frozen/c"] == 1 and after["model/a"] < before["model/a"]
    assert all(after[name] == before[name] for name in ("model/b", "solver/mean/model/b"))


@pytest.mark.parametrize("poison", [np.nan, np.inf, 0.0], ids=["nan", "inf", "gradient only"])
def test_a_step_that_is_not_finite_changes_nothing_and_is_counted(engine, poison):
    scope, x, p = engine.scope("model"), nn.Variable((4, 2)), nn.Variable(())
    with scope:
        y = PF.batch_normalization(PF.affine(x, 3))
    total = scope.buffer("total", 0.0)
    loss = (F.sum(y**4) * p) ** 0.5
    step = Step("s", {"x": x, "p": p}, {}, loss, Adam(scope, 0.1), [F.assign(total, total + 1)])
    update, data = engine.compile(step), np.random.default_rng(0).normal(size=(4, 2))
    update(0, x=data, p=1)
    before = engine.read()
    update(1, x=data, p=poison), update(2, x=data, p=poison)
    assert engine.health() == {"s": (3, 2, 2)}
    assert_same_state({**engine.read(), "health/s": before["health/s"]}, before)
    update(3, x=data, p=1)
    assert engine.health() == {"s": (4, 2, 0)}
    assert engine.read(scope)["total"] == 2


def test_outputs_and_assigns_see_the_state_before_the_update(engine):
    scope = engine.scope("model")
    w, seen = parameter(scope, "w", [2.0]), scope.buffer("seen", [5.0])
    loss = F.sum(w * seen)
    step = Step("s", {}, {"w": w}, loss, Momentum(scope, 1.0), [F.assign(seen, w)])
    assert engine.compile(step)()["w"] == 2
    assert engine.read(scope) == {"w": -3, "seen": 2}


def test_assigns_are_simultaneous_and_use_the_draw_that_is_output(engine):
    scope = engine.scope("state")
    a, b, kept = scope.buffer("a", [1.0]), scope.buffer("b", [2.0]), scope.buffer("kept", [0.0])
    draw = F.randn(shape=(1,))
    step = Step(
        "s", {}, {"draw": draw}, assigns=[F.assign(a, b), assign_all([(b, a), (kept, draw)])]
    )
    drawn = engine.compile(step)()["draw"]
    assert engine.read(scope) == {"a": 2, "b": 1, "kept": drawn}


def test_a_hard_copy_survives_later_training_of_its_source(engine):
    source = engine.scope("source")
    w = parameter(source, "w", [1.0])
    target = engine.add(source.clone("target"))
    train = engine.compile(Step("train", loss=F.sum(w), solver=Momentum(source, 1.0, momentum=0)))
    copy = engine.compile(Step("copy", {}, {"w": w}, assigns=[move_toward(target, source, 1.0)]))
    train()
    output = copy()["w"]
    train()
    assert (engine.read(source)["w"], engine.read(target)["w"], output) == (-1, 0, 0)


def test_draws_depend_on_seed_iteration_and_step_alone(engine_name):
    def draws(seed, name, *iterations):
        outputs = {"a": F.randn(shape=(4,)), "b": F.randn(shape=(4,))}
        run = Engine(engine_name, seed=seed).compile(Step(name, outputs=outputs))
        return [{key: np.asarray(v).tolist() for key, v in run(i).items()} for i in iterations]

    first, other, again = draws(0, "s", 5, 6, 5)
    assert first == again == draws(0, "s", 5)[0]
    assert first["a"] != first["b"]
    assert first not in [other, *draws(1, "s", 5), *draws(0, "t", 5)]


def test_draws_have_their_distributions(engine):
    shape, ones = (20_000,), watch(constant(np.ones(20_000)))
    dropped = F.dropout(ones, 0.25)
    outputs = {
        "normal": F.randn(1, 2, shape),
        "uniform": F.rand(-1, 3, shape),
        "integers": F.randint(1, 4, shape),
        "dropped": dropped,
        "slope": grad(dropped, ones),
    }
    drawn = {k: np.asarray(v) for k, v in engine.compile(Step("s", outputs=outputs))().items()}
    assert [drawn["normal"].mean(), drawn["normal"].std()] == pytest.approx([1, 2], abs=0.05)
    assert [drawn["uniform"].min(), drawn["uniform"].max()] == pytest.approx([-1, 3], abs=0.01)
    assert set(drawn["integers"]) == {1, 2, 3}
    assert (drawn["dropped"] == 0).mean() == pytest.approx(0.25, abs=0.02)
    assert drawn["dropped"].max() == pytest.approx(4 / 3)
    assert_close(drawn["slope"], drawn["dropped"])


def test_draws_do_not_overlap_between_iterations_or_each_other(engine):
    outputs = {name: F.randint(0, 2**24, (256,)) for name in "ab"}
    run = engine.compile(Step("s", outputs=outputs))
    drawn = np.concatenate([value for i in range(4) for value in run(i).values()])
    assert len(np.unique(drawn)) >= len(drawn) - 2


def test_repeats_equal_single_calls_and_respect_intervals(engine_name):
    def run(repeat):
        engine = Engine(engine_name)
        scope, x = engine.scope("model"), nn.Variable((2,))
        w, ticks = parameter(scope, "w", [1.0, 2.0]), scope.buffer("ticks", 0.0)
        loss = F.sum((w - x - F.randn(shape=(2,))) ** 2)
        fit = Step("fit", {"x": x}, {"loss": loss}, loss, Adam(scope, lambda i: 0.1 * i))
        tick = Step("tick", {}, {"ticks": ticks}, assigns=[F.assign(ticks, ticks + 1)], every=3)
        update, xs = engine.compile(fit, tick, repeat=repeat), np.arange(16).reshape(8, 2)
        starts = range(0, 8, repeat or 1)
        outputs = [update(i, x=xs[i : i + repeat] if repeat else xs[i]) for i in starts]
        return engine.read(scope), outputs

    (single, each), (paired, pairs) = run(None), run(2)
    assert ["ticks" in outputs for outputs in each] == [i % 3 == 0 for i in range(8)]
    assert [outputs.get("ticks") for outputs in pairs] == [0, 1, None, 2]
    assert single["ticks"] == paired["ticks"] == 3
    assert_close(paired["w"], single["w"], 1e-6)
    assert_close(pairs[-1]["loss"], each[-1]["loss"], 1e-6)


def test_where_over_a_transposed_constant(engine):
    """XLA's constant folding once scrambled this."""
    x, mask = nn.Variable((4, 3, 2)), np.arange(24).reshape(2, 3, 4) - 11.5
    y = x * F.leaky_relu(F.transpose(F.reshape(F.arange(-11.5, 12), (2, 3, 4)), (2, 1, 0)))
    result = engine.compile(Step("s", {"x": x}, {"y": y}))(x=np.ones(x.shape))["y"]
    assert_close(result, np.where(mask > 0, mask, 0.1 * mask).T)


def test_state_of_rank_four_is_read_and_written_in_the_graphs_order(engine):
    scope, value = engine.scope("model"), np.arange(120.0).reshape(2, 3, 4, 5)
    show = engine.compile(Step("s", outputs={"w": parameter(scope, "w", 0 * value) * 1}))
    engine.write({"w": value}, scope)
    assert np.array_equal(show()["w"], value) and np.array_equal(engine.read(scope)["w"], value)


@pytest.mark.parametrize(
    "values", [{"a": [7.0]}, {"a": [7.0], "b": [1.0, 2.0]}, {"a": [7.0], "b": [1.0], "c": [1.0]}]
)
def test_a_write_that_does_not_fit_changes_nothing(engine, values):
    scope = engine.scope("model")
    parameter(scope, "a", [1.0]), parameter(scope, "b", [1.0])
    with pytest.raises(UserError, match=r"'model/[bc]'"):
        engine.write(values, scope)
    assert engine.read(scope) == {"a": 1, "b": 1}


def test_inputs_are_checked(engine):
    x = nn.Variable((2, 3))
    run = engine.compile(Step("s", {"x": x}, {"y": x * 2}))
    with pytest.raises(UserError, match=r"'x' has shape \(3,\)"):
        run(x=np.ones(3))
    with pytest.raises(UserError, match="Expected the inputs"):
        run(z=np.ones((2, 3)))


def test_mistakes_in_a_step_are_named(engine):
    scope, x = engine.scope("model"), nn.Variable((1,))
    w, stray = parameter(scope, "w", [1.0]), parameter(Scope("other"), "stray", [1.0])
    solver = Adam(scope, 0.1)
    mistakes = {
        "missing from its inputs": Step("s", outputs={"y": x * 2}),
        "'stray' is in none": Step("s", outputs={"y": stray * 2}),
        "reaches no parameter": Step("s", {"x": x}, loss=F.sum(x), solver=solver),
        "trains and assigns": Step("s", loss=F.sum(w), solver=solver, assigns=[F.assign(w, w * 2)]),
        "no parameter under 'v'": Step("s", loss=F.sum(w), solver=Adam(scope, 1, frozen=("v",))),
    }
    for message, step in mistakes.items():
        with pytest.raises(GraphError, match=message):
            engine.compile(step)
    with pytest.raises(GraphError, match="is taken"):
        engine.scope("model")


def test_xla_names_what_it_cannot_run_when_compiling():
    x = nn.Variable((2, 4))
    with pytest.raises(GraphError, match=r"no rule for VATNoise.*built at .*test_engine.py:\d+"):
        Engine("xla").compile(Step("s", {"x": x}, {"y": F.vat_noise(x, x * 0)}))


@pytest.mark.parametrize(("name", "extra"), [("nnabla", "[cuda]"), ("xla", "[xla-cuda]")])
def test_a_missing_gpu_says_what_to_install(name, extra):
    if Engine(name).device == "cuda":
        pytest.skip("this machine has a GPU")
    with pytest.raises(UserError) as caught:
        Engine(name, "cuda")
    assert extra in str(caught.value)


def test_the_nnabla_engine_never_imports_jax():
    script = (
        "import sys, nnabla_core as core;"
        "core.Engine('nnabla').compile(core.Step('s', outputs={'y': core.constant(1) * 2}))();"
        "print('jax' in sys.modules)"
    )
    assert python("-c", script) == ("False\n", "")
