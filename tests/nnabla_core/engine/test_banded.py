import nnabla as nn
import nnabla.functions as F
import numpy as np
import pytest

from nnabla_core import compile_graph
from nnabla_core.engine.xla.banded import banded
from tests.support import assert_close


@pytest.mark.parametrize("new", [(5,), (2, 3)])
@pytest.mark.parametrize("axis", range(3))
def test_it_is_the_dense_product(axis, new):
    random = np.random.default_rng(axis)
    x = random.normal(size=(4, 6, 7)).astype(np.float32)
    columns = random.integers(-2, x.shape[axis] + 2, (*new, 4))
    weights = random.normal(size=columns.shape) * (random.random(columns.shape) < 0.7)
    matrix = (weights[..., None] * (columns[..., None] == np.arange(x.shape[axis]))).sum(-2)
    places = np.arange(len(new))
    dense = np.moveaxis(np.tensordot(matrix, x, (-1, axis)), places, places + axis)
    assert_close(np.asarray(banded(x, columns, weights, axis)), dense, 1e-6)


def test_a_nan_reaches_only_the_sums_that_use_it():
    x, columns = np.array([np.nan, 1, 2], np.float32), np.array([[0, 1], [0, 2]])
    np.testing.assert_array_equal(banded(x, columns, np.array([[1, 1], [0, 3]]), 0), [np.nan, 6])


def test_a_long_signal_needs_no_square_matrix():
    signal = np.random.default_rng(0).random((1, 1, 1, 1_000_000), np.float32)
    x = nn.Variable(signal.shape)
    pooled = compile_graph({"x": x}, {"y": F.sum_pooling(x, (1, 2))}, engine="xla")(x=signal)["y"]
    assert_close(np.asarray(pooled), signal[..., ::2] + signal[..., 1::2], 1e-6)


def test_three_large_images_are_joined_in_order():
    random = np.random.default_rng(0)
    parts = [random.normal(size=(2, channels, 64, 64)) for channels in (4, 7, 5)]
    inputs = {name: nn.Variable(part.shape) for name, part in zip("abc", parts)}
    pooled = [F.average_pooling(each, (1, 1)) for each in inputs.values()]  # now channels are last
    run = compile_graph(inputs, {"y": F.concatenate(*pooled, axis=1)}, engine="xla")
    assert_close(run(**dict(zip("abc", parts)))["y"], np.concatenate(parts, 1), 1e-6)
