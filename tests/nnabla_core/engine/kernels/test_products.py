"""Each kernel against XLA's plain operation, over seeded random shapes, to second order."""

import os
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from nnabla_core.engine.cluster import ALONE
from nnabla_core.engine.xla import target
from nnabla_core.engine.xla.convolution import Geometry, convolve
from nnabla_core.engine.xla.devices import Devices
from nnabla_core.engine.xla.kernels import calls, convolutions, cpu, matrices
from nnabla_core.engine.xla.kernels.winograd import METHODS
from nnabla_core.engine.xla.products import product
from tests.support import ROOT, python

SEEDS = range(int(os.environ.get("KERNEL_CASES", 4)))


def derivatives(function, a, b, kernels=True):
    """A bilinear function's value, its gradients, and the gradients of a function of those."""

    def everything(a, b, dy):
        def first(a, b, dy):
            y, backward = jax.vjp(function, a, b)
            return y, backward(dy)

        def penalty(*arrays):
            return sum(jnp.sum(g * g) for g in first(*arrays)[1])

        return first(a, b, dy), jax.grad(penalty, (0, 1, 2))(a, b, dy)

    found = target.kernels_on("cpu") if kernels else None
    with mock.patch.object(target, "kernels_on", lambda _: found):  # noqa: SIM117
        with target.tracing_for(Devices("cpu", ALONE)):
            dy = normal(np.random.default_rng(0), jax.eval_shape(lambda: function(a, b)).shape)
            lowered = jax.jit(everything).lower(a, b, dy)
    assert ("nnabla_lab" in lowered.as_text()) == kernels
    compiled = lowered.compile({"xla_backend_optimization_level": 0})
    return [np.asarray(x) for x in jax.tree.leaves(compiled(a, b, dy))]


def errors(actual, expected):
    return [np.abs(a - e).max() / (np.abs(e).max() or 1) for a, e in zip(actual, expected)]


def normal(random, shape):
    return random.standard_normal(shape, np.float32)


def convolution_case(random, kernel, stride, dilation=(1, 1), depthwise=False, channels=(1, 80)):
    reach = [(k - 1) * d + 1 for k, d in zip(kernel, dilation)]
    inputs = tuple(int(random.integers(r, r + 15)) for r in reach)
    pad = tuple(int(random.integers(0, r + 1)) for r in reach)
    outputs = tuple((n + 2 * p - r) // s + 1 for n, p, r, s in zip(inputs, pad, reach, stride))
    given, made = map(int, random.integers(*channels, 2))
    groups = given if depthwise else 1
    x = normal(random, (random.integers(1, 7), *inputs, given))
    w = normal(random, (*kernel, 1, given) if depthwise else (*kernel, given, made))
    return x, w, Geometry(inputs, kernel, outputs, pad, stride, dilation, groups)


def any_window(random, axes=2):
    return [tuple(map(int, random.integers(1, most + 1, axes))) for most in (4, 3, 2)]


def check_convolution(x, w, geometry):
    results = [derivatives(lambda x, w: convolve(x, w, geometry), x, w, k) for k in (True, False)]
    assert max(errors(*results)) < 2e-5, geometry


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("size", "stride"), METHODS)
def test_winograds_methods(size, stride, seed, monkeypatch):
    monkeypatch.setattr(convolutions.ConvLayer, "method", lambda _: METHODS[size, stride])
    random = np.random.default_rng([seed, size, stride])
    check_convolution(*convolution_case(random, (size, size), (stride, stride)))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("axes", [1, 2])
def test_the_direct_method(axes, seed):
    random = np.random.default_rng([seed, axes])
    check_convolution(*convolution_case(random, *any_window(random, axes)))


@pytest.mark.parametrize(("batch", "stride"), [(1, 1), (13, 1), (17, 2)])
def test_filters_of_several_chunks_and_panels(batch, stride):
    random = np.random.default_rng(batch)
    geometry = Geometry((9, 9), (3, 3), (8 // stride + 1,) * 2, (1, 1), (stride,) * 2, (1, 1), 1)
    check_convolution(
        normal(random, (batch, 9, 9, 261)), normal(random, (3, 3, 261, 135)), geometry
    )


@pytest.mark.parametrize("kernel", [1, 2])
def test_a_block_of_pixels_that_spans_images_takes_each_ones_bias(kernel):
    random = np.random.default_rng(kernel)
    side = 4 - kernel
    shapes = (31, 3, 3, 300), (kernel, kernel, 300, 83), (31, side, side, 83)
    layer = convolutions.ConvLayer(*shapes, (0, 0), (1, 1), (1, 1), False)
    x, w, residual, bias = (normal(random, shape) for shape in (*shapes, (31, 83)))
    windows = np.lib.stride_tricks.sliding_window_view(x, (kernel, kernel), (1, 2))
    sums = np.einsum("nhwcij,ijco->nhwo", windows, w) + bias[:, None, None] + residual
    y = convolutions.convolve(layer, x, w, bias, residual, slope=0.2, gain=3.0)
    assert max(errors([y], [3 * np.maximum(sums, 0.2 * sums)])) < 1e-5


@pytest.mark.parametrize("seed", SEEDS)
def test_depthwise_filters(seed):
    random = np.random.default_rng(seed)
    check_convolution(*convolution_case(random, *any_window(random), True, (2, 40)))


@pytest.mark.parametrize("seed", SEEDS)
def test_products_of_matrices(seed):
    random = np.random.default_rng(seed)
    flags = bool(seed & 1), bool(seed & 2)
    rows, depth, columns = random.integers(26, [600, 300, 300])
    stack = random.integers(1, 4, seed % 3)
    a = normal(random, (*stack, depth, rows) if flags[0] else (*stack, rows, depth))
    b = normal(random, (*stack, columns, depth) if flags[1] else (*stack, depth, columns))
    results = [
        derivatives(lambda a, b: product(a, b, *flags, False), a, b, k) for k in (True, False)
    ]
    assert max(errors(*results)) < 1e-5


def rounded(x):
    return jax.lax.reduce_precision(x, 8, 7)


@pytest.mark.parametrize("flags", [(False, False), (True, True)])
def test_mixed_matrices_are_closer_than_bfloat16s(flags):
    random = np.random.default_rng(0)
    a = np.exp(normal(random, (2, 131, 131))) * np.logspace(-6, 3, 131, dtype="f")
    b = normal(random, (2, 101, 131) if flags[1] else (2, 131, 101))
    exact = derivatives(lambda a, b: product(a, b, *flags, False), a, b, False)
    halved = derivatives(
        lambda a, b: rounded(product(rounded(a), rounded(b), *flags, False)), a, b, False
    )
    mixed = derivatives(lambda a, b: product(a, b, *flags, True), a, b)
    for ours, theirs, right in zip(mixed, halved, exact):
        assert np.linalg.norm(np.float64(ours - right)) <= np.linalg.norm(
            np.float64(theirs - right)
        )
    assert (errors(mixed, exact)[0] > 2e-5) == cpu.HAS_INTEGER_PRODUCTS


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (3, 2), (1, 1)])
def test_mixed_products_are_closer_than_bfloat16s(size, stride):
    random = np.random.default_rng(size + stride)
    outputs = (15 // stride + 1,) * 2
    geometry = Geometry((16, 16), (size,) * 2, outputs, (size // 2,) * 2, (stride,) * 2, (1, 1), 1)
    # Examples and filters of very different sizes, and activations with a mean and a long tail.
    x = (
        np.exp(normal(random, (14, 16, 16, 71)))
        * np.logspace(-6, 3, 14, dtype="f")[:, None, None, None]
    )
    w = normal(random, (size, size, 71, 66)) * np.logspace(-2, 0, 66, dtype="f")
    exact = derivatives(lambda x, w: convolve(x, w, geometry), x, w, False)
    halved = derivatives(
        lambda x, w: rounded(convolve(rounded(x), rounded(w), geometry)), x, w, False
    )
    mixed = derivatives(lambda x, w: convolve(x, w, geometry._replace(mixed=True)), x, w)
    for ours, theirs, right in zip(mixed, halved, exact):
        assert np.linalg.norm(ours - right) <= np.linalg.norm(theirs - right)
    for ours, theirs, right in zip(mixed[0], halved[0], exact[0]):  # each example by itself
        assert np.linalg.norm(ours - right) <= np.linalg.norm(theirs - right)
    assert (errors(mixed, exact)[0] > 2e-5) == cpu.HAS_INTEGER_PRODUCTS


@pytest.mark.parametrize("mixed", [False, True])
def test_equal_numbers_do_not_overflow_and_a_nan_is_not_lost(mixed):
    layer = convolutions.ConvLayer(
        (2, 8, 8, 3000), (1, 1, 3000, 5), (2, 8, 8, 5), (0, 0), (1, 1), (1, 1), mixed
    )
    x = np.ones(layer.x, "f")
    x[0, 0, 0, 7] = np.nan
    x[0, 0, 1] = 0
    y = np.array(convolutions.convolve(layer, x, np.ones(layer.w, "f")))
    assert np.isnan(y[0, 0, 0]).all() and not y[0, 0, 1].any()
    np.testing.assert_allclose(y[1], 3000, 2e-3)


@pytest.mark.parametrize("stride", [1, 2])
def test_the_number_of_cores_changes_no_bit(stride, monkeypatch):
    x, w, geometry = convolution_case(
        np.random.default_rng(5), (3, 3), (stride,) * 2, channels=(70, 90)
    )
    results = []
    for threads in 1, 7:
        for module in calls, convolutions, matrices:
            monkeypatch.setattr(module, "THREADS", threads)
        results.append(derivatives(lambda x, w: convolve(x, w, geometry), x, w))
    assert max(errors(*results)) == 0


@pytest.mark.skipif(not cpu.HAS_AVX512, reason="the other tests already run without AVX-512")
def test_without_avx_512(monkeypatch):
    features = ",".join(
        f"+{name}" for name in sorted(cpu.FEATURES) if name in ("avx", "avx2", "fma")
    )
    monkeypatch.setenv("NUMBA_CPU_NAME", "haswell")
    monkeypatch.setenv("NUMBA_CPU_FEATURES", features)
    monkeypatch.setenv("KERNEL_CASES", "1")
    folder = os.path.dirname(__file__)
    report, _ = python("-m", "pytest", "-qrs", folder, "-k", "not several and not cores", cwd=ROOT)
    assert "already run without AVX-512" in report and " passed" in report
