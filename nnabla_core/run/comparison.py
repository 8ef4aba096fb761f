"""One page that compares runs: their curves, grouped over seeds, and the keys that differ."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from nnabla_core.config.base import flattened
from nnabla_core.errors import UserError
from nnabla_core.io.files import write_text
from nnabla_core.io.outputs import check_output, is_run
from nnabla_core.io.progress import say
from nnabla_core.run import charts, pages
from nnabla_core.run.checkpoint import newest_whole
from nnabla_core.run.history import metrics_of, read_records
from nnabla_core.run.results import readable

# Runs that differ only in these keys repeat one experiment.
_REPEAT_KEYS = re.compile(
    r"run\.(dir|seed|steps|plan|log_every|eval_every|checkpoint_\w+|keep_checkpoints)"
)
_MOST_POINTS = 500
_NOT_SET = "–"


@dataclass(frozen=True)
class _Run:
    """One run, as the page shows it."""

    folder: Path
    settings: dict[str, Any]
    curves: dict[str, np.ndarray]
    """By metric, (points, 2): a step and a finite value."""


def write_comparison(
    runs: Iterable[str | os.PathLike[str]], out: str | os.PathLike[str] = "compare.html"
) -> Path:
    """Write one self-contained page that compares runs, and return its path.

    Each of `runs` is a run's folder, or a folder with runs somewhere inside.
    """
    path = Path(out).expanduser()
    if path.suffix.lower() != ".html":
        raise UserError(f"out={path} must end in .html.")
    check_output(path)
    given = [runs] if isinstance(runs, (str, os.PathLike)) else runs
    folders = dict.fromkeys(folder for name in given for folder in _find(Path(name).expanduser()))
    found = [_read(folder) for folder in folders]
    if not any(run.curves for run in found):
        raise UserError("There are no metrics to compare. Give runs that have logged a step.")
    groups = _grouped(found)
    write_text(path, _page(groups))
    say(f"Wrote {path}: {_counted(len(found), 'run')} in {_counted(len(groups), 'group')}.")
    return path


def mean_and_spread(curves: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(steps, mean, sample standard deviation) of curves that are (points, 2) each.

    Each curve is interpolated to the others' steps, and counts only where it has been logged.
    """
    steps = np.unique(np.concatenate([curve[:, 0] for curve in curves]))
    steps = steps[np.linspace(0, len(steps) - 1, min(len(steps), _MOST_POINTS)).round().astype(int)]
    values = np.array([np.interp(steps, c[:, 0], c[:, 1], np.nan, np.nan) for c in curves])
    mean = np.nanmean(values, axis=0)
    freedom = np.maximum(np.isfinite(values).sum(axis=0) - 1, 1)
    return steps, mean, np.sqrt(np.nansum((values - mean) ** 2, axis=0) / freedom)


def _find(folder: Path) -> list[Path]:
    if is_run(folder):
        return [folder.resolve()]
    found = sorted(path.parent.resolve() for path in folder.rglob("metrics.jsonl"))
    found = [path for path in found if is_run(path)]
    if not found:
        raise UserError(f"{folder} is no run's folder, and has none inside.")
    return found


def _read(folder: Path) -> _Run:
    try:
        settings = yaml.safe_load((folder / "config.yaml").read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise UserError(f"Cannot read {folder / 'config.yaml'}: {error}") from error
    settings = dict(flattened(settings or {}))
    header = newest_whole(folder, header_only=True)
    changes = [] if header is None else header.notes.get("changes", [])
    for change in reversed(changes):  # each says what its key was before it
        later = settings.get(change["key"])
        settings[change["key"]] = f"{change['old']}, after step {change['step']:,} {later}"

    points: dict[str, list[tuple[int, float]]] = {}
    for record in read_records(folder):
        for name, value in metrics_of(record).items():
            if np.isfinite(value):
                points.setdefault(name, []).append((record["step"], value))
    return _Run(folder, settings, {name: np.array(each, float) for name, each in points.items()})


def _grouped(runs: Sequence[_Run]) -> list[list[_Run]]:
    groups: dict[str, list[_Run]] = {}
    for run in runs:
        experiment = {k: v for k, v in run.settings.items() if not _REPEAT_KEYS.fullmatch(k)}
        groups.setdefault(json.dumps(experiment, sort_keys=True, default=str), []).append(run)
    return list(groups.values())


def _page(groups: Sequence[Sequence[_Run]]) -> str:
    runs = [run for group in groups for run in group]
    root = Path(os.path.commonpath([run.folder.parent for run in runs]))
    names = [str(number) for number in range(1, len(groups) + 1)]
    colours = _colours(len(groups))
    # Scores come first. They are logged less often than losses.
    lengths = {name: len(curve) for run in runs for name, curve in run.curves.items()}
    metrics = sorted(lengths, key=lambda name: (name == "steps_per_second", lengths[name], name))

    keys = _differing_keys(groups)
    legend_keys = keys if len(keys) <= 4 else []
    legend = [
        [
            name,
            *(_setting(group, key) for key in legend_keys),
            _listed(run.settings.get("run.seed") for run in group),
            _listed(f"{_last_step(run):,}" for run in group),
            _listed(run.folder.relative_to(root) for run in group),
        ]
        for name, group in zip(names, groups)
    ]
    columns = ["Group", *legend_keys, "Seeds", "Steps", "Folders"]
    headings = [f"Group {name}" for name in names]
    latest = [[metric, *(_latest(group, metric) for group in groups)] for metric in metrics]
    settings = [[key, *(_setting(group, key) for group in groups)] for key in keys]
    subtitle = f"{_counted(len(runs), 'run')} in {_counted(len(groups), 'group')}, from {root}"
    parts = [
        f"<header><h1>Comparison</h1><p>{escape(subtitle)}</p></header>",
        _wide(pages.table(legend, columns, colours)),
        f"<h2>Curves</h2>{pages.image(_chart(groups, metrics, colours), 'png', 'Metrics by step')}",
        "<small>A line is the mean of the group's runs that reached that step, and its band is one "
        "standard deviation either way. Dense curves are smoothed first.</small>",
        "<h2>Last values</h2>",
        _wide(pages.table(latest, ["Metric", *headings])),
        "<small>The mean ± the standard deviation of each run's last finite value.</small>",
        "<h2>Keys that differ</h2>",
        _wide(pages.table(settings, ["Key", *headings])) if keys else "<p>None.</p>",
    ]
    return pages.page("Comparison", parts)


def _chart(groups: Sequence[Sequence[_Run]], metrics: list[str], colours: list[str]) -> bytes:
    figure, panels = charts.make_panels(metrics)
    for axes, metric in zip(panels, metrics):
        for group, colour in zip(groups, colours):
            curves = [_smoothed(run.curves[metric]) for run in group if metric in run.curves]
            if not curves:
                continue
            steps, mean, spread = mean_and_spread(curves)
            marker = "o" if len(steps) < charts.FEW_POINTS else ""
            axes.plot(steps, mean, color=colour, linewidth=1.4, marker=marker, markersize=3)
            axes.fill_between(steps, mean - spread, mean + spread, color=colour, alpha=0.2, lw=0)
            if len(steps) == 1:  # a band needs two points
                axes.vlines(steps, mean - spread, mean + spread, color=colour, alpha=0.4, lw=4)
    return charts.as_png(figure)


def _smoothed(curve: np.ndarray) -> np.ndarray:
    if len(curve) < charts.FEW_POINTS:
        return curve
    return np.column_stack([curve[:, 0], charts.moving_mean(curve[:, 1])])


def _colours(count: int) -> list[str]:
    from matplotlib import colormaps, colors  # slow to import

    palette = colormaps["tab10"] if count <= 10 else colormaps["turbo"].resampled(count)
    return [colors.to_hex(palette(index)) for index in range(count)]


def _differing_keys(groups: Sequence[Sequence[_Run]]) -> list[str]:
    keys = dict.fromkeys(key for group in groups for key in group[0].settings)
    return [
        key
        for key in keys
        if not _REPEAT_KEYS.fullmatch(key) and len({_setting(group, key) for group in groups}) > 1
    ]


def _setting(group: Sequence[_Run], key: str) -> str:
    value = group[0].settings.get(key, _NOT_SET)
    return value if isinstance(value, str) else json.dumps(value, default=str)


def _latest(group: Sequence[_Run], metric: str) -> str:
    values = [run.curves[metric][-1, 1] for run in group if metric in run.curves]
    if len(values) < 2:
        return readable(values[0]) if values else _NOT_SET
    return f"{readable(np.mean(values))} ± {readable(np.std(values, ddof=1))}"


def _last_step(run: _Run) -> int:
    return int(max((curve[-1, 0] for curve in run.curves.values()), default=0))


def _listed(values: Iterable[Any]) -> str:
    return ", ".join(dict.fromkeys(map(str, values)))


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def _wide(table: str) -> str:
    return f'<div class="wide">{table}</div>'
