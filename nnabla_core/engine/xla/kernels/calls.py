"""Run a kernel from an XLA program, through XLA's foreign function interface and on its threads.

A kernel is a loop over independent tasks. Which thread takes a task changes no result.
"""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, Callable

import jax
import llvmlite.binding
import numpy as np
from llvmlite import ir
from numba import types

from nnabla_core.engine.program import Shape
from nnabla_core.engine.xla.kernels.cpu import THREADS
from nnabla_core.engine.xla.kernels.native import Routine
from nnabla_core.engine.xla.kernels.vectors import INT64, POINTER, WORDS, Words, inline, instruction

_KERNELS: list[Kernel] = []
_SEATS = 64
# The address of the helper and of each kernel that is compiled, and then a seat for each worker.
_SHARED = (ctypes.c_int64 * (_SEATS + 16 * THREADS))()
_EMPTY, _WAITING = range(2)  # a seat holds one of these, or the address of a job
_PATIENCE = 300  # yields, or about a tenth of a millisecond
_MOST_ARRAYS = 16  # that a kernel can name as arguments
_WORTH_A_THREAD = 40_000  # cycles; waking one takes about half of that

# The first argument of a call: these words, and then the kernel's own plan.
_KERNEL, _TASKS, _WORKERS, _SCRATCH, _PLAN = range(5)


class Kernel:
    """A function (plan, task, scratch, *inputs, *outputs). The plan is a NamedTuple of sizes."""

    def __init__(self, function: Callable[..., None]) -> None:
        self._routine = Routine(function)
        self.name = self._routine.name
        self._dtype = self._routine.signature.args[0].dtype
        _KERNELS.append(self)
        self._number = len(_KERNELS)

    def __call__(
        self,
        plan: tuple[Any, ...],
        inputs: Sequence[Any],
        outputs: Sequence[Shape],
        *,
        tasks: int,
        cycles: float,
        scratch: int = 0,
        in_place: Mapping[int, int] | None = None,
    ) -> list[jax.Array]:
        """The outputs. `cycles` is roughly the whole work, and `scratch` is a thread's, in floats.

        An input that is None is not read. `in_place` gives an input the memory of an output.
        """
        self.register()
        workers = max(1, min(THREADS, tasks, int(cycles // _WORTH_A_THREAD)))
        header = np.array([self._number, tasks, workers, scratch], np.int64)
        record = np.zeros(1, self._dtype)  # its padding too, or no program would match a cached one
        record[0] = plan
        words = np.concatenate([header.view(np.uint32), record.view(np.uint32)])
        results = [jax.ShapeDtypeStruct(shape, np.float32) for shape in outputs]
        aliases = {1 + given: made for given, made in (in_place or {}).items()}
        call = jax.ffi.ffi_call(self.name, results, input_output_aliases=aliases)
        arrays = [words if array is None else array for array in inputs]
        return list(call(words, *arrays))

    def register(self) -> None:
        """Compile the kernel, and give XLA its name."""
        if not _SHARED[self._number]:
            jax.ffi.register_ffi_target(self.name, _handler(), platform="cpu")
            _SHARED[self._number] = self._routine.address()


def names() -> list[str]:
    """XLA's names for the kernels."""
    return [kernel.name for kernel in _KERNELS]


def register_named_in(program: bytes) -> None:
    """Register the kernels that a program from the disk cache calls."""
    for kernel in _KERNELS:
        if kernel.name.encode() in program:
            kernel.register()


@cache
def _handler() -> Any:
    llvmlite.binding.add_symbol("nnabla_lab_shared", ctypes.addressof(_SHARED))
    _SHARED[0] = helper.address()
    return jax.ffi.pycapsule(ctypes.cast(handle.address(), ctypes.CFUNCTYPE(None)))


@instruction(WORDS, types.int64)
def _words(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, INT64.as_pointer())


@instruction(types.int64, WORDS, types.int64)
def _address(builder: Any, words: Any, index: Any) -> Any:
    return builder.ptrtoint(builder.gep(words, [index]), INT64)


@instruction(WORDS)
def _shared(builder: Any) -> Any:
    name = "nnabla_lab_shared"
    return builder.module.globals.get(name) or ir.GlobalVariable(builder.module, INT64, name)


@instruction(types.int64, WORDS, types.int64, types.int64)
def _fetch_and_add(builder: Any, words: Any, index: Any, amount: Any) -> Any:
    return builder.atomic_rmw("add", builder.gep(words, [index]), amount, "seq_cst")


@instruction(types.int64, WORDS, types.int64)
def _read(builder: Any, words: Any, index: Any) -> Any:
    return builder.load_atomic(builder.gep(words, [index]), "acquire", 8)


@instruction(types.boolean, WORDS, types.int64, types.int64, types.int64)
def _replace_if(builder: Any, words: Any, index: Any, expected: Any, new: Any) -> Any:
    result = builder.cmpxchg(builder.gep(words, [index]), expected, new, "seq_cst")
    return builder.extract_value(result, 1)


@instruction(types.int64, types.int64, types.int64)
def _call(builder: Any, address: Any, argument: Any) -> Any:
    kind = ir.FunctionType(INT64, [INT64])
    return builder.call(builder.inttoptr(address, kind.as_pointer()), [argument])


@instruction(types.void, types.int64, types.int64, types.int64, types.int64, types.int64)
def _call_kernel(
    builder: Any, address: Any, plan: Any, task: Any, scratch: Any, arrays: Any
) -> None:
    """In C's calling convention, a function ignores the arguments beyond its own."""
    first = builder.inttoptr(arrays, INT64.as_pointer())
    pointers = [builder.load(builder.gep(first, [INT64(i)])) for i in range(_MOST_ARRAYS)]
    kind = ir.FunctionType(ir.VoidType(), [INT64] * (3 + _MOST_ARRAYS))
    builder.call(builder.inttoptr(address, kind.as_pointer()), [plan, task, scratch, *pointers])


@instruction(POINTER, POINTER, types.int64)
def array_at(builder: Any, scratch: Any, index: Any) -> Any:
    """A kernel's array by its position, for a kernel with any number of them."""
    before = builder.gep(builder.bitcast(scratch, INT64.as_pointer()), [INT64(-1)])
    addresses = builder.inttoptr(builder.load(before), INT64.as_pointer())
    return builder.inttoptr(builder.load(builder.gep(addresses, [index])), scratch.type)


_calloc: Any = types.ExternalFunction("calloc", WORDS(types.int64, types.int64))
_malloc: Any = types.ExternalFunction("malloc", types.int64(types.int64))
_free: Any = types.ExternalFunction("free", types.void(types.int64))
_yield: Any = types.ExternalFunction("sched_yield", types.int32())

# A job is a call's shared state. It starts with a copy of the call's first words, and it lives on
# the heap, since a helper may wake only after the call has returned.
_DONE, _HOLDERS, _ARRIVED, _REQUEST = range(_PLAN + 1, _PLAN + 5)  # a request to XLA has five words
_TAKEN = _REQUEST + 5  # for each worker's share of the tasks, how many have been taken
# The addresses of the arrays come last.

# Word offsets in the structures of xla/ffi/api/c_api.h, version 0.1.
_FRAME_EXTENSION, _FRAME_API, _FRAME_CONTEXT = range(1, 4)
_FRAME_ARGUMENTS = 5
_FRAME_RESULTS = 10
_LIST_SIZE = 2
_LIST_BUFFERS = 4
_BUFFER_DATA = 3
_EXTENSION_METADATA = 3
_METADATA_VERSION = 3
_API_CREATE_ERROR = 6
_API_SCHEDULE = 17
_RESOURCE_EXHAUSTED = 8


@Routine
def work(job: Words, worker: int) -> int:
    """Do the worker's own share of the tasks, and then what is left of the others'.

    Its own share is the part of the data that its core's cache holds from the kernel before.
    """
    block = _malloc(4 * job[_SCRATCH] + 128)  # from the thread's own arena, so it too is cached
    if not block:
        return 0
    scratch = (block + 127) // 64 * 64
    arrays = _address(job, _TAKEN + job[_WORKERS])
    _words(scratch)[-1] = arrays  # for `array_at`
    kernel = _shared()[job[_KERNEL]]
    workers = job[_WORKERS]
    for turn in range(workers):
        share = (worker + turn) % workers
        first = job[_TASKS] * share // workers
        last = job[_TASKS] * (share + 1) // workers
        while True:
            task = first + _fetch_and_add(job, _TAKEN + share, 1)
            if task >= last:
                break
            _call_kernel(kernel, job[_PLAN], task, scratch, arrays)
            _fetch_and_add(job, _DONE, 1)
    _free(block)
    return 1


@inline
def _release(job: Words) -> None:
    if _fetch_and_add(job, _HOLDERS, -1) == 1:
        _free(_address(job, 0))


@inline
def _seat(worker: int) -> int:
    return _SEATS + 16 * worker  # in a cache line of its own


@inline
def _next_job(seat: int) -> int:
    """Wait a moment for another job, since a thread takes long to wake. Its address, or 0."""
    if not _replace_if(_shared(), seat, _EMPTY, _WAITING):
        return 0
    for _ in range(_PATIENCE):
        if _read(_shared(), seat) != _WAITING:
            break
        _yield()
    if _replace_if(_shared(), seat, _WAITING, _EMPTY):
        return 0
    job = _read(_shared(), seat)
    _replace_if(_shared(), seat, job, _EMPTY)
    return job


@Routine
def helper(job: Words) -> None:
    """What each of XLA's other threads is asked to do."""
    while _address(job, 0):
        worker = 1 + _fetch_and_add(job, _ARRIVED, 1)
        work(job, worker)
        _release(job)
        job = _words(_next_job(_seat(worker)))


@inline
def _data(frame: Words, where: int, index: int) -> int:
    return _words(_words(frame[where + _LIST_BUFFERS])[index])[_BUFFER_DATA]


@Routine
def handle(frame: Words) -> int:
    """XLA's entry to every kernel. It returns an error's address, or 0."""
    if frame[_FRAME_EXTENSION]:  # XLA only asks for the version of the interface: 0.1
        _words(_words(frame[_FRAME_EXTENSION])[_EXTENSION_METADATA])[_METADATA_VERSION] = 1 << 32
        return 0
    api = _words(frame[_FRAME_API])
    call = _words(_data(frame, _FRAME_ARGUMENTS, 0))
    inputs = frame[_FRAME_ARGUMENTS + _LIST_SIZE] - 1
    outputs = frame[_FRAME_RESULTS + _LIST_SIZE]
    arrays = _TAKEN + call[_WORKERS]
    job = _calloc(arrays + max(inputs + outputs, _MOST_ARRAYS), 8)
    for i in range(_PLAN):
        job[i] = call[i]
    job[_PLAN] = _address(call, _PLAN)
    for i in range(inputs):
        job[arrays + i] = _data(frame, _FRAME_ARGUMENTS, 1 + i)
    for i in range(outputs):
        job[arrays + inputs + i] = _data(frame, _FRAME_RESULTS, i)

    job[_HOLDERS] = job[_WORKERS]
    job[_REQUEST] = 5 * 8
    job[_REQUEST + 2] = frame[_FRAME_CONTEXT]
    job[_REQUEST + 3] = _shared()[0]
    job[_REQUEST + 4] = _address(job, 0)
    for worker in range(1, job[_WORKERS]):
        if _replace_if(_shared(), _seat(worker), _WAITING, _address(job, 0)):
            continue
        if _call(api[_API_SCHEDULE], _address(job, _REQUEST)):  # no pool: this thread does it all
            _fetch_and_add(job, _HOLDERS, -1)

    error = 0
    if work(job, 0):
        while _read(job, _DONE) < job[_TASKS]:
            _yield()  # on a busy machine, the helper may need this very core
    else:
        error = _out_of_memory(api, job)
    _release(job)
    return error


@inline
def _out_of_memory(api: Words, job: Words) -> int:
    """Take the tasks that are left away from the helpers, wait for theirs, and make an error."""
    started = 0
    for share in range(job[_WORKERS]):
        size = job[_TASKS] * (share + 1) // job[_WORKERS] - job[_TASKS] * share // job[_WORKERS]
        started += min(size, _fetch_and_add(job, _TAKEN + share, size))
    while _read(job, _DONE) < started:
        _yield()
    job[_REQUEST + 2] = _address(job, _REQUEST + 1)  # a zero word, and so an empty message
    job[_REQUEST + 3] = _RESOURCE_EXHAUSTED
    return _call(api[_API_CREATE_ERROR], _address(job, _REQUEST))
