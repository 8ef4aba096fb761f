"""Check saved programs on a GPU against their CPU results, and time them beside PyTorch.

What --out lacks is recorded first, which needs nnabla. With --out copied to another
machine, this needs only JAX, flatbuffers and matplotlib there.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Callable, NamedTuple

import numpy as np

from benchmarks.compare import ROOT, Worker, WorkerFailed
from nnabla_core import SavedProgram, UserError


class Workload(NamedTuple):
    """A command of which one iteration is saved."""

    command: str
    warm_up: int = 16
    """Iterations before the saved one, in which every lazy term is due. A new network is no fair
    test: its last layers may be zero, and Adam's first moves magnify any rounding."""
    is_checked: bool = True
    """If not, it is only timed, since a CPU would take too long over it."""


WORKLOADS = {
    "stylegan2": Workload("nnabla_gan train stylegan2/bench"),
    "unet": Workload("diffusion train diffusion/bench"),
    "regularised": Workload(
        "nnabla_gan train stylegan2/fashion regularisers.path_length.weight=2 "
        "augment.mode=fixed augment.p=0.5"
    ),
    "stylegan": Workload("nnabla_gan train stylegan/fashion"),
    "latent": Workload("diffusion train diffusion/latent model.width=128 latent.widths=[64,32,16]"),
    "sac": Workload("rl_agents train sac/bench train.random_steps=300", warm_up=320),
    "search": Workload("enas search enas/fashion-micro controller.every=16"),
    "retrain": Workload("enas retrain enas/fashion-micro architecture=examples/darts_v2.yaml"),
    "stylegan2-256": Workload(
        "nnabla_gan train stylegan2/bench data.size=256 model.latent_size=512 "
        "model.channel_base=16384 model.channel_max=512",
        is_checked=False,
    ),
    "unet-cifar10": Workload(
        "diffusion train diffusion/cifar10 data.synthetic=256", is_checked=False
    ),
}
_PYTORCH = ("eager", "compiled", "cuda-graphs", "bfloat16-compiled", "bfloat16-cuda-graphs")
PEERS = {
    "stylegan2": (*_PYTORCH, "float16"),
    "stylegan2-256": (*_PYTORCH, "float16"),
    "unet": (*_PYTORCH, "bfloat16"),
    "unet-cifar10": (*_PYTORCH, "bfloat16"),
}
TOLERANCES = {"float32": 0.01, "tf32": 0.1, "bfloat16": 0.3}
"""Of the relative error. A wrong kernel gives about 1."""
_CHECKED_GRADIENTS = 100_000
_MEAN_GRADIENTS = ("solver/mean/", "solver/m/")  # Adam's or Muon's, and momentum's


def results(program: SavedProgram) -> dict[str, np.ndarray]:
    """One iteration's outputs, and an even sample of how it moves the mean gradients."""
    before = _mean_gradients(program)
    outputs = program.advance()
    moves = _mean_gradients(program) - before
    return {
        "outputs": np.array([np.mean(outputs[name]) for name in sorted(outputs)]),
        "gradients": moves[:: 1 + len(moves) // _CHECKED_GRADIENTS],
    }


def _mean_gradients(program: SavedProgram) -> np.ndarray:
    state = program.read()
    names = [name for name in sorted(state) if name.startswith(_MEAN_GRADIENTS)]
    return np.concatenate([state[name].ravel() for name in names])


def record(name: str, options: argparse.Namespace) -> None:
    """Save a workload's program, and its results on the CPU, unless they are there."""
    path = options.out / f"{name}.npz"
    workload = WORKLOADS[name]
    if not path.exists():
        command = [sys.executable, "-m", *workload.command.split()]
        command.append(f"run.dir={path.with_suffix('')}")
        if workload.is_checked:
            command.append("run.device=cpu")
            subprocess.run([*command, f"run.steps={workload.warm_up}"], check=True, cwd=ROOT)
        else:
            command += ["run.precision=bfloat16", f"run.deterministic={options.deterministic}"]
        subprocess.run([*command, f"run.save_program={path}"], check=True, cwd=ROOT)
    if workload.is_checked and not _cpu_results(path).exists():
        on_cpu: dict[str, Any] = results(SavedProgram(path, "cpu", "float32"))
        np.savez(_cpu_results(path), **on_cpu)


def _cpu_results(path: Path) -> Path:
    return path.with_name(f"{path.stem}-on-cpu.npz")


def milliseconds(run: Callable[[int], Any], iterations: int) -> float:
    """The median time of an iteration, over five turns."""
    times = []
    for _ in range(5):
        began = time.perf_counter()
        run(iterations)
        times.append((time.perf_counter() - began) / iterations)
    return 1000 * float(np.median(times))


def check(name: str, precision: str, options: argparse.Namespace) -> bool:
    """Print one workload's time and errors in one precision, and say whether it is right."""
    path = options.out / f"{name}.npz"
    load = partial(SavedProgram, path, options.device, precision, options.deterministic)
    program = load()
    found = results(program)
    is_right = all(np.isfinite(value).all() for value in found.values())
    verdicts = [] if is_right else ["IS NOT FINITE"]
    if WORKLOADS[name].is_checked:
        expected = np.load(_cpu_results(path))
        errors = {
            key: np.linalg.norm(value - expected[key]) / np.linalg.norm(expected[key])
            for key, value in found.items()
        }
        is_right = all(error <= TOLERANCES[precision] for error in errors.values())
        listed = ", ".join(f"{key} {error:.1e}" for key, error in errors.items())
        verdicts.append(f"{'agrees' if is_right else 'DIFFERS'} (relative errors: {listed})")
    if options.deterministic:
        again = results(load())
        repeats = all(np.array_equal(found[key], again[key]) for key in found)
        verdicts.append("repeats" if repeats else "DOES NOT REPEAT")
        is_right = is_right and repeats

    def run(iterations: int) -> None:
        for _ in range(iterations):
            program.advance()
        program.wait()

    timing = f"{name} in {precision} on {program.device}: {milliseconds(run, options.steps):.2f} ms"
    print(", ".join([timing, *verdicts]), flush=True)
    return is_right


def time_peers(name: str, options: argparse.Namespace) -> None:
    """Print one workload's times in PyTorch, whose default precision has TF32 in convolutions."""

    def start(variant: str) -> Worker:
        command = [options.peers, "-m", "benchmarks.peers", name, variant, options.checkout or ""]
        worker = Worker([*command, options.device], str(options.out), stack)
        worker.run(5)  # CUDA graphs are recorded in the second and third
        return worker

    with ExitStack() as stack:
        with ThreadPoolExecutor() as pool:  # all compile at once, and then each is timed alone
            started = {variant: pool.submit(start, variant) for variant in PEERS[name]}
        for variant, worker in started.items():
            try:
                outcome = f"{milliseconds(worker.result().run, options.steps):.2f} ms"
            except WorkerFailed as error:
                outcome = f"it does not run:\n{error}"
            print(f"{name} in PyTorch, {variant}: {outcome}", flush=True)


def main(arguments: list[str]) -> int:
    """Check and time each workload. The exit status is 1 if one differs from the CPU."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=os.path.abspath, help="the Python that has the peers")
    parser.add_argument("--checkout", type=os.path.abspath, help="NVlabs/stylegan2-ada-pytorch")
    parser.add_argument("--out", type=lambda text: Path(text).resolve(), default="runs/gpu")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--workloads", nargs="+", default=WORKLOADS, choices=WORKLOADS)
    parser.add_argument("--precisions", nargs="*", default=TOLERANCES, choices=TOLERANCES)
    parser.add_argument("--steps", type=int, default=48, help="iterations in each timed turn")
    parser.add_argument("--deterministic", action="store_true", help="as run.deterministic")
    options = parser.parse_args(arguments)
    options.out.mkdir(parents=True, exist_ok=True)
    agreements = []
    try:
        for name in options.workloads:
            record(name, options)
        for name in options.workloads:
            agreements += [check(name, precision, options) for precision in options.precisions]
    except (UserError, subprocess.CalledProcessError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    for name in options.workloads:
        if options.peers and name in PEERS and (options.checkout or "stylegan2" not in name):
            time_peers(name, options)
    return 0 if all(agreements) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
