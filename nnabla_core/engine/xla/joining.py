"""Connect to the other processes of a run, and agree on addresses and GPUs."""

from __future__ import annotations

import ipaddress
import json
import os
import socket
from collections.abc import Sequence
from inspect import signature
from typing import Any, NamedTuple

import jax

# Private modules: JAX has no public way to set the heartbeat, or where Gloo listens.
from jax._src import distributed, xla_bridge
from jax._src.lib import xla_client

from nnabla_core.engine.cluster import JOINED, Cluster
from nnabla_core.errors import UserError

_HEARTBEAT_SECONDS = 3
_PATIENCE_MILLISECONDS = 60_000


class Member(NamedTuple):
    """What one process tells the others about itself."""

    machine: str
    address: str
    """Its own, on the way to the coordinator."""
    visible_gpus: str | None
    """$CUDA_VISIBLE_DEVICES."""
    devices: int


def join(cluster: Cluster, device: str) -> None:
    """Wait for the other processes. JAX's devices are then those of them all."""
    if JOINED.is_set():  # an earlier run of this process has joined
        return
    if xla_bridge.backends_are_initialized():
        raise UserError("A run on several processes must begin before JAX is first used in each.")
    if device == "cpu":  # or those with a GPU would wait for the GPUs of those without
        jax.config.update("jax_platforms", "cpu")
    state = _connect(cluster)
    JOINED.set()

    own = _address_toward(str(state.coordinator_address))
    visible_gpus = os.environ.get("CUDA_VISIBLE_DEVICES")
    member = Member(socket.gethostname(), own, visible_gpus, cluster.devices)
    members = _exchange(state.client, cluster, member)
    if any(other.devices != cluster.devices for other in members):  # each would train alone
        raise UserError("The processes disagree on run.devices. Give each the same number.")
    gpus = gpu_ids(members, cluster.rank)
    jax.config.update("jax_cuda_visible_devices", ",".join(map(str, gpus)))
    distant = [other.address for other in members if not _is_loopback(other.address)]
    if _is_loopback(own) and distant:
        own = _address_toward(f"{distant[0]}:{str(state.coordinator_address).rpartition(':')[2]}")

    def cpu_client() -> Any:
        gloo = xla_client._xla.make_gloo_tcp_collectives(state.client, hostname=own)
        return xla_client.make_cpu_client(
            distributed_client=state.client,
            node_id=cluster.rank,
            num_nodes=cluster.processes,
            collectives=gloo,
        )

    xla_bridge.register_backend_factory("cpu", cpu_client, priority=0, fail_quietly=False)


def gpu_ids(members: Sequence[Member], rank: int) -> range:
    """The GPUs of one process, numbered among those that it sees."""
    own = members[rank]
    count = own.devices
    if own.visible_gpus is not None and len(own.visible_gpus.split(",")) <= count:
        return range(count)  # it was given its own, as by srun --gpus-per-task
    earlier = [
        other
        for other in members[:rank]
        if other.machine == own.machine and other.visible_gpus == own.visible_gpus
    ]
    return range(len(earlier) * count, (len(earlier) + 1) * count)


def _connect(cluster: Cluster) -> Any:
    state = distributed.global_state
    options: dict[str, Any] = {}
    if cluster.coordinator is not None:
        _address_toward(cluster.coordinator)  # a wrong name fails now, and not after five minutes
        if cluster.leads:
            options["coordinator_bind_address"] = _listening_address(cluster.coordinator)
    for side in ("service", "client"):  # after ten missed beats, JAX ends every process
        key = f"{side}_heartbeat_interval_seconds"
        if key in signature(state.initialize).parameters:
            options[key] = _HEARTBEAT_SECONDS
    try:
        state.initialize(cluster.coordinator, cluster.processes, cluster.rank, [], **options)
    except (ValueError, RuntimeError) as error:
        raise UserError(
            f"Cannot join the other processes ({error}). Give run.coordinator=HOST:PORT, the "
            "address of process 0."
        ) from error
    return state


def _exchange(client: Any, cluster: Cluster, own: Member) -> list[Member]:
    client.key_value_set(f"nnabla-lab/member/{cluster.rank}", json.dumps(own))
    texts = [
        client.blocking_key_value_get(f"nnabla-lab/member/{rank}", _PATIENCE_MILLISECONDS)
        for rank in range(cluster.processes)
    ]
    return [Member(*json.loads(text)) for text in texts]


def _listening_address(coordinator: str) -> str:
    """Where process 0 listens. It is checked to be free, because JAX would crash."""
    host, _, port = coordinator.rpartition(":")
    address = socket.gethostbyname(host)
    # On Debian and Ubuntu a machine's own name means 127.0.1.1, but only to that machine.
    if _is_loopback(address) and host not in ("localhost", address):
        address = "0.0.0.0"
    elif not _is_loopback(address):
        address = _address_toward(coordinator)
    try:
        socket.create_server((address, int(port))).close()
    except OSError as error:
        raise UserError(
            f"Cannot listen at {coordinator}: {error.strerror}. Choose another run.coordinator."
        ) from error
    return f"{address}:{port}"


def _address_toward(destination: str) -> str:
    """This machine's address on the way to a host:port. Nothing is sent."""
    host, _, port = destination.rpartition(":")
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.connect((host, int(port)))
            return str(probe.getsockname()[0])
    except (OSError, ValueError, OverflowError) as error:
        raise UserError(f"Cannot reach {destination}: {error}. Check run.coordinator.") from error


def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback
