"""Time each workload beside its peers, in alternating turns. `make bench` runs this.

Each result is kept in --out as soon as it is whole, and the tables cover all that is there.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.tables import OURS, chart, tables

ROOT = Path(__file__).resolve().parents[1]
PYTORCH = ("eager", "channels-last", "compiled", "bfloat16", "bfloat16-compiled")
INFERENCE = (*PYTORCH, "onnxruntime", "OpenVINO", "OpenVINO-bfloat16")


class Workload(NamedTuple):
    """How long a workload is timed, and for whom."""

    iterations: int
    """In each turn."""
    turns: int
    peers: tuple[str, ...] = ()
    ours: tuple[str, ...] = OURS


WORKLOADS = {
    "stylegan2": Workload(1, 9, PYTORCH),
    "stylegan2-lazy": Workload(16, 2, PYTORCH),  # one whole cycle of both regularisers
    "stylegan2-auto": Workload(5, 7, PYTORCH),
    "unet": Workload(1, 9, PYTORCH),
    "unet-64": Workload(1, 7, PYTORCH),
    "sample-1": Workload(5, 9, INFERENCE),
    "sample-16": Workload(2, 4, INFERENCE),
    "resnet20": Workload(3, 9, PYTORCH, ("float32",)),
    "sac": Workload(100, 9, ("SB3", "SBX"), ("float32",)),
    "sac-auto": Workload(300, 9, ("SB3", "SBX"), ("float32",)),
    "transformer": Workload(2, 7),
    "muon": Workload(2, 7, ("bfloat16",)),
    "dinov2": Workload(1, 5, ("eager", "bfloat16")),
    "diffusion-auto": Workload(3, 5),
    "enas": Workload(2, 5),
    "projection": Workload(1, 2, (), ("float32",)),
    "files": Workload(1, 2, (), ("float32",)),
}


class WorkerFailed(Exception):
    """A contender's process ended. The message is the end of its log."""


class Worker:
    """A contender's process, after its first iteration."""

    def __init__(self, command: list[str], cache: str, stack: ExitStack) -> None:
        began = time.perf_counter()
        pipe = subprocess.PIPE
        caches = {"NNABLA_LAB_CACHE": f"{cache}/ours", "TORCHINDUCTOR_CACHE_DIR": f"{cache}/torch"}
        self._log = stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        options: dict[str, Any] = {"cwd": ROOT, "env": {**os.environ, **caches}, "text": True}
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=self._log, **options)
        self._process = stack.enter_context(process)
        self.run(1)
        self.start_seconds = time.perf_counter() - began

    def run(self, iterations: int) -> dict[str, Any]:
        """Have it run iterations, and return its reply."""
        assert self._process.stdin and self._process.stdout
        print(iterations, file=self._process.stdin, flush=True)
        if not (reply := self._process.stdout.readline()):
            self._log.seek(0)
            raise WorkerFailed(self._log.read()[-1500:])
        return dict(json.loads(reply))


def has_bfloat16() -> bool:
    """Whether this CPU multiplies bfloat16. Elsewhere the peers emulate it, many times slower."""
    return "bf16" in Path("/proc/cpuinfo").read_text()


def measure(name: str, options: argparse.Namespace, cache: str) -> dict[str, Any]:
    """Start every contender of one workload, and time them in turns."""
    workload = WORKLOADS[name]
    commands = {c: [sys.executable, "-m", "benchmarks.ours", name, c] for c in workload.ours}
    peers = [peer for peer in workload.peers if "bfloat16" not in peer or has_bfloat16()]
    if options.peers and (options.checkout or not name.startswith("stylegan2")):
        peer = [options.peers, "-m", "benchmarks.peers", name]
        commands.update({p: [*peer, p, options.checkout or ""] for p in peers})
    elif peers:
        print(f"{name}: no peer is timed. See --help for --peers and --checkout.", file=sys.stderr)
    commands = {c: command for c, command in commands.items() if c not in options.without}

    results: dict[str, Any] = {}
    with ExitStack() as stack:
        own_cache = stack.enter_context(tempfile.TemporaryDirectory())
        with ExitStack() as first_start:
            cold = Worker(commands["float32"], own_cache, first_start).start_seconds
        workers = {}
        for contender, command in commands.items():
            try:
                is_ours = contender in OURS
                workers[contender] = Worker(command, own_cache if is_ours else cache, stack)
            except WorkerFailed as error:
                if "compiled" not in contender:
                    raise
                print(f"{name}: torch.compile does not run:\n{error}", file=sys.stderr)
        for contender, worker in workers.items():
            worker.run(min(workload.iterations, 2))
            results[contender] = {"start_seconds": worker.start_seconds, "times": []}
        for _ in range(workload.turns):
            for contender, worker in workers.items():
                time.sleep(0.2)  # the last contender's threads spin for a moment
                reply = worker.run(workload.iterations)
                results[contender].update(reply)
                results[contender]["times"].append(reply["seconds"] / workload.iterations)
    return {"cold_start_seconds": cold, "contenders": results}


def main() -> None:
    """Time the workloads that the arguments name, then print the tables and draw the chart."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}; by default all"
    )
    parser.add_argument("--peers", type=os.path.abspath, help="the Python that has the peers")
    parser.add_argument("--checkout", type=os.path.abspath, help="NVlabs/stylegan2-ada-pytorch")
    parser.add_argument("--out", type=Path, default=Path("runs/bench"))
    parser.add_argument("--without", nargs="+", default=[], help="contenders to leave out")
    options = parser.parse_args()
    if unknown := set(options.workloads) - WORKLOADS.keys():
        parser.error(f"there is no workload {min(unknown)}")
    options.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as cache:
        for name in options.workloads or WORKLOADS:
            print(f"Timing {name}.", file=sys.stderr, flush=True)
            try:
                (options.out / f"{name}.json").write_text(json.dumps(measure(name, options, cache)))
            except (WorkerFailed, BrokenPipeError) as error:
                sys.exit(f"A contender in {name} failed:\n{error}")
    paths = {name: options.out / f"{name}.json" for name in WORKLOADS}
    results = {name: json.loads(path.read_text()) for name, path in paths.items() if path.exists()}
    print(tables(results))
    chart(results, options.out / "speed.png")


if __name__ == "__main__":
    main()
