"""Check that time per step and memory grow no faster than the images, iterations or replay buffer.

Trains small models through their commands, with their logs, checkpoints and reports. Linux only.
"""

from __future__ import annotations

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

IMAGES = 50_000
STEPS = 1000
TRANSITIONS = 20_000


def train(package: str, preset: str, folder: Path, keys: dict[str, Any]) -> str:
    """Train once. Returns a table's cells for the time per step, the memory and the files."""
    run = Path(tempfile.mkdtemp(dir=folder))
    command = [sys.executable, "-m", package, "train", preset, f"run.dir={run}"]
    private = peak_memory(command + [f"{key}={value}" for key, value in keys.items()])

    # Each span holds one checkpoint and one report.
    steps = keys["run.steps"]
    span = keys["run.checkpoint_every"]
    lines = (run / "metrics.jsonl").read_text().splitlines()
    clock = {record["step"]: record["seconds"] for record in map(json.loads, lines)}
    seconds = median(clock[end] - clock[end - span] for end in (steps - n * span for n in range(3)))

    checkpoint = max((run / "checkpoints").glob("*.h5")).stat().st_size / 1024
    report = (run / "report.html").stat().st_size / 1024
    return f"{1000 * seconds / span:.2f} | {private:.0f} | {checkpoint:,.0f} | {report:.0f}"


def peak_memory(command: list[str]) -> float:
    """Run a command. Returns the most MiB that it held, files that it maps aside."""
    private = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            private = max(private, int(found[1]) if found else 0)
            time.sleep(0.2)
    if process.returncode:
        sys.exit(process.returncode)
    return private / 1024


def stylegan2(folder: Path, images: int, steps: int) -> str:
    """The row of a GAN that trains on so many images."""
    data = folder / f"{images}.npy"
    if not data.exists():
        random = np.random.default_rng(0)
        np.save(data, random.integers(256, size=(images, 8, 8, 3), dtype=np.uint8))
    keys = {"data.path": data, "run.steps": steps, "run.log_every": 2}
    keys.update({"run.eval_every": 250, "run.checkpoint_every": 250})
    keys["regularisers.path_length.weight"] = 0
    cells = train("nnabla_gan", "stylegan2/tiny", folder, keys)
    return f"| StyleGAN2 | {images:,} images | {steps:,} | {cells} |"


def sac(folder: Path, transitions: int) -> str:
    """The row of an agent that fills a buffer of that size."""
    keys = {"run.steps": transitions, "train.buffer_size": transitions, "run.log_every": 500}
    keys.update({"run.eval_every": 5000, "run.checkpoint_every": 5000, "eval.gif": False})
    cells = train("rl_agents", "sac/tiny", folder, keys)
    return f"| SAC | {transitions:,} transitions | {transitions:,} | {cells} |"


def main() -> None:
    """Print the table."""
    print("| Model | Data | Iterations | ms per step ", end="")
    print("| Private MiB | Checkpoint, KiB | Report, KiB |\n" + "|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        # A first run of each fills the caches, since compiling takes memory.
        stylegan2(folder, IMAGES, STEPS)
        sac(folder, TRANSITIONS)
        for images, steps in (IMAGES, STEPS), (10 * IMAGES, STEPS), (IMAGES, 10 * STEPS):
            print(stylegan2(folder, images, steps), flush=True)
        for transitions in TRANSITIONS, 10 * TRANSITIONS:
            print(sac(folder, transitions), flush=True)


if __name__ == "__main__":
    main()
