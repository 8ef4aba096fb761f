"""Chains of norms, styles, noise, residuals and activations, against nnabla's own functions."""

import os

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np
import pytest

from nnabla_core import Engine, Momentum, Step
from nnabla_core.engine.xla import lowering
from tests.support import assert_close

HEADS = {
    "none": lambda x, _: x,
    "convolution": lambda x, channels: PF.convolution(x, channels, (3, 3), (1, 1)),
    "batch": lambda x, _: PF.batch_normalization(x),
    "frozen batch": lambda x, _: PF.batch_normalization(x, batch_stat=False, no_scale=True),
    "fused batch": lambda x, _: PF.fused_batch_normalization(x, F.sin(x)),
    "group": lambda x, _: PF.group_normalization(x, 2),
    "instance": lambda x, _: PF.instance_normalization(x, no_bias=True),
}
# Each tail, and how many of its links each kind of head can take.
TAILS = {
    "style noise bias leaky gain": {"convolution": 0, "batch": 0, "fused batch": 0},
    "bias scale residual relu": {"convolution": 1, "fused batch": 0},
    "time residual leaky gain": {"batch": 0, "fused batch": 0},
    "scale swish": {"convolution": 0, "fused batch": 0},
}


def results(engine_name, head, tail, shape):
    engine, random = Engine(engine_name), np.random.default_rng(0)
    batch, channels, *space = shape

    def learned(name, size, mean=0.0):
        values = (mean + random.normal(size=size)).astype("f")
        return nn.parameter.get_parameter_or_create(name, size, values)

    links = {
        "style": lambda y: y * learned("style", (batch, channels, 1, 1)),
        "scale": lambda y: learned("scale", (1, channels, 1, 1)) * y,
        "time": lambda y: y + learned("time", (batch, channels, 1, 1)),
        "bias": lambda y: y + learned("bias", (1, channels, 1, 1)),
        "noise": lambda y: y + learned("noise", (batch, 1, *space)),
        "residual": lambda y: learned("residual", shape) + y,
        "leaky": lambda y: F.leaky_relu(y, 0.2),
        "relu": F.relu,
        "swish": F.swish,
        "gain": lambda y: y * 1.5,
    }
    with engine.scope("case") as scope:
        y = HEADS[head](learned("x", shape, mean=3.0), channels)
        for link in tail.split():
            y = links[link](y)
    for variable in scope.parameters().values():  # a norm's own start at 0 and 1
        variable.d += random.normal(0, 0.1, variable.shape)
    weights = nn.Variable.from_numpy_array(random.normal(size=shape).astype("f"))
    loss = F.sum(y * y * weights)  # whose slope has no jump at the activation's kink
    step = engine.compile(Step("case", {}, {"y": y}, loss, Momentum(scope, 1.0)))
    return {**step(), **engine.read()}


def check(head, tail, shape, monkeypatch):
    chains, run_chain = [], lowering.run_chain
    monkeypatch.setattr(
        lowering, "run_chain", lambda c, *rest: chains.append(c) or run_chain(c, *rest)
    )
    actual = results("xla", head, tail, shape)
    for name, expected in results("nnabla", head, tail, shape).items():
        assert_close(actual[name], expected, 3e-4, name)
    return chains


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("tail", list(TAILS)[: int(os.environ.get("KERNEL_CASES", 4))])
def test_a_chain_is_one_kernel_and_matches_nnabla(head, tail, monkeypatch):
    random = np.random.default_rng([len(head), len(tail)])
    shape = tuple(
        map(int, (random.integers(2, 7), 2 * random.integers(2, 20), *random.integers(2, 9, 2)))
    )
    first = check(head, tail, shape, monkeypatch)[0]
    assert len(first.members) - (head != "none") == TAILS[tail].get(head, len(tail.split()))


@pytest.mark.parametrize(("head", "batch"), [("group", 1), ("batch", 3)])
def test_a_large_set_is_normalised_in_chunks(head, batch, monkeypatch):
    assert check(head, "bias residual swish", (batch, 22, 61, 53), monkeypatch)


def test_a_norm_keeps_its_digits_far_from_zero():
    x = nn.Variable((4, 8, 9, 9))
    values = np.random.default_rng(0).normal(1000, 0.1, x.shape).astype("f")
    y = F.instance_normalization(x, None, None, eps=0)
    actual = Engine("xla").compile(Step("case", {"x": x}, {"y": y}))(x=values)["y"]
    exact = values.astype("d")
    expected = (exact - exact.mean((2, 3), keepdims=True)) / exact.std((2, 3), keepdims=True)
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_a_chain_does_not_pass_a_second_use_of_its_running_statistics():
    def statistics(engine_name):
        engine, x = Engine(engine_name), nn.Variable((2, 4, 3, 3))
        with engine.scope("case"):
            y = F.relu(PF.batch_normalization(x) + PF.batch_normalization(F.sin(x) + 5))
        engine.compile(Step("case", {"x": x}, {"y": y}))(x=np.arange(72).reshape(x.shape))
        return engine.read()["case/bn/mean"]

    assert_close(statistics("xla"), statistics("nnabla"), 1e-5, "mean")


@pytest.mark.parametrize("head", ["group", "batch", "convolution"])
def test_a_skip_connection_gets_both_its_gradients(head, monkeypatch):
    def with_skip(x, channels):
        h = F.sin(x)
        both = F.concatenate(F.leaky_relu(HEADS[head](h, channels), 0.5), h, axis=1)
        return both[:, :channels] * F.cos(both[:, channels:])

    monkeypatch.setitem(HEADS, "skip", with_skip)
    assert check("skip", "bias", (3, 22, 24, 25), monkeypatch)[0].passes_on
