"""Check saved programs on a GPU against their CPU results, and time them beside PyTorch.

What --out lacks is recorded first, on the CPU, which needs nnabla. With --out copied to another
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
from pathlib import Path
from typing import Any, Callable

import numpy as np

from benchmarks.compare import ROOT, Worker, WorkerFailed
from nnabla_core import SavedProgram, UserError

WORKLOADS = {
    "stylegan2": "nnabla_gan train stylegan2/bench",
    "unet": "diffusion train diffusion/bench",
    "regularised": "nnabla_gan train stylegan2/fashion regularisers.path_length.weight=2 "
    "augment.mode=fixed augment.p=0.5",
    "stylegan": "nnabla_gan train stylegan/fashion",
    "latent": "diffusion train diffusion/latent model.width=128 latent.widths=[64,32,16]",
    "sac": "rl_agents train sac/bench train.random_steps=300",
    "search": "enas search enas/fashion-micro",
    "retrain": "enas retrain enas/fashion-micro architecture=examples/darts_v2.yaml",
}
"""The command whose first iteration is saved."""
_WARM_UPS = {"sac": 300}  # iterations before the first update
PEERS = {
    "stylegan2": ("eager", "compiled", "cuda-graphs"),
    "unet": ("eager", "compiled", "cuda-graphs"),
}
TOLERANCES = {"float32": 0.01, "tf32": 0.1, "bfloat16": 0.3}
"""Of the relative error. A wrong kernel gives about 1."""
_CHECKED_ITERATIONS = 3  # the first alone reaches few weights, where a last layer starts at zero
_CHECKED_GRADIENTS = 100_000
_MEAN_GRADIENTS = ("solver/mean/", "solver/m/")  # Adam's or Muon's, and momentum's


def results(program: SavedProgram) -> dict[str, np.ndarray]:
    """The outputs of the first iterations, and an even sample of the mean gradients after them."""
    outputs = [program.advance() for _ in range(_CHECKED_ITERATIONS)]
    state = program.read()
    names = [name for name in sorted(state) if name.startswith(_MEAN_GRADIENTS)]
    means = np.concatenate([state[name].ravel() for name in names])
    return {
        "outputs": np.array([np.mean(each[name]) for each in outputs for name in sorted(each)]),
        "gradients": means[:: 1 + len(means) // _CHECKED_GRADIENTS],
    }


def record(name: str, path: Path) -> dict[str, np.ndarray]:
    """A workload's results on the CPU. They and its program are made only if they are missing."""
    if not path.exists():
        command = [sys.executable, "-m", *WORKLOADS[name].split()]
        command += ["run.device=cpu", f"run.dir={path.with_suffix('')}"]
        if name in _WARM_UPS:
            subprocess.run([*command, f"run.steps={_WARM_UPS[name]}"], check=True, cwd=ROOT)
        subprocess.run([*command, f"run.save_program={path}"], check=True, cwd=ROOT)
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
    program = SavedProgram(path, options.device, precision, options.deterministic)
    found = results(program)
    errors = {
        key: np.linalg.norm(value - expected[key]) / np.linalg.norm(expected[key])
        for key, value in found.items()
    }
    agrees = all(error <= TOLERANCES[precision] for error in errors.values())
    verdict = "agrees" if agrees else "DIFFERS"
    if options.deterministic:
        again = results(SavedProgram(path, options.device, precision, deterministic=True))
        repeats = all(np.array_equal(found[key], again[key]) for key in found)
        verdict += ", repeats" if repeats else ", DOES NOT REPEAT"
        agrees = agrees and repeats

    def run(iterations: int) -> None:
        for _ in range(iterations):
            program.advance()
        program.wait()

    listed = ", ".join(f"{key} {error:.1e}" for key, error in errors.items())
    print(
        f"{name} in {precision} on {program.device}: {milliseconds(run, options.steps):.2f} ms, "
        f"{verdict} (relative errors: {listed})",
        flush=True,
    )
    return agrees


def time_peers(options: argparse.Namespace) -> None:
    """Print the times of PyTorch, with its default precision: TF32 in convolutions."""
    names = [name for name in options.workloads if options.checkout or name != "stylegan2"]
    contenders = [(name, variant) for name in names for variant in PEERS.get(name, ())]

    def start(name: str, variant: str) -> Worker:
        command = [options.peers, "-m", "benchmarks.peers", name, variant, options.checkout or ""]
        worker = Worker([*command, options.device], str(options.out), stack)
        worker.run(5)  # CUDA graphs are recorded in the second and third
        return worker

    with ExitStack() as stack:
        with ThreadPoolExecutor() as pool:  # all compile at once, and then each is timed alone
            started = [pool.submit(start, *contender) for contender in contenders]
        for (name, variant), worker in zip(contenders, started):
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
            record(name, options.out / f"{name}.npz")
        for name in options.workloads:
            agreements += [check(name, precision, options) for precision in options.precisions]
    except (UserError, subprocess.CalledProcessError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    if options.peers:
        time_peers(options)
    return 0 if all(agreements) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
