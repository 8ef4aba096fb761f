"""The engine: it compiles steps into callables and owns all their state. Also `compile_graph`."""

from __future__ import annotations

import itertools
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Callable
from weakref import WeakSet

import nnabla as nn
import numpy as np

from nnabla_core.engine.backend import Numbers
from nnabla_core.engine.cluster import ALONE, Cluster
from nnabla_core.engine.compiled import Compiled
from nnabla_core.engine.compiler import Compiler, Health, Recompiling
from nnabla_core.engine.program import Shape
from nnabla_core.engine.saved import SavedCall, save_program
from nnabla_core.engine.selection import select_backend
from nnabla_core.engine.state import State
from nnabla_core.engine.variables import read_array
from nnabla_core.errors import GraphError, UserError
from nnabla_core.graph.randomness import InitializerStream
from nnabla_core.graph.scope import BUILDING, Scope, set_owner
from nnabla_core.graph.seeds import derived_seed
from nnabla_core.graph.step import Step


class Engine:
    """Compiles steps, runs them on nnabla itself or on XLA, and holds their state.

    Networks that are built inside its scopes get their initial weights from its seed. nnabla's
    own seed and default context are left as they were.
    """

    def __init__(
        self,
        engine: str = "auto",
        device: str = "auto",
        seed: int = 0,
        precision: str = "float32",
        cluster: Cluster = ALONE,
        deterministic: bool = False,
        sampling_precision: str = "float32",
    ) -> None:
        """`precision` is for the convolutions in steps with a loss. State is always float32.

        `sampling_precision`, float32 or mixed, is for the steps without a loss.
        `deterministic` keeps a GPU to operations that repeat bit for bit. A CPU always repeats.
        """
        if sampling_precision not in ("float32", "mixed"):
            raise UserError(f"precision is '{sampling_precision}'. Choose float32 or mixed.")
        self.precision = precision
        self.sampling_precision = sampling_precision
        self.cluster = cluster
        self._seed = seed
        self._deterministic = deterministic
        self._backend = select_backend(engine, device, seed, precision, cluster, deterministic)
        self._state = State(self._backend)
        self._compiler = Compiler(self._state, precision, sampling_precision)
        self._owner = _ScopeOwner(self._state, derived_seed(seed, "initializers"))
        self._compiled: WeakSet[Compiled] = WeakSet()
        self._scopes: list[Scope] = []
        self._frozen: list[Scope] = []

    @property
    def name(self) -> str:
        """The backend that runs the steps: xla or nnabla."""
        return self._backend.name

    @property
    def device(self) -> str:
        """Where the steps run: cpu or cuda."""
        return self._backend.device

    @property
    def description(self) -> str:
        """The engine, its devices and its precision, for people to read."""
        notes = [f"{self.name} on {self.device}"]
        if self.cluster.processes > 1:
            notes.append(f"{self.cluster.processes} processes")
        if self.cluster.devices > 1:
            notes.append(f"{self.cluster.devices} devices for each process")
        if self.precision != "float32":
            notes.append(self.precision)
        if self.sampling_precision != "float32":
            notes.append(f"sampling in {self.sampling_precision} precision")
        return ", ".join(notes)

    @property
    def lock(self) -> AbstractContextManager[Any]:
        """Keeps other threads out. Each call takes it; hold it across calls that share state."""
        return self._state.lock

    def sibling(self) -> Engine:
        """An empty engine of this kind on one device, for state that belongs in no checkpoint."""
        engine = Engine(self.name, self.device, deterministic=self._deterministic)
        if not self._state.follows_variables:
            engine.detach_variables()
        return engine

    def building(self) -> AbstractContextManager[None]:
        """Inside, initializers draw from this engine's seed, and functions are for its device.

        Entering one of the engine's scopes does this too.
        """
        return self._owner.building()

    def add(self, scope: Scope) -> Scope:
        """Make a scope's variables, present and future, part of this engine's state."""
        for taken in ("solver", "health", *(known.name for known in self._scopes)):
            if scope.name.split("/")[0] == taken.split("/")[0]:
                raise GraphError(f"The scope name '{scope.name}' is taken in this engine.")
        set_owner(scope, self._owner)
        self._scopes.append(scope)
        return scope

    def scope(self, name: str) -> Scope:
        """A new, empty scope in this engine."""
        return self.add(Scope(name))

    def frozen_scope(self) -> Scope:
        """A new scope for a pretrained model: on the device, never trained and in no checkpoint.

        Its variables keep the values that they have when the next step is compiled.
        """
        scope = Scope(f"frozen:{len(self._frozen)}")
        set_owner(scope, _FrozenOwner(self._state, self._seed))
        self._frozen.append(scope)
        return scope

    def frozen_checksum(self) -> str | None:
        """Changes with the weights in the frozen scopes, for a task's facts. None without any."""
        variables = [v for scope in self._frozen for _, v in sorted(scope.variables().items())]
        checksums = [zlib.crc32(read_array(variable.data).tobytes()) for variable in variables]
        return f"checksum {zlib.crc32(repr(checksums).encode()):08x}" if variables else None

    def scopes(self) -> list[Scope]:
        """The scopes that were added, in order."""
        return list(self._scopes)

    def detach_variables(self) -> None:
        """Stop keeping the variables' `.d` current, for speed. Use `read` and `write` from now on.

        By default, each call on XLA compares the variables that it reads with the engine's copy,
        waits for its own end, and copies what it changed back into the variables.
        """
        self._state.stop_following_variables()

    def compile(self, *steps: Step, repeat: int | None = None) -> Compiled:
        """One callable that runs the steps in order.

        With `repeat`, a call runs that many iterations, and each input has one more axis.
        """
        with self.lock:
            self._adopt_variables()
            runner = Recompiling(self._compiler, steps, repeat or 1)
            schedules = [step.solver.rate_at if step.solver else None for step in steps]
            compiled = Compiled(runner.programs, schedules, repeat, runner)
            self._compiled.add(compiled)
        return compiled

    @contextmanager
    def saving_program(self, path: str | os.PathLike[str]) -> Iterator[None]:
        """Save the present state and the calls made inside, for a `SavedProgram` to repeat."""
        state = {**self.read(), **self._read_unscoped()}
        calls = []

        def note(compiled: Compiled, iteration: int, inputs: Mapping[str, Any]) -> None:
            arrays = {name: np.array(value, np.float32) for name, value in inputs.items()}
            calls.append(SavedCall(compiled, iteration, arrays))

        for compiled in self._compiled:
            compiled.listener = note
        try:
            yield
        finally:
            for compiled in self._compiled:
                compiled.listener = None
        save_program(Path(path), calls, {**self._read_unscoped(), **state}, self._seed)

    def shapes(self, scope: Scope | None = None) -> dict[str, Shape]:
        """The shapes of one scope's state by local name, or of all state by full name."""
        prefix = _prefix(scope)
        with self.lock:
            self._adopt_variables()
            shapes = self._state.shapes.items()
            return {name.removeprefix(prefix): s for name, s in shapes if name.startswith(prefix)}

    def read(self, scope: Scope | None = None) -> dict[str, np.ndarray]:
        """A copy of the state that `shapes` lists."""
        with self.lock:
            return {name: self._state.read(_prefix(scope) + name) for name in self.shapes(scope)}

    def write(self, values: Mapping[str, Any], scope: Scope | None = None) -> None:
        """Replace all the state that `shapes` lists. After an error, nothing has changed."""
        shapes = self.shapes(scope)
        for name in sorted(shapes.keys() | values.keys()):
            given = np.shape(values[name]) if name in values else "missing"
            if given != shapes.get(name):
                raise UserError(
                    f"The weights do not fit the model: '{_prefix(scope)}{name}' is {given} "
                    f"in the weights and {shapes.get(name, 'missing')} in the model."
                )
        with self.lock:
            for name, value in values.items():
                full = _prefix(scope) + name
                is_count = full.startswith(("health/", "solver/counts/"))
                self._state.write(full, np.asarray(value, np.int32 if is_count else np.float32))

    def reset_solvers(self) -> None:
        """Put each optimiser's state and update counts back to their initial values."""
        with self.lock:
            self._compiler.reset_solvers()

    def mark(self) -> None:
        """Make the present state the one that `roll_back` returns to. It costs almost nothing."""
        with self.lock:
            # Repeating a step would need all the other processes to repeat it too.
            self._state.mark(may_repeat_steps=self.cluster.processes == 1)

    def roll_back(self) -> bool:
        """Return to the state of the last `mark`, bit for bit, and say whether that was possible.

        It is impossible without a mark, or if several processes have run a step since.
        """
        with self.lock:
            return self._state.roll_back()

    def health(self) -> dict[str, Health]:
        """The counts of runs and skips of each step with a loss, by name."""
        training = self._compiler.training
        return {name: Health(*self._state.read(p.health).tolist()) for name, p in training.items()}

    def loss_scales(self) -> dict[str, float]:
        """In float16, the loss scale of each step with a loss, by name."""
        names = {name: p.loss_scale for name, p in self._compiler.training.items() if p.loss_scale}
        return {name: float(self._state.read(state)[0]) for name, state in names.items()}

    def gather(self, numbers: Numbers) -> Callable[[], np.ndarray]:
        """Send 32-bit numbers to all processes. The function returned gives each device's row."""
        return self._backend.gather(numbers)

    def wait(self) -> None:
        """Wait for the steps that were started. Calls may return before their work is done."""
        self._backend.wait()

    def _adopt_variables(self) -> None:
        for scope in self._scopes:
            for local, variable in scope.variables().items():
                name = f"{scope.name}/{local}"
                if name not in self._state.shapes:
                    self._state.adopt(name, variable)
        for scope in self._frozen:
            for local, variable in scope.variables().items():
                self._state.adopt_frozen(f"{scope.name}/{local}", variable)

    def _read_unscoped(self) -> dict[str, np.ndarray]:
        return {name: self._state.read(name) for name in self._state.unscoped}


def compile_graph(
    inputs: Mapping[str, nn.Variable],
    outputs: Mapping[str, nn.Variable],
    engine: str = "auto",
    device: str = "auto",
    seed: int = 0,
) -> Callable[..., dict[str, np.ndarray]]:
    """Any nnabla graph as a function from named arrays to named arrays. It needs no scopes.

    The graph's variables stay yours: a call sees weights that you have loaded or trained since,
    and leaves batch-norm statistics and assigns as `forward` would. Each call draws new noise.
    """
    owner = Engine(engine, device, seed)
    owner._compiler.expects_scopes = False
    compiled = owner.compile(Step("graph", inputs, outputs))
    calls = itertools.count()

    def run(**arrays: Any) -> dict[str, np.ndarray]:
        return {name: np.array(value) for name, value in compiled(next(calls), **arrays).items()}

    return run


class _ScopeOwner:
    """The engine as its scopes see it. It holds no scope, so that an engine is freed promptly."""

    def __init__(self, state: State, seed: int) -> None:
        self._state = state
        self._initializers = InitializerStream(seed)

    @contextmanager
    def building(self) -> Iterator[None]:
        """See `Engine.building`."""
        state = self._state
        with state.lock, BUILDING, self._initializers.active(), state.backend.building():
            yield

    def refresh(self, variables: Iterable[nn.Variable]) -> None:
        """Make sure that these variables hold the engine's present numbers."""
        self._state.refresh(variables)


class _FrozenOwner(_ScopeOwner):
    """The owner of a frozen scope, whose parameters need no gradient in any graph."""

    @contextmanager
    def building(self) -> Iterator[None]:
        """See `Engine.building`."""
        with super().building(), nn.no_grad():
            yield


def _prefix(scope: Scope | None) -> str:
    return "" if scope is None else f"{scope.name}/"
