"""Recomputing activations changes no result, and saves memory."""

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np
import pytest

from nnabla_core import Engine, Momentum, Step
from nnabla_core.engine.xla.backend import XlaBackend
from tests.support import assert_close


def test_draws_statistics_and_second_derivatives_are_as_without_it():
    def one_step(recompute):
        engine = Engine("xla")
        x = nn.Variable((4, 3, 6, 6), need_grad=True)
        with engine.scope("net") as scope:
            h = F.tanh(PF.convolution(x + F.randn(shape=x.shape), 8, (3, 3), name="first"))
            (slope,) = nn.grad([F.sum(h**2)], [x])
            h = F.dropout(PF.batch_normalization(h), 0.3)
            loss = F.mean(PF.affine(h, 1) ** 2) + F.mean(slope**2)
        solver = Momentum(scope, 0.1)
        step = Step("train", {"x": x}, {"loss": loss}, loss, solver, recompute=recompute)
        images = np.random.default_rng(0).normal(size=x.shape)
        return {**engine.compile(step)(x=images), **engine.read()}

    kept, recomputed = one_step(False), one_step(True)
    for name in kept:
        assert_close(recomputed[name], kept[name], 1e-5, name)


@pytest.mark.cpu_only
def test_a_deep_network_needs_under_half_of_the_memory(monkeypatch):
    scratch = []

    def note(self, lowered, options, large):
        executable = lowered.compile(options)
        scratch.append(executable.memory_analysis().temp_size_in_bytes)
        return executable

    monkeypatch.setattr(XlaBackend, "_finish_compiling", note)
    for recompute in (False, True):
        engine = Engine("xla")
        x = h = nn.Variable((4096, 8))
        with engine.scope("net") as scope:
            weights = nn.parameter.get_parameter_or_create("w", (8, 8), np.eye(8, dtype="f4"))
        for _ in range(64):
            h = F.tanh(F.affine(h, weights))
        step = Step("train", {"x": x}, {}, F.mean(h**2), Momentum(scope, 0.1), recompute=recompute)
        engine.compile(step)(x=np.ones(x.shape))
    assert scratch[1] < 0.5 * scratch[0]
