"""Time plain nnabla scripts with and without `accelerate`, in alternating turns."""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from contextlib import ExitStack

import numpy as np

from benchmarks.compare import Worker, WorkerFailed

TURNS = 5
STEPS = {
    "resnet20": (1, 5),
    "transformer": (1, 5),
    "transformer-dropout": (1, 5),
    "lstm": (1, 5),
    "lenet": (5, 20),
    "mlp": (300, 300),
}
"""For each script, the steps in a turn of nnabla, and in a turn of any other contender."""


def measure(script: str) -> list[str]:
    """The table's rows for one script."""
    ours = [sys.executable, "-m", "benchmarks.accelerate.scripts", script]
    commands = {contender: [*ours, contender] for contender in ("nnabla", "accelerate")}

    times: dict[str, list[float]] = {contender: [] for contender in commands}
    with ExitStack() as stack:
        cache = stack.enter_context(tempfile.TemporaryDirectory())
        workers = {name: Worker(command, cache, stack) for name, command in commands.items()}
        for _ in range(TURNS):
            for contender, worker in workers.items():
                steps = STEPS[script][0 if contender == "nnabla" else 1]
                time.sleep(0.2)  # the last contender's threads spin for a moment
                times[contender].append(worker.run(steps)["seconds"] / steps)

    rows = []
    for contender, seconds in times.items():
        ratio = np.median(np.divide(times["nnabla"], seconds))
        milliseconds = f"{1000 * np.median(seconds):,.{1 if min(seconds) < 0.02 else 0}f}"
        start = f"{workers[contender].start_seconds:.0f}"
        rows.append(f"| {script} | {contender} | {milliseconds} | {ratio:.1f} | {start} |")
    return rows


def main() -> None:
    """Print a Markdown table, script by script."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scripts", nargs="*", help=f"any of {', '.join(STEPS)}; by default all")
    options = parser.parse_args()
    unknown = set(options.scripts) - STEPS.keys()
    if unknown:
        parser.error(f"there is no script {min(unknown)}")
    print("| Script | Contender | ms a step | Times as fast as nnabla | First start, s |")
    print("|---|---|---|---|---|")
    for script in options.scripts or STEPS:
        try:
            print("\n".join(measure(script)), flush=True)
        except (WorkerFailed, BrokenPipeError) as error:
            sys.exit(f"A contender in {script} failed:\n{error}")


if __name__ == "__main__":
    main()
