"""Find the devices of a run, joining the other processes if there are any."""

from __future__ import annotations

import os
import socket
from inspect import signature
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, SingleDeviceSharding

from nnabla_core.engine.cluster import JOINED, Cluster
from nnabla_core.errors import UserError

OLD_JAX = jax.__version_info__ < (0, 6)
"""Python 3.9 gets 0.4.30."""
_AXIS = "batch"
_HEARTBEAT_SECONDS = 3


class Devices:
    """State is copied to every device, and batches are split among them."""

    def __init__(self, device: str, cluster: Cluster) -> None:
        self.cluster = cluster
        if cluster.devices > 1:
            _split_the_cpu(cluster.devices)
        if cluster.processes > 1:
            _join(cluster, device)
        local = _local_devices(device, cluster.devices)
        self.first, self.platform = local[0], local[0].platform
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
        """Along this axis, if the devices can share it evenly."""
        if self.mesh is None or len(shape) <= axis or shape[axis] % self.mesh.size:
            return self.everywhere
        return NamedSharding(self.mesh, PartitionSpec(*[None] * axis, _AXIS))

    def put(self, array: np.ndarray, sharding: Any = None) -> jax.Array:
        """Every process has the whole array, and gives its own devices their parts."""
        if self.mesh is None:
            return jax.device_put(array, self.first)
        sharding = sharding or self.everywhere
        return jax.make_array_from_callback(array.shape, sharding, lambda i: array[i].copy())

    def gather(self, numbers: list[int]) -> Any:
        """A row of numbers from each device of each process. It arrives without blocking."""
        rows = np.tile(np.array(numbers, np.uint32), (self.cluster.size, 1))
        return jax.jit(_same, out_shardings=self.everywhere)(self.put(rows, self.split(rows.shape)))


def _same(x: jax.Array) -> jax.Array:
    return x


def _local_devices(device: str, count: int) -> list[Any]:
    try:
        found = jax.local_devices(backend=None if device == "auto" else device)
    except RuntimeError as error:
        raise UserError(
            "The XLA engine found no GPU. It needs an NVIDIA GPU, its driver and JAX's CUDA "
            "build (pip install '.[xla-cuda]'). Or choose the device cpu."
        ) from error
    if len(found) < count:
        raise UserError(
            f"run.devices is {count}, but this process has {len(found)} {found[0].platform} "
            "device(s). A CPU can be split only before JAX first runs in a process."
        )
    return list(found[:count])


def _split_the_cpu(count: int) -> None:
    flags = os.environ.get("XLA_FLAGS", "")
    os.environ["XLA_FLAGS"] = f"{flags} --xla_force_host_platform_device_count={count}"


def _join(cluster: Cluster, device: str) -> None:
    # Private modules: JAX has no public way to set the heartbeat, or where Gloo listens.
    from jax._src import distributed, xla_bridge
    from jax._src.lib import xla_client

    address, first_gpu = cluster.coordinator, cluster.local_rank * cluster.devices
    if JOINED.is_set():  # an earlier run of this process has joined
        return
    own = None if address is None else _own_address(address)
    if address is not None and cluster.leads:
        _check_port_is_free(own, address)
    state = distributed.global_state
    bind = None if address is None else f"{own}:{address.rpartition(':')[2]}"
    gpus = list(range(first_gpu, first_gpu + cluster.devices))
    options: dict[str, Any] = {"coordinator_bind_address": bind}
    for side in ("service", "client"):  # after ten missed beats, JAX ends every process
        if (key := f"{side}_heartbeat_interval_seconds") in signature(state.initialize).parameters:
            options[key] = _HEARTBEAT_SECONDS
    if xla_bridge.backends_are_initialized():
        raise UserError("A run on several processes must begin before JAX is first used in each.")
    try:
        state.initialize(address, cluster.processes, cluster.rank, gpus, **options)
    except (ValueError, RuntimeError) as error:
        raise UserError(
            f"Cannot join the other processes ({error}). Give run.coordinator=HOST:PORT, the "
            "address of process 0."
        ) from error

    JOINED.set()
    host = own or _own_address(str(state.coordinator_address))

    def cpu_client() -> Any:
        gloo = xla_client._xla.make_gloo_tcp_collectives(state.client, hostname=host)
        return xla_client.make_cpu_client(
            distributed_client=state.client,
            node_id=cluster.rank,
            num_nodes=cluster.processes,
            collectives=gloo,
        )

    xla_bridge.register_backend_factory("cpu", cpu_client, priority=0, fail_quietly=False)


def _own_address(coordinator: str) -> str:
    """This machine's address on the way to the coordinator. Nothing is sent."""
    host, _, port = coordinator.rpartition(":")
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.connect((host, int(port)))
            return str(probe.getsockname()[0])
    except (OSError, ValueError, OverflowError) as error:
        raise UserError(f"Cannot reach run.coordinator={coordinator}: {error}.") from error


def _check_port_is_free(own: str | None, coordinator: str) -> None:
    """JAX would crash."""
    try:
        socket.create_server((own or "", int(coordinator.rpartition(":")[2]))).close()
    except OSError as error:
        raise UserError(
            f"Cannot listen at {coordinator}: {error.strerror}. Choose another run.coordinator."
        ) from error
