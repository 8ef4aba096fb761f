"""The results of compare.py as Markdown and as a chart."""

from __future__ import annotations

import math
from pathlib import Path
from statistics import median
from typing import Any

from matplotlib.figure import Figure

OURS = ("float32", "mixed")
"""This project's contenders, by their precision."""
_SPEED = "Workload | Contender | Parameters | Median ms | Range | Over ours | Peak GiB | Start, s"
_RATIOS = "Workload | float32 against float32 | Best against best"


def tables(results: dict[str, Any]) -> str:
    """The table of times, and that of the fastest peer's time over ours."""
    speed = [_SPEED.split(" | ")]
    ratios = [_RATIOS.split(" | ")]
    for name, result in results.items():
        contenders = result["contenders"]
        speed += [_speed_row(name, result, contender) for contender in contenders]
        exact = {c: figures for c, figures in contenders.items() if c != "mixed" and "16" not in c}
        if contenders.keys() - set(OURS):
            ratios.append([name, _lead(exact), _lead(contenders)])
    return "\n\n".join(map(_markdown, (speed, ratios)))


def _lead(contenders: dict[str, Any]) -> str:
    """The fastest peer's time over our fastest, and that peer."""
    by_speed = sorted(contenders, key=lambda contender: median(contenders[contender]["times"]))
    ours = next(contender for contender in by_speed if contender in OURS)
    peer = next((contender for contender in by_speed if contender not in OURS), None)
    return "" if peer is None else f"{ratio(contenders[peer], contenders[ours]):.2f} ({peer})"


def _speed_row(workload: str, result: dict[str, Any], contender: str) -> list[str]:
    figures = result["contenders"][contender]
    is_ours = contender == "float32"
    ms = [1000 * seconds for seconds in figures["times"]]
    start = f"{figures['start_seconds']:.0f}"
    return [
        workload if is_ours else "",
        contender,
        f"{figures['parameters']:,}",
        _digits(median(ms)),
        f"{_digits(min(ms))} to {_digits(max(ms))}",
        f"{ratio(figures, result['contenders']['float32']):.2f}",
        f"{figures['peak_bytes'] / 2**30:.1f}",
        f"{result['cold_start_seconds']:.0f} cold, {start} cached" if is_ours else start,
    ]


def ratio(other: dict[str, Any], ours: dict[str, Any]) -> float:
    """Another contender's time over ours, turn by turn, since a machine's speed drifts."""
    return float(median(theirs / own for theirs, own in zip(other["times"], ours["times"])))


def chart(results: dict[str, Any], path: Path) -> None:
    """Draw a panel of bars for each workload."""
    panel_rows = math.ceil(len(results) / 3)
    figure = Figure(figsize=(11, 2 * panel_rows + 0.2), layout="tight")
    for index, (name, result) in enumerate(results.items(), 1):
        axes = figure.add_subplot(panel_rows, 3, index)
        shown = {k: c["times"] for k, c in result["contenders"].items()}
        labels = [f"ours, {contender}" if contender in OURS else contender for contender in shown]
        colours = ["#2563b0" if contender in OURS else "#b4bcc6" for contender in shown]
        axes.barh(labels, [1000 * median(times) for times in shown.values()], color=colours)
        for row, times in enumerate(shown.values()):
            axes.plot([1000 * t for t in times], [row] * len(times), "|", color="#1c2430")
        axes.invert_yaxis()
        axes.set_title(f"{name}, ms per iteration", loc="left", fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


def _digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _markdown(rows: list[list[str]]) -> str:
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
