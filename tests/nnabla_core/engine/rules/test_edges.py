"""Where float32 loses digits, and indices that nnabla refuses."""

import itertools

import nnabla as nn
import nnabla.functions as F
import numpy as np
import pytest

from nnabla_core import GraphError, compile_graph, constant

SMALLEST = np.finfo(np.float32).tiny  # XLA takes anything smaller as zero


def on_xla(ys):
    return list(compile_graph({}, {str(i): y for i, y in enumerate(ys)}, "xla")().values())


def assert_each_element_agrees(ys, tolerance):
    for actual, y in zip(on_xla(ys), ys):
        y.forward()
        np.testing.assert_allclose(actual, y.d, tolerance, SMALLEST, err_msg=y.parent.name)


def test_a_running_total_keeps_small_terms_beside_large_ones():
    x = constant([[1, 1e8, 2], [3, np.inf, 5], [2, 0, 7], [1e-30, 1e30, 4]])
    flags = list(itertools.product((False, True), repeat=2))
    ys = [function(x, 1, *pair) for function in (F.cumsum, F.cumprod) for pair in flags]
    assert_each_element_agrees(ys, 1e-6)


def test_small_results_keep_their_digits():
    x = constant([[-60, -30, -1e-3, 1e-20, 30]])
    functions = [F.sigmoid, F.swish, F.tanh, F.sinh, F.asinh, F.erf, F.sinc, F.softsign, F.softmax]
    assert_each_element_agrees([function(x) for function in functions], 1e-5)


def test_a_variance_survives_a_large_mean():
    data = np.random.default_rng(0).normal(1000, 1, (3, 4, 5)).astype(np.float32)
    x = constant(data)
    over = {
        (0, 2): F.batch_normalization(x, None, None, None, None, output_stat=True),
        (1, 2): F.layer_normalization(x, None, None, output_stat=True),
        (2,): F.instance_normalization(x, None, None, output_stat=True),
    }
    results = on_xla([y for ys in over.values() for y in ys])
    for axes, y, variance in zip(over, results[::3], results[2::3]):
        exact = data.astype(np.float64)
        centred = exact - exact.mean(axes, keepdims=True)
        np.testing.assert_allclose(variance, exact.var(axes, keepdims=True), 1e-3)
        np.testing.assert_allclose(y, centred / exact.std(axes, keepdims=True), atol=2e-3)


def test_an_index_that_nnabla_refuses_gives_nan():
    x = constant(np.ones((2, 3)))
    refused = [
        F.gather(x, constant([-1]), 1),
        F.gather(x, constant([3]), 1),
        F.gather_nd(x, constant([[2]])),
        F.gather_nd(x, constant([[-3]])),
        F.scatter_nd(x, constant([[0, 4]]), shape=(4, 3)),
        F.scatter_nd(x, constant([[0, -5]]), shape=(4, 3)),
        F.scatter_add(x, constant([[-1]]), x, 1),
        F.scatter_add(x, constant([[3]]), x, 1),
    ]
    # Here nnabla reads whatever lies outside the array.
    unchecked = [
        F.embed(constant([-1]), x),
        F.embed(constant([2]), x),
        F.softmax_cross_entropy(x, constant([[3], [3]])),
    ]
    for result in on_xla(refused + unchecked):
        assert np.isnan(result).all()
    for y in refused:
        with pytest.raises(RuntimeError, match="value error"):
            y.forward()


def test_one_error_names_all_that_xla_cannot_run_and_why():
    x = nn.Variable((2, 3))
    ys = {"a": F.mod2(x, x), "b": F.vat_noise(x, constant(np.ones((2, 3))))}
    with pytest.raises(GraphError, match=r"Mod2 with fmod=False.*test_edges.py.*VATNoise \(its"):
        compile_graph({"x": x}, ys, "xla")
