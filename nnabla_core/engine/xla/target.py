"""What the lowering must know about XLA itself: the platform, its options and its barriers."""

from __future__ import annotations

import gc
import os
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from importlib.util import find_spec
from typing import Any, Callable

import jax
from jax.sharding import PartitionSpec

from nnabla_core.engine.xla.devices import OLD_JAX, Devices

# Older releases have no public barrier, and neither the options nor the faults below.
HAS_BARRIERS = not OLD_JAX
# In 0.4.30, a program from the disk cache corrupts the heap if it reuses its arguments' memory.
CAN_REUSE_ARGUMENTS = not OLD_JAX

# Folding a `where` over a transposed constant puts the elements in the wrong places.
_FAULTY_PASS = "constant_folding"

_DEVICES: ContextVar[Devices] = ContextVar("devices")
_BARRIERS_WANTED = ContextVar("barriers_wanted", default=True)


@contextmanager
def tracing_for(devices: Devices) -> Iterator[None]:
    """Programs traced inside are meant for these devices."""
    token = _DEVICES.set(devices)
    try:
        with jax.default_device(devices.first), products_in("float32"), _quickly():
            yield
    finally:
        _DEVICES.reset(token)


@contextmanager
def _quickly() -> Iterator[None]:
    """Pause two things that slow tracing down and do nothing for it.

    It makes millions of objects that stay alive, which the garbage collector would scan again and
    again. And JAX would write a Python traceback beside each operation.
    """
    was_collecting = gc.isenabled()
    frames = jax.config.values["jax_traceback_in_locations_limit"]
    gc.disable()
    jax.config.update("jax_traceback_in_locations_limit", 0)
    try:
        yield
    finally:
        jax.config.update("jax_traceback_in_locations_limit", frames)
        if was_collecting:
            gc.enable()


def products_in(precision: str) -> AbstractContextManager[Any]:
    """Inside, a GPU multiplies float32 in TF32, unless the precision is float32.

    By JAX's default it always would, with 10 bits of mantissa in place of 23.
    """
    if on_cpu():
        return nullcontext()
    return jax.default_matmul_precision("highest" if precision == "float32" else "tensorfloat32")


def on_cpu() -> bool:
    """Whether the program being traced is for a CPU. A GPU has good kernels of its own."""
    return bool(_DEVICES.get().platform == "cpu")


def on_one_device() -> bool:
    """Whether the program being traced runs on a single device."""
    return _DEVICES.get().mesh is None


def cpu_kernels() -> Any:
    """The package of kernels, if the program being traced can call them. Otherwise None."""
    return kernels_on(_DEVICES.get().platform)


@cache
def kernels_on(platform: str) -> Any:
    """The package of kernels, or None. They are written to one version of XLA's C interface."""
    if platform != "cpu" or jax.__version_info__[:2] != (0, 6) or find_spec("numba") is None:
        return None
    from nnabla_core.engine.xla import kernels  # a saved program runs without Numba

    return kernels


def on_each_device(
    function: Callable[..., Any], *arguments: Any, whole: Collection[int] = ()
) -> Any:
    """Call a kernel on each device's examples, and join the results along their first axes.

    Every device gets all of the arguments at the positions `whole`, and of arrays with one row.
    """
    mesh = _DEVICES.get().mesh
    if mesh is None or len(jax.tree.leaves(arguments)[0]) % mesh.size:
        return function(*arguments)
    split = PartitionSpec(*mesh.axis_names)
    specs = tuple(
        jax.tree.map(lambda x, i=i: PartitionSpec() if i in whole or len(x) == 1 else split, given)
        for i, given in enumerate(arguments)
    )
    mapped = jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=split, check_vma=False)
    return mapped(*arguments)


def among_devices(x: jax.Array, axis: int) -> jax.Array:
    """Ask that x be split along this axis. That moves the work, and changes no result."""
    if on_one_device():
        return x
    return jax.lax.with_sharding_constraint(x, _DEVICES.get().split(x.shape, axis))


def compiler_options(platform: str, training: bool, deterministic: bool = False) -> dict[str, Any]:
    """XLA's options for a program on this platform. `training` says that it has a loss."""
    return _cpu_options(training) if platform == "cpu" else _gpu_options(deterministic)


def _gpu_options(deterministic: bool) -> dict[str, Any]:
    options: dict[str, Any] = {"xla_gpu_deterministic_ops": True} if deterministic else {}
    if not OLD_JAX:
        options["xla_disable_hlo_passes"] = _FAULTY_PASS
        # Processes would share the tuning of kernels, and wait for ever for one that has found
        # the program in its cache.
        options["xla_gpu_shard_autotuning"] = False
    return options


def _cpu_options(training: bool) -> dict[str, Any]:
    if OLD_JAX:
        return {}
    # The expander would remove the barriers before loops are fused.
    options: dict[str, Any] = {"xla_disable_hlo_passes": f"{_FAULTY_PASS},cse_barrier_expander"}
    options["xla_cpu_prefer_vector_width"] = 512  # where the CPU has such registers
    # XLA would cut a program's code into 32 parts, and copy all of it for each.
    options["xla_cpu_parallel_codegen_split_count"] = min(os.cpu_count() or 1, 32)
    if "xla_backend_optimization_level" not in os.environ.get("XLA_FLAGS", ""):
        # Level 3 unrolls a loop over 16 or 24 channels, and then runs it six times as slowly.
        options["xla_backend_optimization_level"] = 2
    if jax.__version_info__ < (0, 7):
        options["xla_cpu_use_fusion_emitters"] = False  # the older generator's loops are faster
        # A backward pass has branches to run side by side. In a forward pass alone, that order
        # only transforms every filter at the start, and each is out of the cache when it is used.
        options["xla_cpu_enable_concurrency_optimized_scheduler"] = training
    return options


@jax.custom_vjp
def stored(x: jax.Array) -> jax.Array:
    """On a CPU, make XLA keep x in memory, and its gradient too.

    A loop that reads x at several offsets would otherwise compute it again for each, and a loop
    with a pad or a product inside it is not vectorised.
    """
    return barrier(x) if on_cpu() and _BARRIERS_WANTED.get() else x


@contextmanager
def without_barriers() -> Iterator[None]:
    """Inside, `stored` does nothing, and XLA fuses as it sees fit."""
    token = _BARRIERS_WANTED.set(False)
    try:
        yield
    finally:
        _BARRIERS_WANTED.reset(token)


def barrier(x: jax.Array) -> jax.Array:
    """On any device, XLA fuses nothing across this. It has no gradient."""
    return jax.lax.optimization_barrier(x) if HAS_BARRIERS else x


stored.defvjp(lambda x: (stored(x), None), lambda _, dx: (stored(dx),))
