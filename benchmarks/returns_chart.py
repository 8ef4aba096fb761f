"""Draw the lines that returns.py printed, as return against minutes.

python -m benchmarks.returns_chart returns.jsonl returns.png
"""

from __future__ import annotations

import argparse
import json
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.returns import TARGETS

# Each contender's name and colour.
_LOOKS = {
    "auto": ("auto", "#2563b0"),
    "sbx-narrow": ("SBX, narrow", "#d98a1f"),
    "sbx-wide": ("SBX, wide", "#7a8491"),
}

Curves = dict[tuple[str, int], list[tuple[float, float]]]
"""By contender and seed: the minutes and the return at each evaluation."""


def read(path: Path) -> dict[str, Curves]:
    """The curves of each environment."""
    curves: dict[str, Curves] = defaultdict(lambda: defaultdict(list))
    for line in map(json.loads, path.read_text().splitlines()):
        run = line["contender"], line["seed"]
        curves[line["env"]][run].append((line["seconds"] / 60, line["return"]))
    return curves


def draw(environments: dict[str, Curves], path: Path) -> None:
    """A panel for each environment, with a line for each seed."""
    figure = Figure(figsize=(4 * len(environments), 3.4), layout="tight")
    for index, (env, curves) in enumerate(sorted(environments.items()), 1):
        axes = figure.add_subplot(1, len(environments), index)
        if env in TARGETS:
            axes.axhline(TARGETS[env], color="#1c2430", linewidth=0.8, linestyle=":")
        legend = {}
        for (contender, _), points in curves.items():
            name, colour = _LOOKS[contender]
            (legend[name],) = axes.plot(*zip(*points), color=colour, marker="o", markevery=[-1])
        axes.set(title=env, xlabel="minutes", ylabel="return", xlim=0)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(legend.values(), legend, frameon=False)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lines", type=Path)
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    draw(read(options.lines), options.picture)
