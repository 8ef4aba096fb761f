"""The results of compare.py as Markdown and as a chart."""

from __future__ import annotations

from pathlib import Path
from statistics import median
from typing import Any

from matplotlib.figure import Figure


def tables(results: dict[str, Any]) -> str:
    speed = [
        [
            "Workload",
            "Contender",
            "Parameters",
            "Median ms",
            "Range",
            "Over ours",
            "Peak GiB",
            "Start, s",
        ]
    ]
    work = [["Workload", "GFLOP", "GFLOP/s", "Matrix product, GFLOP/s", "Share"]]
    for name, result in results.items():
        ours = result["contenders"]["xla"]
        for contender, c in result["contenders"].items():
            ms, start = [1000 * seconds for seconds in c["times"]], f"{c['start_seconds']:.0f}"
            speed.append(
                [
                    name * (c is ours),
                    contender,
                    f"{c['parameters']:,}",
                    _digits(median(ms)),
                    f"{_digits(min(ms))} to {_digits(max(ms))}",
                    f"{ratio(c, ours):.2f}",
                    f"{c['peak_bytes'] / 2**30:.1f}",
                    f"{result['cold_start_seconds']:.0f} cold, {start} cached"
                    if c is ours
                    else start,
                ]
            )
        if ours["flops"]:
            rate, best = ours["flops"] / median(ours["times"]), result["matrix_rate"]
            figures = [_digits(value / 1e9) for value in (ours["flops"], rate, best)]
            work.append([name, *figures, f"{rate / best:.0%}"])
    return "\n\n".join(map(_markdown, (speed, work)))


def ratio(other: dict[str, Any], ours: dict[str, Any]) -> float:
    """Turn by turn, since a machine's speed drifts."""
    return float(median(theirs / own for theirs, own in zip(other["times"], ours["times"])))


def chart(results: dict[str, Any], path: Path) -> None:
    figure = Figure(figsize=(11, 2 * -(-len(results) // 3) + 0.2), layout="tight")
    for index, (name, result) in enumerate(results.items(), 1):
        axes = figure.add_subplot(-(-len(results) // 3), 3, index)
        shown = {k: c["times"] for k, c in result["contenders"].items() if k != "nnabla"}
        labels = ["nnabla-lab" if contender == "xla" else contender for contender in shown]
        colours = ["#2563b0" if contender == "xla" else "#b4bcc6" for contender in shown]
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
