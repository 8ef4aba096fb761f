"""Find the devices of a run, joining the other processes if there are any."""

from __future__ import annotations

import os
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, SingleDeviceSharding

from nnabla_core.engine.backend import Numbers
from nnabla_core.engine.cluster import Cluster
from nnabla_core.engine.xla.joining import join
from nnabla_core.errors import UserError

OLD_JAX = jax.__version_info__ < (0, 6)
"""Python 3.9 gets 0.4.30."""
_AXIS = "batch"


class Devices:
    """State is copied to every device, and batches are split among them."""

    def __init__(self, device: str, cluster: Cluster) -> None:
        self.cluster = cluster
        if cluster.devices > 1:
            _split_the_cpu(cluster.devices)
        if cluster.processes > 1:
            join(cluster, device)
        local = _local_devices(device, cluster.devices)
        self.first = local[0]
        self.platform = self.first.platform
        if self.platform == "cpu" and min(cluster.processes, cluster.devices) > 1 and OLD_JAX:
            raise UserError(  # its Gloo would wait for itself, and abort
                f"JAX {jax.__version__} cannot join processes that each have several CPU devices. "
                "Start more processes with run.devices=1, or use Python 3.10."
            )
        self.mesh = None
        self.everywhere: Any = SingleDeviceSharding(self.first)
        if cluster.size > 1:
            chosen = jax.devices(self.platform) if cluster.processes > 1 else local
            self.mesh = Mesh(np.array(chosen), (_AXIS,))
            self.everywhere = NamedSharding(self.mesh, PartitionSpec())

    def split(self, shape: tuple[int, ...], axis: int = 0) -> Any:
        """A sharding along this axis, if the devices can share it evenly."""
        if self.mesh is None or len(shape) <= axis or shape[axis] % self.mesh.size:
            return self.everywhere
        return NamedSharding(self.mesh, PartitionSpec(*[None] * axis, _AXIS))

    def put(self, array: np.ndarray, sharding: Any = None) -> jax.Array:
        """The array on the devices. Every process has all of it, and sends its own parts."""
        if self.mesh is None:
            return jax.device_put(array, self.first)
        sharding = sharding or self.everywhere
        return jax.make_array_from_callback(array.shape, sharding, lambda i: array[i].copy())

    def gather(self, numbers: Numbers) -> Any:
        """A row of numbers from each device of each process. It arrives without blocking."""
        rows = np.tile(np.array(numbers, np.uint32), (self.cluster.size, 1))
        return jax.jit(_same, out_shardings=self.everywhere)(self.put(rows, self.split(rows.shape)))


def _same(x: jax.Array) -> jax.Array:
    return x


def _local_devices(device: str, count: int) -> list[Any]:
    _share_gpu_memory()
    try:
        found = jax.local_devices(backend=None if device == "auto" else device)
    except RuntimeError as error:
        if device != "cpu":
            raise UserError(
                f"The XLA engine cannot use a GPU ({error}). It needs an NVIDIA GPU, its driver "
                "and JAX's CUDA build (pip install '.[xla-cuda]'). Or choose the device cpu."
            ) from error
        # JAX starts all its platforms together, and one that the CPU does not need has failed.
        jax.config.update("jax_platforms", "cpu")
        found = jax.local_devices(backend="cpu")
    if len(found) < count:
        raise UserError(
            f"run.devices is {count}, but this process has {len(found)} {found[0].platform} "
            "device(s). A CPU can be split only before JAX first runs in a process."
        )
    return list(found[:count])


def _share_gpu_memory() -> None:
    """Take memory as it is needed, up to 90%. JAX would take 75% at once, and never more."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if "XLA_CLIENT_MEM_FRACTION" not in os.environ:  # its newer name. JAX refuses both together.
        os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.9")


def _split_the_cpu(count: int) -> None:
    flags = os.environ.get("XLA_FLAGS", "")
    os.environ["XLA_FLAGS"] = f"{flags} --xla_force_host_platform_device_count={count}"
