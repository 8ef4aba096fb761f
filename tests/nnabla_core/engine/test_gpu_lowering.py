"""What the XLA engine would give a GPU, run on the CPU. No GPU is needed."""

import re

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np
import pytest
from jax._src import xla_bridge

from diffusion.networks.layers import attention, dense, layer_norm
from nnabla_core import Engine, Momentum, Step, constant
from nnabla_core.engine.xla import backend, traces
from nnabla_core.engine.xla.devices import Devices
from nnabla_core.scores.networks.moments import running_distance
from tests.support import assert_close, python

pytestmark = pytest.mark.cpu_only

IMAGES = np.random.default_rng(0).normal(size=(2, 32, 15, 16))


def one_step(engine):
    """It has each function for which a CPU has a trick of its own."""
    x = nn.Variable(IMAGES.shape)
    blur = constant(np.tile(np.outer([1, 3, 2], [1, 2, 1]) / 24, (32, 1, 1, 1)))
    with engine.scope("net") as scope:
        h = PF.convolution(x, 32, (3, 3), (1, 1), name="dense")
        h = F.convolution(h, blur, pad=(1, 1), group=32)
        h = F.max_pooling(h, (3, 3), (2, 2), pad=(1, 1))
        h = F.deconvolution(h, blur, stride=(2, 2), group=32)
        h = PF.depthwise_convolution(h, (2, 2))
        h = F.average_pooling(h, (3, 3), (3, 3))
        loss = F.mean(PF.affine(F.sum_pooling(h, (2, 2), ignore_border=False), 2) ** 2)
    step = engine.compile(Step("train", {"x": x}, {"loss": loss}, loss, Momentum(scope, 1.0)))
    return {**step(x=IMAGES), **engine.read()}


@pytest.fixture
def compiled(monkeypatch):
    """The CPU passes for a GPU. Holds (the text, the compiler's options) of each program."""

    class Pretended(Devices):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.platform = "gpu"

    def note(self, lowered, options, large):
        programs.append((lowered.as_text(), options))
        return lowered.compile({**options, "xla_backend_optimization_level": 0})

    programs = []
    monkeypatch.setattr(backend, "Devices", Pretended)
    monkeypatch.setattr(backend.XlaBackend, "_finish_compiling", note)
    return programs


@pytest.mark.parametrize(("precision", "asked"), [("float32", "HIGHEST"), ("tf32", "HIGH")])
def test_a_gpu_gets_standard_operations_in_the_precision_that_was_chosen(
    compiled, precision, asked
):
    deterministic = precision == "float32"
    results = one_step(Engine("xla", precision=precision, deterministic=deterministic))
    for name, expected in one_step(Engine("nnabla")).items():
        assert_close(results[name], expected, 1e-4, name)
    ((text, options),) = compiled
    assert "gather" not in text
    assert text.count("optimization_barrier") == 8  # two blurs and their gradients, on two axes
    products = [line for line in text.splitlines() if "convolution" in line or "dot_gen" in line]
    assert len(products) == 2 + 3 + 3  # convolutions, their gradients, and the dense layer's
    assert all(f"{asked}>" in line or f"{asked}]" in line for line in products)
    assert not any("cpu" in key or "barrier" in str(value) for key, value in options.items())
    assert options.get("xla_gpu_deterministic_ops", False) == deterministic


@pytest.mark.parametrize("seed", range(12))
def test_a_blur_is_nnablas_to_second_order_and_only_separable_ones_leave_cudnn(compiled, seed):
    random = np.random.default_rng(seed)
    kernel, stride, pad = (tuple(random.integers(*span, 2)) for span in [(2, 5), (1, 4), (0, 2)])
    channels = int(random.choice([1, 3]))
    filters = np.tile(np.outer(*(random.normal(size=n) for n in kernel)), (channels, 1, 1, 1))
    is_separable = seed % 4 > 0
    filters[-1, 0, 0, 0] += 0 if is_separable else 0.01
    images = random.normal(size=(2, channels, *random.integers(7, 11, 2)))
    options = {"pad": pad, "stride": stride, "group": channels}

    def results(engine):
        with engine.scope("net") as scope:
            x = nn.parameter.get_parameter_or_create("x", images.shape, np.float32(images))
        small = F.tanh(F.convolution(x, constant(filters), **options))
        y = F.deconvolution(small, constant(filters), **options)
        (slope,) = nn.grad([F.sum(y**2)], [x])
        step = Step("train", {}, {"y": y, "slope": slope}, F.mean(slope**2), Momentum(scope, 1.0))
        return {**engine.compile(step)(), **engine.read()}

    found = results(Engine("xla"))
    for name, expected in results(Engine("nnabla")).items():
        assert_close(found[name], expected, 1e-4, name)
    assert ("stablehlo.convolution" not in compiled[0][0]) == is_separable


def test_in_mixed_a_transformers_hidden_layers_have_16_bits_and_no_product_is_strict(compiled):
    engine = Engine("xla", precision="mixed")
    x = nn.Variable((2, 6, 16))
    with engine.scope("net") as scope:
        h = dense(x, 16, "first")
        y = dense(h + attention(layer_norm(h), 8), 5, "last")
    engine.compile(Step("train", {"x": x}, {}, F.mean(y**2), Momentum(scope, 1.0)))(
        x=np.ones(x.shape)
    )
    products = [line for line in compiled[0][0].splitlines() if "dot_general" in line]
    wide = [line for line in products if "xf32>" in line]
    assert len(wide) == 3 and all("x5xf32>" in line for line in wide)  # the last layer's
    assert len(products) > 20 and not any("HIGHEST" in line for line in products)


def test_in_mixed_a_loss_on_covariances_is_exact_and_an_image_from_tokens_has_32_bits(compiled):
    engine = Engine("xla", precision="mixed")
    x = nn.Variable((2, 4, 12))
    with engine.scope("net") as scope:
        image = F.reshape(dense(x, 12, "tokens"), (2, 3, 4, 4)) + constant(np.full((1,) * 4, 1e-4))
        maps = PF.convolution(image, 7, (1, 1), name="hidden")
        last = PF.convolution(maps, 5, (1, 1), name="last")
        loss = running_distance(maps, 2 * maps, 3) + F.mean(last)
    step = Step("train", {"x": x}, {"image": image}, loss, Momentum(scope, 1.0))
    found = np.asarray(engine.compile(step)(x=np.ones(x.shape))["image"])
    assert np.mean(found.view(np.uint32) & 0xFFFF != 0) > 0.9
    products = re.findall(r"dot_general.*-> tensor<(?:2x7|7x1)x7x.*", compiled[0][0])
    assert len(products) == 2 + 14  # the covariances, and the iterations of their inverses
    assert all("HIGHEST" in line and "bf16" not in line for line in products)


def test_a_trace_is_for_the_chosen_device_and_not_for_jaxs_default(monkeypatch, tmp_path):
    monkeypatch.setenv("NNABLA_LAB_CACHE", str(tmp_path))
    monkeypatch.setattr(traces, "_WORTH_KEEPING", 0)
    with monkeypatch.context() as patch:
        patch.setattr(xla_bridge, "default_backend", lambda: "cuda")
        patch.setattr(xla_bridge, "canonicalize_platform", lambda name: name)
        double = traces.traced(lambda x: 2 * x, [np.float32(0)], [], "cpu")
    assert double(np.float32(21)) == 42


def test_a_broken_gpu_plug_in_is_explained_and_leaves_the_cpu_usable(monkeypatch):
    monkeypatch.delenv("JAX_PLATFORMS")
    script = (
        "import sys, nnabla_core as core; from jax._src import xla_bridge\n"
        "def fail(): raise RuntimeError('the driver is too old')\n"
        "xla_bridge.register_backend_factory('broken', fail, priority=500, fail_quietly=False)\n"
        "for device in ('auto', 'cpu'):\n"
        "    xla_bridge._clear_backends()\n"
        "    try: print(core.Engine('xla', device).description)\n"
        "    except core.UserError as error: print(error)\n"
    )
    refusal, choice = python("-c", script)[0].splitlines()
    assert "the driver is too old" in refusal and "choose the device cpu" in refusal
    assert choice == "xla on cpu"
