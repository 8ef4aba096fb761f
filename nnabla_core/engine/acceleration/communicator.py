"""Stand in for nnabla's MPI communicator, so that a script for several GPUs runs on one device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import nnabla as nn
import nnabla.communicator
import nnabla.communicators

from nnabla_core.engine.acceleration.hooks import Hooks
from nnabla_core.engine.cluster import launched_processes

_MAKERS = (
    "MultiProcessCommunicator",
    "MultiProcessDataParallelCommunicator",
    "MultiProcessDataParalellCommunicator",
)


class LoneCommunicator:
    """A world of one process. A sum or a broadcast over it leaves each array as it is."""

    size = 1
    rank = 0
    local_rank = 0

    def __init__(self) -> None:
        self._groups = {"world": [0]}

    def _do_nothing(self, *_: Any, **__: Any) -> None:
        """There is no other process."""

    init = _do_nothing
    barrier = _do_nothing
    bcast = _do_nothing
    reduce = _do_nothing
    all_reduce = _do_nothing
    allreduce = _do_nothing
    add_context_and_parameters = _do_nothing
    clear_context_parameters = _do_nothing
    all_reduce_callback = _do_nothing  # a backward pass takes None for no callback

    def all_gather(
        self, ndarray: nn.NdArray, ndarray_list: Sequence[nn.NdArray], group: str = "world"
    ) -> None:
        """Copy the array into the list's only one."""
        ndarray_list[0].copy_from(ndarray)

    def reduce_scatter(
        self, ndarray_list: Sequence[nn.NdArray], ndarray: nn.NdArray, *_: Any, **__: Any
    ) -> None:
        """Copy the list's only array into the other."""
        ndarray.copy_from(ndarray_list[0])

    def new_group(self, name_ranks: tuple[str, Sequence[int]]) -> str:
        """Name some ranks."""
        name, ranks = name_ranks
        self._groups[name] = list(ranks)
        return name

    def list_groups(self) -> dict[str, list[int]]:
        """The ranks of each group."""
        return dict(self._groups)

    def find_group(self, group: str) -> list[int]:
        """The ranks of one group."""
        return self._groups[group]


def lend_communicator(hooks: Hooks) -> None:
    """Let nnabla's functions that make a communicator give a LoneCommunicator."""
    for module in (nnabla.communicator, nnabla.communicators):
        for name in _MAKERS:
            hooks.around(module, name, _make)


def _make(*_: Any, **__: Any) -> LoneCommunicator:
    if launched_processes() > 1:
        # An exit, since scripts catch every Exception here, and then all train alone.
        raise SystemExit("nnabla-lab run has one process. Start it without mpirun, or as one task.")
    return LoneCommunicator()
