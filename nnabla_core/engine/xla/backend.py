"""The XLA backend: state on the device, and one executable for each sequence of steps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nnabla_core.cache import cache_folder
from nnabla_core.engine.backend import Runner
from nnabla_core.engine.program import Program
from nnabla_core.engine.xla.lowering import Arrays, check_supported, run_program
from nnabla_core.engine.xla.target import compiler_options
from nnabla_core.engine.xla.value import state_order
from nnabla_core.errors import UserError

_COMPILERS = ThreadPoolExecutor(2)  # XLA compiles one sequence while Python traces the next


class XlaBackend:
    name = "xla"

    def __init__(self, device: str, seed: int) -> None:
        self._device = _find_device(device)
        self.device = "cpu" if self._device.platform == "cpu" else "cuda"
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
        stored = np.asarray(self.state[name])
        return stored.transpose(np.argsort(state_order(stored.ndim)).tolist()).copy()

    def write(self, name: str, value: np.ndarray) -> None:
        stored = value.transpose(state_order(value.ndim)).copy()
        self.state[name] = jax.device_put(stored, self._device)

    def compile(self, steps: Any, programs: Sequence[Program], repeat: int) -> Runner:
        for program in programs:
            check_supported(program)
        written = sorted({name for program in programs for name in program.written()})
        fixed = sorted({name for program in programs for name in program.state} - set(written))
        shapes = {name: s for program in programs for name, s in program.input_shapes.items()}

        def arguments(first: int, inputs: Any, rates: np.ndarray) -> tuple[Any, ...]:
            states = ([self.state[name] for name in names] for names in (written, fixed))
            return (*states, inputs, rates, np.array([self.seed, first], np.uint32))

        def function(changing: Any, constant: Any, *rest: Any) -> tuple[Any, ...]:
            states = dict(zip(written, changing)), dict(zip(fixed, constant))
            state, outputs = _run_repeats(programs, *states, *rest)
            return [state[name] for name in written], outputs, jnp.zeros(())

        example = {n: jax.ShapeDtypeStruct((repeat, *s), np.float32) for n, s in shapes.items()}
        rates = np.zeros((repeat, len(programs)), np.float32)
        with jax.default_device(self._device):
            lowered = jax.jit(function, donate_argnums=0).lower(*arguments(0, example, rates))
        executable = _COMPILERS.submit(lowered.compile, compiler_options(self._device.platform))

        def run(first: int, inputs: Mapping[str, np.ndarray], rates: np.ndarray) -> Any:
            given = arguments(first, inputs, rates)
            new, outputs, done = executable.result()(*given)
            self.state.update(zip(written, new))
            # Stay one call ahead of the device, and no more: the host prepares the next batch
            # meanwhile, and a signal never waits behind a queue of steps.
            self.wait()
            # Dropping a call's arguments blocks until it ends, so they are kept until the next.
            self._running, self._in_use = done, given
            return outputs

        return run

    def wait(self) -> None:
        if self._running is not None:
            self._running.block_until_ready()


def _find_device(device: str) -> Any:
    try:
        return jax.local_devices(backend=None if device == "auto" else device)[0]
    except RuntimeError as error:
        raise UserError(
            "The XLA engine found no GPU. It needs an NVIDIA GPU, its driver and JAX's CUDA "
            "build (pip install '.[xla-cuda]'). Or choose the device cpu."
        ) from error


def _run_repeats(
    programs: Sequence[Program],
    changing: Arrays,
    fixed: Arrays,
    inputs: Arrays,
    rates: jax.Array,
    clock: jax.Array,
) -> tuple[Arrays, list[Arrays]]:
    called_only_when_due = len(programs) == len(rates) == 1

    def one_iteration(carry: Any, given: Any) -> tuple[Any, None]:
        (state, outputs), (iteration, inputs, rates) = carry, given
        now = jnp.stack([clock[0], iteration])
        latest = []
        for program, rate, previous in zip(programs, rates, outputs):
            run = partial(run_program, program, {**fixed, **state}, inputs, rate, now)
            if program.every == 1 or called_only_when_due:
                changed, result = run()
            else:
                idle = {name: state[name] for name in program.written()}, previous
                due = iteration % program.every == 0
                changed, result = jax.lax.cond(due, run, partial(tuple, idle))
            state = {**state, **changed}
            latest.append(result)
        return (state, latest), None

    blank = [{n: jnp.zeros(s) for n, s in p.output_shapes.items()} for p in programs]
    timeline = clock[1] + jnp.arange(len(rates), dtype=jnp.uint32), inputs, rates
    if len(rates) == 1:
        return one_iteration((changing, blank), jax.tree.map(lambda x: x[0], timeline))[0]
    return jax.lax.scan(one_iteration, (changing, blank), timeline)[0]
