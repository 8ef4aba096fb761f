"""One iteration and its state in a file, which runs wherever JAX does. It needs no nnabla."""

from __future__ import annotations

import json
import os
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nnabla_core.engine.compiled import Compiled, RateSchedule
from nnabla_core.engine.program import from_plain, to_plain
from nnabla_core.errors import UserError
from nnabla_core.io.files import save_arrays
from nnabla_core.migrate.programs import migrate_program

FORMAT_VERSION = 2
# float16 needs a loss scale in the saved state.
PRECISIONS = ("float32", "mixed", "tf32", "bfloat16")


class SavedCall(NamedTuple):
    """One call of compiled steps, with what it was given."""

    compiled: Compiled
    iteration: int
    inputs: Mapping[str, np.ndarray]


def save_program(
    path: Path, calls: Sequence[SavedCall], state: Mapping[str, np.ndarray], seed: int
) -> None:
    """Write the calls, and the state before the first of them, to an .npz file."""
    arrays = {f"state/{name}": value for name, value in state.items()}
    described_calls = []
    for number, (compiled, iteration, inputs) in enumerate(calls):
        arrays.update({f"input/{number}/{name}": value for name, value in inputs.items()})
        descriptions = []
        for index, program in enumerate(compiled.programs):
            description, constants = to_plain(program, f"constant/{number}/{index}/")
            descriptions.append(description)
            arrays.update(constants)
        described_calls.append(
            {
                "iteration": iteration,
                "repeat": compiled.repeat,
                "rates": compiled.rates(iteration),
                "programs": descriptions,
            }
        )
    header = {"format_version": FORMAT_VERSION, "seed": seed, "calls": described_calls}
    save_arrays({"header": np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays}, path)


class SavedProgram:
    """A saved training iteration, which runs on XLA without nnabla.

    Each `advance` repeats the saved calls, an iteration later, at the saved learning rates.
    `precision` takes the place of the saved one. It is float32, mixed, tf32 or bfloat16.
    `deterministic` asks a GPU for operations that repeat bit for bit.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        device: str = "auto",
        precision: str | None = None,
        deterministic: bool = False,
    ) -> None:
        from nnabla_core.engine.xla.backend import XlaBackend  # saving must not load JAX

        if precision not in (None, *PRECISIONS):
            raise UserError(f"A saved program runs in {', '.join(PRECISIONS)}, not {precision}.")
        self._precision = precision
        try:
            header, arrays = _read(Path(path).expanduser())
            self._backend = XlaBackend(device, header["seed"], deterministic=deterministic)
            self._names = [key.removeprefix("state/") for key in arrays if key.startswith("state/")]
            for name in self._names:
                self._backend.write(name, arrays[f"state/{name}"])
            self._calls = [self._call(n, call, arrays) for n, call in enumerate(header["calls"])]
        except UserError:
            raise
        except (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
            raise UserError(f"{path} is damaged or is no saved program ({error!r}).") from error
        self.device = self._backend.device
        self._done = 0

    def advance(self, **inputs: Any) -> dict[str, Any]:
        """Run one iteration and give its outputs. Inputs that are not given are the saved ones."""
        known = {name for call in self._calls for name in call.inputs}
        unknown = inputs.keys() - known
        if unknown:
            raise UserError(f"There is no input '{min(unknown)}'. Choose from {sorted(known)}.")
        outputs = {}
        for compiled, iteration, saved in self._calls:
            given = {name: inputs.get(name, value) for name, value in saved.items()}
            outputs.update(compiled(iteration + self._done * (compiled.repeat or 1), **given))
        self._done += 1
        return outputs

    def read(self) -> dict[str, np.ndarray]:
        """A copy of all the state, under the names that a checkpoint uses."""
        return {name: self._backend.read(name) for name in self._names}

    def wait(self) -> None:
        """Return once the iterations that were started have finished."""
        self._backend.wait()

    def _call(self, number: int, call: Any, arrays: Mapping[str, np.ndarray]) -> SavedCall:
        programs = [
            from_plain(description, arrays, f"constant/{number}/{index}/")
            for index, description in enumerate(call["programs"])
        ]
        if self._precision is not None:
            programs = [replace(p, precision=self._precision) if p.update else p for p in programs]
        runner = self._backend.compile((), programs, call["repeat"] or 1)
        compiled = Compiled(programs, list(map(_constant, call["rates"])), call["repeat"], runner)
        inputs = {name: arrays[f"input/{number}/{name}"] for name in compiled.shapes}
        return SavedCall(compiled, call["iteration"], inputs)


def _constant(rate: float) -> RateSchedule:
    return lambda _: rate


def _read(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    with np.load(path, allow_pickle=False) as file:
        arrays = dict(file)
    header = json.loads(arrays["header"].tobytes())
    version = header["format_version"]
    if version > FORMAT_VERSION:
        raise UserError(f"{path} has format version {version}. Upgrade nnabla-lab.")
    migrate_program(header, arrays)
    return header, arrays
