"""Each optimiser against its formula in NumPy or nnabla's own solver, on both engines."""

import dataclasses
import math

import nnabla as nn
import nnabla.functions as F
import nnabla.solvers as S
import numpy as np
import pytest

from nnabla_core import Adam, Engine, GraphError, Momentum, Step
from nnabla_core.optimizers import OPTIMIZERS, Optimizer, Solver, time_scaled
from tests.support import assert_close, assert_same_state

SHAPES = {"scalar": (), "gain": (1, 3, 1, 1), "tall": (5, 3), "filter": (3, 2, 2, 4)}
RANDOM = np.random.default_rng(0)
FIRST = {name: np.float32(RANDOM.normal(size=shape)) for name, shape in SHAPES.items()}
GRADIENTS = [{n: RANDOM.normal(size=s) for n, s in SHAPES.items()} for _ in range(5)]
RATE = 0.05


def settings(name, **keys):
    return OPTIMIZERS[name].Config(name=name, **keys)


def trained(engine_name, optimizer, gradients=GRADIENTS, **options):
    """The engine after an update with each of the gradients."""
    engine = Engine(engine_name)
    inputs = {name: nn.Variable(SHAPES[name]) for name in gradients[0]}
    loss = 0
    with engine.scope("model") as scope:
        for name, slope in inputs.items():
            w = nn.parameter.get_parameter_or_create(name, SHAPES[name], np.array(FIRST[name]))
            loss = loss + F.sum(F.reshape(w * slope, (-1,)))
    solver = Solver(scope, RATE, optimizer=optimizer, **options)
    update = engine.compile(Step("train", inputs, loss=loss, solver=solver))
    for iteration, given in enumerate(gradients):
        update(iteration, **given)
    return engine


def by_nnabla(solver, name, shrink=0.0):
    w = nn.Variable.from_numpy_array(np.reshape(FIRST[name], -1).copy(), need_grad=True)
    solver.set_parameters({"w": w})
    for given in GRADIENTS:
        w.d *= 1 - shrink
        w.g = np.float32(given[name]).ravel()
        solver.update()
    return w.d.reshape(SHAPES[name]).copy()


def muon(name):
    """Newton-Schulz is a polynomial in the singular values, so an SVD gives it independently."""
    if name in ("scalar", "gain"):
        return by_nnabla(S.Adam(RATE), name, shrink=RATE * 0.1)
    w = np.float64(FIRST[name])
    total = 0
    for given in GRADIENTS:
        total = 0.95 * total + given[name]
        u, s, vt = np.linalg.svd((given[name] + 0.95 * total).reshape(len(w), -1), False)
        s /= np.linalg.norm(s)
        for _ in range(5):
            s = 3.4445 * s - 4.7750 * s**3 + 2.0315 * s**5
        scale = 0.2 * math.sqrt(max(len(u), vt.shape[1]))
        w = w * (1 - RATE * 0.1) - RATE * scale * (u * s @ vt).reshape(w.shape)
    return w


CASES = {
    "adam": ({"beta1": 0.0, "beta2": 0.99}, lambda name: by_nnabla(S.Adam(RATE, 0, 0.99), name)),
    "adamw": ({"weight_decay": 0.3}, lambda name: by_nnabla(S.Adam(RATE), name, RATE * 0.3)),
    "momentum": ({"momentum": 0.7}, lambda name: by_nnabla(S.Momentum(RATE, 0.7), name)),
    "rmsprop": ({"decay": 0.8}, lambda name: by_nnabla(S.RMSprop(RATE, 0.8), name)),
    "muon": ({"weight_decay": 0.1}, muon),
}


@pytest.mark.parametrize("optimizer", OPTIMIZERS.built_in)
def test_an_optimiser_follows_its_reference(engine_name, optimizer):
    keys, reference = CASES[optimizer]
    state = trained(engine_name, settings(optimizer, **keys)).read()
    for name in SHAPES:
        assert_close(
            state[f"model/{name}"] - FIRST[name], reference(name) - FIRST[name], 2e-4, name
        )


def test_muon_orthogonalises_each_block_of_rows_on_its_own(engine_name):
    """With at most 2 rows, 3 go one by one, and each is only scaled."""
    first = [{name: GRADIENTS[0][name] for name in ("tall", "filter")}]
    state = trained(engine_name, settings("muon", block_rows=2), first).read()
    length = 1.0
    for _ in range(5):
        length = 3.4445 * length - 4.7750 * length**3 + 2.0315 * length**5
    for name, axes, count in ("tall", 0, 5), ("filter", (1, 2, 3), 16):
        unit = first[0][name] / np.sqrt((first[0][name] ** 2).sum(axes, keepdims=True))
        expected = -RATE * 0.2 * math.sqrt(count) * length * unit
        assert_close(state[f"model/{name}"] - FIRST[name], expected, 2e-4, name)


def test_adams_first_move_is_exact_even_when_beta2_is_nearly_1(engine_name):
    engine = trained(engine_name, settings("adam", beta2=0.999999, eps=0), [{"scalar": 3.0}])
    assert engine.read()["model/scalar"] == pytest.approx(FIRST["scalar"] - RATE, abs=1e-7)


class Noisy(Optimizer):
    """State of other shapes than the parameter's, the count, and a random draw."""

    def initial_state(self, shape):
        return {"counts_seen": np.full((1,) * len(shape), 100), "noise": np.zeros(shape)}

    def update(self, parameter, gradient, state, rate, count):
        new = {"counts_seen": state["counts_seen"] + count, "noise": F.randn(shape=gradient.shape)}
        return parameter, new


def test_an_optimiser_may_keep_any_state_and_draw_noise_for_each_parameter(engine_name):
    engine = Engine(engine_name)
    with engine.scope("model") as scope:
        a, b = (nn.parameter.get_parameter_or_create(name, (50,)) for name in "ab")
    solver = Solver(scope, RATE, optimizer=Noisy.Config())
    update = engine.compile(Step("train", loss=F.sum(a + b), solver=solver))
    for iteration in range(3):
        update(iteration)
    state = engine.read()
    assert state["solver/counts_seen/model/a"] == [100 + 1 + 2 + 3]
    noises = [state[f"solver/noise/model/{name}"] for name in "ab"]
    assert np.std(noises[0] - noises[1]) == pytest.approx(math.sqrt(2), abs=0.5)


def test_a_sparse_solver_leaves_rows_without_a_gradient_alone(engine_name):
    second = GRADIENTS[1]["filter"] * np.reshape([1, 0, 1], (3, 1, 1, 1))
    gradients = [{"filter": GRADIENTS[0]["filter"]}, {"filter": second}]
    once = trained("nnabla", "adam", gradients[:1], weight_decay=0.1).read()
    twice = trained(engine_name, "adam", gradients, weight_decay=0.1, sparse=True).read()
    for name in ("model/filter", "solver/mean/model/filter", "solver/var/model/filter"):
        assert_close(twice[name][1], once[name][1], 1e-5)
        assert np.abs(twice[name][0] - once[name][0]).max() > 1e-4


def test_mistakes_in_an_optimiser_are_named():
    class Forgetful(Noisy):
        def update(self, parameter, gradient, state, rate, count):
            return parameter, {}

    class Clashing(Noisy):
        def initial_state(self, shape):
            return {"counts": np.zeros(shape)}

    with pytest.raises(GraphError, match=r"Forgetful.update gives parameter \(\)\. .*noise \(\)"):
        trained("nnabla", Forgetful.Config())
    with pytest.raises(GraphError, match="Clashing calls part of its state 'counts'"):
        trained("nnabla", Clashing.Config())


def test_scaling_time_raises_each_decay_to_a_power_and_changes_nothing_else():
    scaled = time_scaled(settings("muon", beta1=0.0, weight_decay=0.1), 0.5)
    assert scaled == settings(
        "muon", beta1=0.0, beta2=0.999**0.5, momentum=0.95**0.5, weight_decay=0.1
    )
    assert time_scaled(settings("rmsprop"), 2).decay == pytest.approx(0.81)


def test_adam_and_momentum_take_their_settings_by_position_and_can_be_copied():
    scope = Engine("nnabla").scope("model")
    adam = dataclasses.replace(Adam(scope, 1, 0, None, None, (), 0.5, 0.6), eps=0.1)
    assert adam.optimizer == settings("adam", beta1=0.5, beta2=0.6, eps=0.1)
    momentum = dataclasses.replace(Momentum(scope, 1, 0, None, None, (), 0.5, True), clip_norm=2)
    assert momentum.optimizer == settings("momentum", momentum=0.5)
    assert (momentum.sparse, momentum.clip_norm, momentum.momentum) == (True, 2, 0.5)


def test_resetting_restores_the_first_state_and_leaves_the_weights(engine_name):
    engine = trained(engine_name, Noisy.Config(), [{"tall": GRADIENTS[0]["tall"]}])
    before = engine.read()
    engine.mark()
    engine.reset_solvers()
    first = {
        "solver/counts/model/all": np.int32([0]),
        "solver/counts_seen/model/tall": np.float32([[100]]),
        "solver/noise/model/tall": np.zeros((5, 3), np.float32),
    }
    assert all(np.all(before[name] != value) for name, value in first.items())
    assert_same_state(engine.read(), {**before, **first})
    assert engine.roll_back()
    assert_same_state(engine.read(), before)
