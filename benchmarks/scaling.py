"""Check that time per step and private memory stay flat with ten times the images or iterations.

Trains a small StyleGAN2 through its command, with its logs, checkpoints and reports. Linux only.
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

import numpy as np

IMAGES = 50_000
STEPS = 1000


def train(folder: Path, images: int, steps: int) -> str:
    """Train once, and return a row of the table."""
    data = folder / f"{images}.npy"
    run = Path(tempfile.mkdtemp(dir=folder))
    if not data.exists():
        np.save(
            data, np.random.default_rng(0).integers(256, size=(images, 8, 8, 3), dtype=np.uint8)
        )
    keys = {"data.path": data, "run.dir": run, "run.steps": steps, "run.log_every": 2}
    keys.update({"run.eval_every": 250, "run.checkpoint_every": 250, "train.path_length_weight": 0})
    command = [sys.executable, "-m", "nnabla_gan", "train", "stylegan2/tiny"]
    command += [f"{key}={value}" for key, value in keys.items()]
    private = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            private = max(private, int(found[1]) if found else 0)
            time.sleep(0.2)
    if process.returncode:
        sys.exit(process.returncode)
    lines = (run / "metrics.jsonl").read_text().splitlines()
    clock = {record["step"]: record["seconds"] for record in map(json.loads, lines)}
    spans = [clock[step] - clock[step - 250] for step in range(steps - 500, steps + 1, 250)]
    report = (run / "report.html").stat().st_size
    return (
        f"| {images:,} | {steps:,} | {4 * median(spans):.1f} | {private / 1024:.0f} "
        f"| {report / 1024:.0f} |"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        train(Path(scratch), IMAGES, STEPS)  # fills the caches, since compiling takes memory
        print("| Images | Iterations | ms per step at the end | Private MiB | Report, KiB |")
        print("|---|---|---|---|---|")
        for images, steps in (IMAGES, STEPS), (10 * IMAGES, STEPS), (IMAGES, 10 * STEPS):
            print(train(Path(scratch), images, steps), flush=True)
