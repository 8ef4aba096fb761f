"""Random functions have nnabla's distributions, jointly in their values and their gradients."""

from functools import cache

import nnabla as nn
import nnabla.functions as F
import numpy as np
import pytest

from nnabla_core import Engine, Momentum, Step, compile_graph, constant
from tests.nnabla_core.engine.rules.random_cases import IMAGE, RANDOM, SAMPLES

# Five standard errors of the difference between two means of numbers within the unit circle.
LIMIT = 5 * np.sqrt(1 / SAMPLES)


@cache
def samples(engine_name):
    """For each case, a row for each image: the result, and the gradient of a weighted sum of it."""
    random = np.random.default_rng(0)
    images = np.broadcast_to(random.uniform(-1, 1, IMAGE), (SAMPLES, *IMAGE)).astype(np.float32)
    engine = Engine(engine_name)
    with engine.scope("x") as scope:
        ys = {
            name: build(nn.parameter.get_parameter_or_create(name, images.shape, images))
            for name, build in RANDOM.items()
        }
    terms = [F.sum(y * constant(random.normal(size=(1, *y.shape[1:])))) for y in ys.values()]
    results = engine.compile(Step("draws", {}, ys, F.add_n(*terms), Momentum(scope, 1.0)))()
    state = engine.read()
    rows = {}
    for name in RANDOM:
        gradient = state.get(f"solver/m/x/{name}", np.zeros(SAMPLES))
        rows[name] = np.hstack([np.reshape(a, (SAMPLES, -1)) for a in (results[name], gradient)])
    return rows


def distance(first, second):
    """The largest gap between two samples' characteristic functions, at some frequencies."""
    width = first.shape[1]
    directions = np.random.default_rng(1).normal(size=(width, 60))
    frequencies = directions / (first @ directions).std(0) * np.repeat([0.5, 1, 2], 20)
    waves = [np.exp(1j * (rows @ frequencies)).mean(0) for rows in (first, second)]
    return np.abs(waves[0] - waves[1]).max()


@pytest.mark.parametrize("name", RANDOM)
def test_draws_have_the_distribution_of_nnablas(name):
    assert distance(samples("nnabla")[name], samples("xla")[name]) < LIMIT


def test_the_distance_notices_a_small_error():
    rows = samples("nnabla")["randn"]
    assert distance(rows, (rows - 1) * 1.15 + 1) > LIMIT


def test_functions_with_one_seed_draw_alike_and_anew_each_time(engine_name):
    x = nn.Variable((400,))
    ys = {name: F.dropout(x * 1, 0.5, seed) for name, seed in {"a": 3, "b": 3, "c": 4}.items()}
    run = compile_graph({"x": x}, ys, engine_name)
    first = run(x=np.ones(400))
    second = run(x=np.ones(400))
    assert np.array_equal(first["a"], first["b"])
    assert not np.array_equal(first["a"], first["c"])
    assert not np.array_equal(first["a"], second["a"])
