"""What the XLA engine would give a GPU, run on the CPU. No GPU is needed."""

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np
import pytest
from jax._src import xla_bridge

from nnabla_core import Engine, Momentum, Step, constant
from nnabla_core.engine.xla import backend, traces
from nnabla_core.engine.xla.devices import Devices
from tests.support import assert_close, python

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
    assert "optimization_barrier" not in text and "gather" not in text
    products = [line for line in text.splitlines() if "convolution" in line or "dot_gen" in line]
    assert len(products) == 4 + 5 + 3  # convolutions, their gradients, and the dense layer's
    assert all(f"{asked}>" in line or f"{asked}]" in line for line in products)
    assert not any("cpu" in key or "barrier" in str(value) for key, value in options.items())
    assert options.get("xla_gpu_deterministic_ops", False) == deterministic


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
