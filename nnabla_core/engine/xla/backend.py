"""The XLA backend: state on the device, and one executable for each sequence of steps."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, Callable

import jax
import jax.numpy as jnp
import numpy as np

from nnabla_core.engine.backend import Numbers, Runner
from nnabla_core.engine.cluster import ALONE, Cluster
from nnabla_core.engine.compiled import input_shapes
from nnabla_core.engine.program import Program
from nnabla_core.engine.xla.devices import Devices
from nnabla_core.engine.xla.disk_cache import use_compile_cache
from nnabla_core.engine.xla.lowering import Arrays, check_supported
from nnabla_core.engine.xla.packing import PackedWeights, with_packed_weights
from nnabla_core.engine.xla.steps import run_iterations
from nnabla_core.engine.xla.target import CAN_REUSE_ARGUMENTS, compiler_options, tracing_for
from nnabla_core.engine.xla.traces import traced
from nnabla_core.engine.xla.value import state_order
from nnabla_core.errors import RunError
from nnabla_core.io.memory import map_large_blocks, release_freed_memory

_COMPILERS = ThreadPoolExecutor(2)  # XLA compiles one sequence while Python traces the next
_FEW_NODES = 100
_NOTABLE_SCRATCH = 2**26  # bytes. Such a step takes far longer than a call does to start
_LARGE_SCRATCH = 2**31


class XlaBackend:
    """Runs captured steps as XLA executables, on state that it keeps on the device."""

    name = "xla"
    copies_variables = True

    def __init__(
        self, device: str, seed: int, cluster: Cluster = ALONE, deterministic: bool = False
    ) -> None:
        self._deterministic = deterministic
        self._devices = Devices(device, cluster)
        self.device = "cpu" if self._devices.platform == "cpu" else "cuda"
        self.seed = seed
        self.state: Arrays = {}
        self._packed = PackedWeights()
        self._running: jax.Array | None = None
        self._in_use: list[Any] = []
        use_compile_cache()

    def building(self) -> AbstractContextManager[Any]:
        """Graphs are only captured, so any nnabla context will do."""
        return nullcontext()

    def adopt(self, name: str, variable: Any) -> None:
        """Copy a variable to the device."""
        self.write(name, np.asarray(variable.data.get_data("r"), np.float32))

    def read(self, name: str) -> np.ndarray:
        """A copy of one piece of state, with its axes as the graph has them."""
        stored = self._fetch(self.state[name])
        return stored.transpose(np.argsort(state_order(stored.ndim)).tolist()).copy()

    def write(self, name: str, value: np.ndarray) -> None:
        """Set one piece of state, creating it if it is new."""
        self.state[name] = self._devices.put(value.transpose(state_order(value.ndim)).copy())

    def snapshot(self, names: Iterable[str]) -> Callable[[], None]:
        """Copy this state to the host. The result puts it back."""
        copies = {name: self._fetch(self.state[name]).copy() for name in names}

        def restore() -> None:
            self._running = None  # it may have failed
            for name, stored in copies.items():
                self.state[name] = self._devices.put(stored.copy())

        return restore

    def compile(self, steps: Any, programs: Sequence[Program], repeat: int) -> Runner:
        """Trace the programs, and start to compile them. The first call waits for that."""
        for program in programs:
            check_supported(program)
        devices = self._devices
        written = sorted({name for program in programs for name in program.written()})
        fixed = sorted({name for program in programs for name in program.state} - set(written))
        with tracing_for(devices):
            packed_programs, wanted = with_packed_weights(programs, self.state)
            packed = self._packed.maker(wanted, self.state)

        def arguments(first: int, inputs: Any, rates: np.ndarray) -> tuple[Any, ...]:
            changing = [self.state[name] for name in written]
            states = (changing, [self.state[name] for name in fixed] + packed())
            clock = np.array([self.seed, first], np.uint32)
            if devices.mesh is None:
                return (*states, inputs, rates, clock)
            inputs = {n: devices.put(x, devices.split(x.shape, 1)) for n, x in inputs.items()}
            return (*states, inputs, devices.put(rates), devices.put(clock))

        def function(changing: Any, constant: Any, *rest: Any) -> tuple[Any, ...]:
            changing = dict(zip(written, changing))
            constant = dict(zip([*fixed, *(each.name for each in wanted)], constant))
            state, outputs = run_iterations(packed_programs, changing, constant, *rest)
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
        training = any(program.update for program in programs)
        options = compiler_options(devices.platform, training, self._deterministic)
        # Whoever asks for recomputation would rather have the memory than the speed.
        saves_memory = any(program.recompute for program in programs)
        large = _LARGE_SCRATCH // 2 if saves_memory else _LARGE_SCRATCH
        compiling = _COMPILERS.submit(self._finish_compiling, lowered, options, large)

        is_small = not training and sum(len(program.nodes) for program in programs) < _FEW_NODES

        def run(first: int, inputs: Mapping[str, np.ndarray], rates: np.ndarray) -> Any:
            given = arguments(first, inputs, rates)
            with self._explained():
                new, outputs, done = compiling.result()(*given)
            self.state.update(zip(written, new))
            # Stay one call ahead of the device, and no more: the host prepares the next batch
            # meanwhile, and a signal never waits behind a queue of steps. A small call, such as an
            # agent's choice of action, rides along, so that the update after it is queued in time.
            # Dropping a call's arguments blocks until it ends, so they are kept until then.
            if is_small and len(self._in_use) < 2:
                self._in_use.append(given)
            else:
                self.wait()
                self._in_use = [given]
            self._running = done
            return outputs

        return run

    def _finish_compiling(
        self, lowered: Any, options: dict[str, Any], large: int
    ) -> Callable[..., Any]:
        """The executable. One with `large` bytes of scratch gives them back after each call."""
        executable = lowered.compile(options)
        scratch = getattr(executable.memory_analysis(), "temp_size_in_bytes", 0)
        if self.device != "cpu" or scratch < min(_NOTABLE_SCRATCH, large):
            return executable
        if scratch >= large:
            map_large_blocks(large)

        def alone_in_memory(*arguments: Any) -> Any:
            # A call frees its scratch block just after it has reported its end, when one that was
            # queued behind it has already asked for its own. Both would stay in the heap.
            self.wait()
            if scratch >= large:
                release_freed_memory()  # the blocks of the run's smaller steps
            return executable(*arguments)

        return alone_in_memory

    def gather(self, numbers: Numbers) -> Callable[[], np.ndarray]:
        """Send these numbers. The result waits for a row from each device of the run."""
        with self._explained():
            return partial(self._fetch, self._devices.gather(numbers))

    def wait(self) -> None:
        """Return once the last call has finished."""
        if self._running is not None:
            with self._explained():
                self._running.block_until_ready()

    def _fetch(self, array: jax.Array) -> np.ndarray:
        with self._explained():
            return np.asarray(array)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Explain running out of memory, and losing another process."""
        try:
            yield
        except (RuntimeError, ValueError) as error:
            first_line = str(error).partition("\n")[0]
            if "RESOURCE_EXHAUSTED" in first_line or "Out of memory" in first_line:
                raise RunError(
                    f"A step does not fit in memory ({first_line}). Lower train.batch_size or, "
                    "where there are such keys, raise train.accumulate or set train.recompute=true."
                ) from error
            if self._devices.cluster.processes > 1:
                raise RunError(
                    f"Lost another process of this run ({first_line:.200}). The same command "
                    "resumes from the last checkpoint."
                ) from error
            raise
