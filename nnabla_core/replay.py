"""Run and time a saved program. It needs JAX, NumPy and flatbuffers, but not nnabla."""

from __future__ import annotations

import argparse
import sys
import time

import numpy as np

from nnabla_core.engine.saved import SavedProgram
from nnabla_core.errors import UserError
from nnabla_core.io.memory import keep_freed_memory


def replay(path: str, steps: int, device: str) -> None:
    """Print the first iteration's outputs, and the time that `steps` more take."""
    began = time.perf_counter()
    program = SavedProgram(path, device)
    outputs = program.advance()
    program.wait()
    print(f"On {program.device}, compiled and ran once in {time.perf_counter() - began:.1f} s:")
    for name, value in outputs.items():
        print(f"  {name} {np.mean(value):.6g}")
    began = time.perf_counter()
    for _ in range(steps):
        program.advance()
    program.wait()
    if steps > 0:
        print(f"{1000 * (time.perf_counter() - began) / steps:.2f} ms per iteration, over {steps}.")


def main() -> int:
    """The command line. Returns its exit status."""
    parser = argparse.ArgumentParser("python -m nnabla_core.replay", description=__doc__)
    parser.add_argument("file", help="what run.save_program wrote")
    parser.add_argument("--steps", type=int, default=16, help="iterations to time")
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda"])
    options = parser.parse_args()
    keep_freed_memory()
    try:
        replay(options.file, options.steps, options.device)
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
