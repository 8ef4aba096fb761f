"""Plot the returns of several runs together.

python benchmarks/agents_curves.py curves.png SAC=runs/sac/halfcheetah TD3=runs/td3/halfcheetah
"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure


def curve(run: str, name: str) -> tuple[list[int], list[float]]:
    """The steps at which a run logged this metric, and its values."""
    lines = Path(run, "metrics.jsonl").read_text().splitlines()
    records = [record for record in map(json.loads, lines) if name in record]
    return [record["step"] for record in records], [record[name] for record in records]


def plot(out: str, runs: dict[str, str]) -> None:
    """Draw the runs, given by label, into the picture `out`."""
    figure = Figure(figsize=(7, 3.6), layout="tight")
    axes = figure.add_subplot()
    for label, run in runs.items():
        (line,) = axes.plot(*curve(run, "return/evaluation"), marker="o", markersize=4, label=label)
        axes.plot(*curve(run, "return/training"), color=line.get_color(), alpha=0.3, linewidth=1)
    axes.set(xlabel="step", ylabel="return (faint: while exploring)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False)
    figure.savefig(out, dpi=110)


if __name__ == "__main__":
    if len(sys.argv) < 3 or not all("=" in argument for argument in sys.argv[2:]):
        sys.exit(__doc__)
    plot(sys.argv[1], dict(argument.split("=", 1) for argument in sys.argv[2:]))
