"""Steps that keep their weights packed, against the nnabla engine."""

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np
import pytest

from nnabla_core import Engine, Step
from nnabla_core.engine.xla import packing
from nnabla_core.engine.xla.kernels import convolutions
from nnabla_core.optimizers import Solver


@pytest.fixture
def packed_layers(monkeypatch):
    layers = []
    pack = convolutions.pack
    monkeypatch.setattr(packing, "_FEWEST_WEIGHTS", 1)
    monkeypatch.setattr(convolutions, "pack", lambda *a: layers.append(a[0]) or pack(*a))
    return layers


def network(x, widths):
    h = F.relu(PF.convolution(F.identity(x), widths[0], (3, 3), (1, 1), name="a"))
    h = h + PF.convolution(h, widths[0], (3, 3), (1, 1), with_bias=False, name="b")
    h = PF.convolution(h, widths[1], (3, 3), (1, 1), (2, 2), name="c")
    h = PF.convolution(h, 3, (1, 2), name="d")
    tokens = F.reshape(PF.affine(h, 2 * widths[2], name="e"), (x.shape[0], 2, widths[2]))
    w = nn.parameter.get_parameter_or_create(
        "f", (widths[2], 5), nn.initializer.NormalInitializer()
    )
    return F.batch_matmul(tokens, F.reshape(w, (1, *w.shape)))


def outputs_through_changes(engine, batch, widths):
    """The network's output at first, after a training step, and after a write."""
    x = nn.Variable(batch.shape)
    with engine.scope("network") as scope:
        y = network(x, widths)
    engine.detach_variables()
    sample = engine.compile(Step("sample", {"x": x}, {"y": y}))
    solver = Solver(scope, 0.01, optimizer="momentum")
    train = engine.compile(Step("train", {"x": x}, {}, F.mean(y**2), solver))
    outputs = [sample(x=batch)["y"]]
    train(x=batch)
    outputs.append(sample(x=batch)["y"])
    engine.write({name: -value for name, value in engine.read(scope).items()}, scope)
    return [np.asarray(y) for y in (*outputs, sample(x=batch)["y"])]


@pytest.mark.parametrize(
    ("seed", "precision", "tolerance"), [(0, "float32", 2e-5), (1, "mixed", 3e-3)]
)
def test_packed_weights_follow_the_state(packed_layers, seed, precision, tolerance):
    random = np.random.default_rng(seed)
    batch = random.standard_normal((1 + seed, 5, *random.integers(9, 12, 2)), np.float32)
    widths = random.integers(49, 90, 3).tolist()
    engine = Engine("xla", sampling_precision=precision)
    actual = outputs_through_changes(engine, batch, widths)
    expected = outputs_through_changes(Engine("nnabla"), batch, widths)
    assert len(packed_layers) == 6
    assert {layer.method() is None for layer in packed_layers} == {True, False}
    for ours, reference in zip(actual, expected):
        assert np.abs(ours - reference).max() < tolerance * np.abs(reference).max()
    assert np.abs(expected[1] - expected[0]).max() > 10 * tolerance * np.abs(expected[0]).max()
