"""`Engine.roll_back` returns to the last `mark`, bit for bit."""

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np
import pytest

from nnabla_core import Adam, Engine, Step
from nnabla_core.engine import state
from tests.support import assert_same_state

DATA = np.random.default_rng(0).normal(size=(8, 4, 3))


def training(engine):
    x = nn.Variable((4, 3))
    with engine.scope("model") as scope:
        y = PF.batch_normalization(PF.affine(x + F.randn(shape=x.shape), 2))
    step = engine.compile(Step("train", {"x": x}, loss=F.mean(y**3), solver=Adam(scope, 0.1)))
    return lambda iteration: step(iteration, x=DATA[iteration])


@pytest.mark.parametrize("detached", [False, True])
@pytest.mark.parametrize("most_bytes", [10**6, 100])
def test_it_undoes_steps_and_writes(engine_name, detached, most_bytes, monkeypatch):
    monkeypatch.setattr(state, "_MOST_BYTES", most_bytes)
    engine = Engine(engine_name)
    if detached:
        engine.detach_variables()
    train = training(engine)
    assert not engine.roll_back()
    for iteration in range(5):
        engine.mark()
        train(iteration)
        if iteration == 2:
            engine.write({name: 2 * value for name, value in engine.read().items()})
    engine.mark()
    marked = engine.read()
    train(5)
    once = engine.read()
    engine.write({name: 0 * value for name, value in once.items()})
    for _ in range(2):
        assert engine.roll_back()
        assert_same_state(engine.read(), marked)
        train(5)
        assert_same_state(engine.read(), once)


def test_it_undoes_and_keeps_what_the_user_did_to_a_variable(engine_name):
    engine = Engine(engine_name)
    train = training(engine)
    bias = engine.scopes()[0].variables()["affine/b"]
    engine.mark()
    train(0)
    bias.d = 3
    engine.mark()
    bias.d = 4
    assert engine.roll_back()
    assert bias.d.tolist() == engine.read()["model/affine/b"].tolist() == [3, 3]
