"""The XLA backend: state on the device, and one executable for each sequence of steps."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, Callable

import jax
import jax.numpy as jnp
import numpy as np

from nnabla_core.cache import cache_folder
from nnabla_core.engine.backend import Runner
from nnabla_core.engine.cluster import ALONE, Cluster
from nnabla_core.engine.compiled import input_shapes
from nnabla_core.engine.program import Program
from nnabla_core.engine.xla.devices import Devices
from nnabla_core.engine.xla.lowering import Arrays, check_supported
from nnabla_core.engine.xla.steps import run_iterations
from nnabla_core.engine.xla.target import CAN_REUSE_ARGUMENTS, compiler_options, tracing_for
from nnabla_core.engine.xla.traces import traced
from nnabla_core.engine.xla.value import state_order
from nnabla_core.errors import RunError
from nnabla_core.memory import release_freed_memory

_COMPILERS = ThreadPoolExecutor(2)  # XLA compiles one sequence while Python traces the next
_LARGE_SCRATCH = 2**31  # bytes


class XlaBackend:
    name = "xla"

    def __init__(self, device: str, seed: int, cluster: Cluster = ALONE) -> None:
        self._devices = Devices(device, cluster)
        self.device = "cpu" if self._devices.platform == "cpu" else "cuda"
        self.seed = seed
        self.state: Arrays = {}
        self._running: jax.Array | None = None
        self._in_use: Any = None
        if not jax.config.values["jax_compilation_cache_dir"]:
            jax.config.update("jax_compilation_cache_dir", str(cache_folder("xla")))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)

    def adopt(self, name: str, variable: Any) -> None:
        self.write(name, np.asarray(variable.data.get_data("r"), np.float32))

    def read(self, name: str) -> np.ndarray:
        stored = self._fetch(self.state[name])
        return stored.transpose(np.argsort(state_order(stored.ndim)).tolist()).copy()

    def write(self, name: str, value: np.ndarray) -> None:
        self.state[name] = self._devices.put(value.transpose(state_order(value.ndim)).copy())

    def compile(self, steps: Any, programs: Sequence[Program], repeat: int) -> Runner:
        for program in programs:
            check_supported(program)
        devices = self._devices
        written = sorted({name for program in programs for name in program.written()})
        fixed = sorted({name for program in programs for name in program.state} - set(written))

        def arguments(first: int, inputs: Any, rates: np.ndarray) -> tuple[Any, ...]:
            states = ([self.state[name] for name in names] for names in (written, fixed))
            clock = np.array([self.seed, first], np.uint32)
            if devices.mesh is None:
                return (*states, inputs, rates, clock)
            inputs = {n: devices.put(x, devices.split(x.shape, 1)) for n, x in inputs.items()}
            return (*states, inputs, devices.put(rates), devices.put(clock))

        def function(changing: Any, constant: Any, *rest: Any) -> tuple[Any, ...]:
            states = dict(zip(written, changing)), dict(zip(fixed, constant))
            state, outputs = run_iterations(programs, *states, *rest)
            return [state[name] for name in written], outputs, jnp.zeros(())

        blank = {n: np.zeros((repeat, *s), np.float32) for n, s in input_shapes(programs).items()}
        example = arguments(0, blank, np.zeros((repeat, len(programs)), np.float32))
        jit = partial(jax.jit, donate_argnums=0 if CAN_REUSE_ARGUMENTS else ())
        with tracing_for(devices):
            if devices.mesh is None:
                jitted = jit(traced(function, example, programs, self.device))
            else:
                jitted = jit(function, out_shardings=devices.everywhere)
            lowered = jitted.lower(*example)
        options = compiler_options(devices.platform, any(p.update for p in programs))
        compiling = _COMPILERS.submit(self._finish_compiling, lowered, options)

        def run(first: int, inputs: Mapping[str, np.ndarray], rates: np.ndarray) -> Any:
            given = arguments(first, inputs, rates)
            with self._explained():
                new, outputs, done = compiling.result()(*given)
            self.state.update(zip(written, new))
            # Stay one call ahead of the device, and no more: the host prepares the next batch
            # meanwhile, and a signal never waits behind a queue of steps.
            self.wait()
            # Dropping a call's arguments blocks until it ends, so they are kept until the next.
            self._running, self._in_use = done, given
            return outputs

        return run

    def _finish_compiling(self, lowered: Any, options: dict[str, Any]) -> Callable[..., Any]:
        executable = lowered.compile(options)
        scratch = getattr(executable.memory_analysis(), "temp_size_in_bytes", 0)
        if self.device != "cpu" or scratch < _LARGE_SCRATCH:
            return executable

        def alone_in_memory(*arguments: Any) -> Any:
            """Or the heap would come to hold a block of this size for each of a run's steps."""
            self.wait()
            time.sleep(0.1)  # a call frees its block just after it has reported its end
            results = executable(*arguments)
            release_freed_memory()
            return results

        return alone_in_memory

    def gather(self, numbers: list[int]) -> Callable[[], np.ndarray]:
        with self._explained():
            return partial(self._fetch, self._devices.gather(numbers))

    def wait(self) -> None:
        if self._running is not None:
            with self._explained():
                self._running.block_until_ready()

    def _fetch(self, array: jax.Array) -> np.ndarray:
        with self._explained():
            return np.asarray(array)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """The two failures that are no fault of the program."""
        try:
            yield
        except (RuntimeError, ValueError) as error:
            first_line = str(error).partition("\n")[0]
            if "RESOURCE_EXHAUSTED" in first_line or "Out of memory" in first_line:
                raise RunError(
                    f"A step does not fit in memory ({first_line}). Lower train.batch_size or, "
                    "where there is that key, raise train.accumulate."
                ) from error
            if self._devices.cluster.processes > 1:
                raise RunError(
                    f"Lost another process of this run ({first_line:.200}). The same command "
                    "resumes from the last checkpoint."
                ) from error
            raise
