"""Choose the backend and the device, or say what to install."""

from __future__ import annotations

import importlib.util

import nnabla as nn
from nnabla.ext_utils import get_extension_context

from nnabla_core.engine.backend import Backend
from nnabla_core.engine.cluster import ALONE, Cluster
from nnabla_core.engine.native import NativeBackend
from nnabla_core.errors import UserError

_PRECISIONS = ("float32", "mixed", "tf32", "bfloat16", "float16")


def select_backend(
    engine: str,
    device: str,
    seed: int,
    precision: str = "float32",
    cluster: Cluster = ALONE,
    deterministic: bool = False,
) -> Backend:
    """The backend for these settings, with each `auto` decided."""
    if engine not in ("auto", "xla", "nnabla"):
        raise UserError(f"There is no engine '{engine}'. Choose auto, xla or nnabla.")
    if device not in ("auto", "cpu", "cuda"):
        raise UserError(f"There is no device '{device}'. Choose auto, cpu or cuda.")
    if precision not in _PRECISIONS:
        raise UserError(f"There is no precision '{precision}'. Choose {', '.join(_PRECISIONS)}.")
    if engine == "auto":
        engine = "nnabla" if device != "cpu" and _only_nnabla_has_a_gpu() else "xla"
    if engine == "nnabla":
        if cluster.size > 1:
            raise UserError(
                f"The nnabla engine cannot share a run among {cluster.size} processes or devices. "
                "Choose run.engine=xla."
            )
        if precision not in ("float32", "mixed"):  # its fastest arithmetic is float32
            raise UserError(
                f"The nnabla engine cannot train in {precision}. Choose run.engine=xla."
            )
        device, context = _nnabla_device(device)
        if deterministic and device != "cpu":
            raise UserError(
                "The nnabla engine cannot be made deterministic on a GPU. Choose run.engine=xla."
            )
        return NativeBackend(device, context, seed)

    from nnabla_core.engine.xla.backend import XlaBackend  # the nnabla engine never loads JAX

    return XlaBackend(device, seed, cluster, deterministic)


def will_use_a_gpu(device: str) -> bool:
    """Whether this value of run.device asks for a GPU, or is auto with GPU support installed."""
    return device == "cuda" or (device == "auto" and (_has_jax_plugin() or _has_cudnn_extension()))


def _only_nnabla_has_a_gpu() -> bool:
    return _has_cudnn_extension() and not _has_jax_plugin()


def _has_jax_plugin() -> bool:
    return importlib.util.find_spec("jax_plugins") is not None


def _has_cudnn_extension() -> bool:
    return importlib.util.find_spec("nnabla_ext.cudnn") is not None


def _nnabla_device(device: str) -> tuple[str, nn.Context]:
    """(cpu or cuda, the context that builds functions for it)."""
    if device == "cpu" or (device == "auto" and not _has_cudnn_extension()):
        return "cpu", get_extension_context("cpu")
    try:
        context = get_extension_context("cudnn", device_id="0", type_config="float")
        if importlib.import_module("nnabla_ext.cuda").get_device_count() == 0:
            raise RuntimeError("no CUDA device is visible")
    except (ImportError, RuntimeError) as error:
        raise UserError(
            f"The nnabla engine cannot use a GPU ({error}). It needs an NVIDIA GPU, CUDA 12.0, "
            "cuDNN 8 and nnabla-ext-cuda120 (pip install '.[cuda]'). Or choose the device cpu."
        ) from error
    return "cuda", context
