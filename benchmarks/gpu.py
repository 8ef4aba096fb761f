"""Check saved programs on a GPU against their CPU results, and time them beside torch.compile.

What --out lacks is recorded first, on the CPU, which needs nnabla. With --out copied to another
machine, this needs only JAX, flatbuffers and matplotlib there.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Callable

import numpy as np

from benchmarks.compare import Worker, WorkerFailed
from nnabla_core import SavedProgram, UserError

WORKLOADS = {
    "stylegan2": ("nnabla_gan", "stylegan2/bench"),
    "unet": ("diffusion", "diffusion/bench"),
}
TOLERANCES = {"float32": 0.01, "tf32": 0.1, "bfloat16": 0.3}
"""Of the relative error. A wrong kernel gives about 1."""
_CHECKED_ITERATIONS = 3  # the first alone reaches few weights, where a last layer starts at zero


def results(program: SavedProgram) -> dict[str, np.ndarray]:
    """The outputs of the first iterations, and then Adam's mean gradients."""
    outputs = [program.advance() for _ in range(_CHECKED_ITERATIONS)]
    state = program.read()
    means = [state[name].ravel() for name in sorted(state) if name.startswith("solver/mean/")]
    return {
        "outputs": np.array([[np.mean(each[name]) for name in sorted(each)] for each in outputs]),
        "gradients": np.concatenate(means),
    }


def record(name: str, path: Path) -> dict[str, np.ndarray]:
    """A workload's results on the CPU. They and its program are made only if they are missing."""
    if not path.exists():
        package, preset = WORKLOADS[name]
        keys = ["run.device=cpu", f"run.dir={path.with_suffix('')}", f"run.save_program={path}"]
        subprocess.run([sys.executable, "-m", package, "train", preset, *keys], check=True)
    recorded = path.with_name(f"{name}-on-cpu.npz")
    if not recorded.exists():
        on_cpu: dict[str, Any] = results(SavedProgram(path, "cpu"))
        np.savez(recorded, **on_cpu)
    return dict(np.load(recorded))


def milliseconds(run: Callable[[int], Any], iterations: int) -> float:
    """The median time of an iteration, over five turns."""
    times = []
    for _ in range(5):
        began = time.perf_counter()
        run(iterations)
        times.append((time.perf_counter() - began) / iterations)
    return 1000 * float(np.median(times))


def check(name: str, precision: str, options: argparse.Namespace) -> bool:
    """Print one workload's error and time in one precision, and say whether it agrees."""
    path = options.out / f"{name}.npz"
    expected = record(name, path)
    program = SavedProgram(path, options.device, precision)
    errors = {
        key: np.linalg.norm(value - expected[key]) / np.linalg.norm(expected[key])
        for key, value in results(program).items()
    }
    agrees = all(error <= TOLERANCES[precision] for error in errors.values())

    def run(iterations: int) -> None:
        for _ in range(iterations):
            program.advance()
        program.wait()

    listed = ", ".join(f"{key} {error:.1e}" for key, error in errors.items())
    print(
        f"{name} in {precision} on {program.device}: {milliseconds(run, options.steps):.2f} ms, "
        f"{'agrees' if agrees else 'DIFFERS'} (relative errors: {listed})",
        flush=True,
    )
    return agrees


def time_peer(name: str, options: argparse.Namespace) -> None:
    """Print the time of PyTorch, compiled, with its default precision: TF32 in convolutions."""
    command = [options.peers, "-m", "benchmarks.peers", name, "compiled", options.checkout or ""]
    with ExitStack() as stack:
        worker = Worker([*command, options.device], str(options.out), stack)
        worker.run(2)
        print(f"{name} in torch.compile: {milliseconds(worker.run, options.steps):.2f} ms")


def main(arguments: list[str]) -> int:
    """Check and time each workload. The exit status is 1 if one differs from the CPU."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=os.path.abspath, help="the Python that has the peers")
    parser.add_argument("--checkout", type=os.path.abspath, help="NVlabs/stylegan2-ada-pytorch")
    parser.add_argument("--out", type=lambda text: Path(text).resolve(), default="runs/gpu")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--workloads", nargs="+", default=WORKLOADS, choices=WORKLOADS)
    parser.add_argument("--precisions", nargs="*", default=TOLERANCES, choices=TOLERANCES)
    parser.add_argument("--steps", type=int, default=50, help="iterations in each timed turn")
    options = parser.parse_args(arguments)
    options.out.mkdir(parents=True, exist_ok=True)
    agreements = []
    try:
        for name in options.workloads:
            record(name, options.out / f"{name}.npz")
        for name in options.workloads:
            agreements += [check(name, precision, options) for precision in options.precisions]
            if options.peers and (options.checkout or name != "stylegan2"):
                time_peer(name, options)
    except (UserError, WorkerFailed, subprocess.CalledProcessError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0 if all(agreements) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
