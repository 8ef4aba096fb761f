"""Time the stylegan2/bench preset through the real trainer, on both engines, in turns."""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Callable

WARM_UP = 1  # the first iteration waits for the compiler


def trainer_seconds(engine: str, steps: int) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        settings = [f"run.dir={folder}", f"run.engine={engine}", f"run.steps={steps + WARM_UP}"]
        run([sys.executable, "-m", "nnabla_gan", "train", "stylegan2/bench", *settings])
        lines = Path(folder, "metrics.jsonl").read_text().splitlines()
    return [1 / json.loads(line)["steps_per_second"] for line in lines[WARM_UP:]]


def peer_seconds(python: str, checkout: str, steps: int) -> list[float]:
    script = Path(__file__).with_name("stylegan2_peer.py")
    return list(json.loads(run([python, str(script), checkout, str(steps + WARM_UP)]))[WARM_UP:])


def run(command: list[str]) -> str:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{result.stderr}")
    return result.stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--steps", type=int, default=10, help="a round; nnabla takes a fifth")
    parser.add_argument(
        "--peer",
        nargs=2,
        metavar=("PYTHON", "CHECKOUT"),
        help="a Python with PyTorch, and a checkout of NVlabs/stylegan2-ada-pytorch",
    )
    options = parser.parse_args()
    contenders: dict[str, Callable[[], list[float]]] = {
        "xla": lambda: trainer_seconds("xla", options.steps),
        "nnabla": lambda: trainer_seconds("nnabla", max(options.steps // 5, 1)),
    }
    if options.peer:
        contenders["pytorch"] = lambda: peer_seconds(
            options.peer[0], options.peer[1], options.steps
        )

    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(options.rounds):
        for name, measure in contenders.items():
            times[name] += measure()

    print("| Engine | Median ms per iteration | Range | Relative to xla |\n|---|---|---|---|")
    for name, seconds in times.items():
        median = statistics.median(seconds)
        spread = f"{1000 * min(seconds):,.0f} to {1000 * max(seconds):,.0f}"
        ratio = median / statistics.median(times["xla"])
        print(f"| {name} | {1000 * median:,.0f} | {spread} | {ratio:.2f} |")


if __name__ == "__main__":
    main()
