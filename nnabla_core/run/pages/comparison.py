"""One page that compares runs: their curves, averaged over seeds, and the keys that differ."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nnabla_core.config import flattened, guessed, read_yaml
from nnabla_core.errors import UserError
from nnabla_core.io.files import write_text
from nnabla_core.io.outputs import check_output, is_run
from nnabla_core.io.progress import say
from nnabla_core.migrate import migrate
from nnabla_core.run import charts
from nnabla_core.run.checkpoint import newest_whole
from nnabla_core.run.history import metrics_of, read_records
from nnabla_core.run.pages import data_url, render
from nnabla_core.run.pages.evaluations import evaluations_page
from nnabla_core.run.pages.report import sample_files, side_by_side
from nnabla_core.run.results import readable

_MOST_POINTS = 500
_MOST_LEGEND_KEYS = 4
_RESAMPLES = 2000
_FEWEST_TO_RESAMPLE = 3
_NOT_SET = "–"


@dataclass(frozen=True)
class _Run:
    """One run, as the page shows it."""

    folder: Path
    seed: Any
    settings: dict[str, Any]
    """By dotted key, without the seed and the keys that a run writes for itself."""
    curves: dict[str, np.ndarray]
    """By metric, (points, 2): a step, and a value or NaN."""


_Group = Sequence[_Run]
"""Runs that differ only in their seed."""


def write_comparison(
    runs: Iterable[str | os.PathLike[str]], out: str | os.PathLike[str] = "compare.html"
) -> Path:
    """Write one self-contained page that compares runs, and return its path.

    Each of `runs` is a run's folder, or a folder with runs somewhere inside. In their place,
    give the JSON files of evaluate, score and their sweeps, or folders of those.
    """
    path = Path(out).expanduser()
    if path.suffix.lower() != ".html":
        raise UserError(f"out={path} must end in .html.")
    check_output(path)
    given = [runs] if isinstance(runs, (str, os.PathLike)) else runs
    folders = dict.fromkeys(folder for name in given for folder in _find(Path(name).expanduser()))
    files = [found for found in folders if found.is_file()]
    if files:
        if len(files) < len(folders):
            raise UserError(f"Compare either runs, or results such as {files[0]}, not both.")
        write_text(path, evaluations_page(files))
        say(f"Wrote {path}: {_counted(len(files), 'result')}.")
        return path
    found = [_read(folder) for folder in folders]
    if not any(run.curves for run in found):
        raise UserError("There are no metrics to compare. Give runs that have logged a step.")
    groups: dict[str, list[_Run]] = {}
    for run in found:
        groups.setdefault(json.dumps(sorted(run.settings.items())), []).append(run)
    counts = f"{_counted(len(found), 'run')} in {_counted(len(groups), 'group')}"
    write_text(path, _page(list(groups.values()), counts))
    say(f"Wrote {path}: {counts}.")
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


def interquartile_mean(values: Sequence[float]) -> tuple[float, float, float]:
    """The mean of the middle half, and its 95% bootstrap interval (Agarwal et al. 2021)."""
    count = len(values)
    middle = slice(count // 4, count - count // 4)
    resamples = np.random.default_rng(0).choice(values, (_RESAMPLES, count))
    low, high = np.percentile(np.sort(resamples)[:, middle].mean(axis=1), [2.5, 97.5])
    return float(np.sort(values)[middle].mean()), float(low), float(high)


def _find(folder: Path) -> list[Path]:
    """The runs at a path, or if there are none, its JSON files."""
    if is_run(folder) or (folder.suffix.lower() == ".json" and folder.is_file()):
        return [folder.resolve()]
    found = sorted(path.parent.resolve() for path in folder.rglob("metrics.jsonl"))
    found = [path for path in found if is_run(path)] or sorted(folder.resolve().glob("*.json"))
    if not found:
        raise UserError(f"{folder} is no run's folder, and has none inside.")
    return found


def _read(folder: Path) -> _Run:
    """A run's files as plain data. No class is built from them, so no module is imported."""
    config = guessed(read_yaml(folder / "config.yaml"))
    if not isinstance(config, dict):
        raise UserError(f"{folder / 'config.yaml'} must hold lines of 'key: value'.")
    header = newest_whole(folder, header_only=True)
    settings = dict(flattened(migrate(config, "" if header is None else header.kind)))
    seed = settings.pop("run.seed", _NOT_SET)
    settings.pop("run.dir", None)
    settings.pop("run.plan", None)
    if settings.get("run.minutes") is not None:  # then the clock decided the number of steps
        settings.pop("run.steps", None)
    if header is not None and "data.path" in header.facts:  # the files at one path may change
        settings["data (fingerprint)"] = header.facts["data.path"]
    changes = [] if header is None else header.notes.get("changes", [])
    for change in reversed(changes):  # each says what its key was before it
        later = settings.get(change["key"])
        settings[change["key"]] = f"{change['old']}, after step {change['step']:,} {later}"

    points: dict[str, list[tuple[int, float]]] = {}
    for record in read_records(folder):
        for name, value in metrics_of(record).items():
            points.setdefault(name, []).append((record["step"], value))
    curves = {name: np.array(each, float) for name, each in points.items()}
    return _Run(folder, seed, settings, curves)


def _page(groups: Sequence[_Group], counts: str) -> str:
    runs = [run for group in groups for run in group]
    root = Path(os.path.commonpath([run.folder.parent for run in runs]))
    colours = charts.distinct_colours(len(groups))
    # Scores come first. They are logged less often than losses.
    lengths = {name: len(curve) for run in runs for name, curve in run.curves.items()}
    metrics = sorted(lengths, key=lambda name: (name == "steps_per_second", lengths[name], name))

    all_keys = dict.fromkeys(key for group in groups for key in group[0].settings)
    keys = [key for key in all_keys if len({_setting(group, key) for group in groups}) > 1]
    # A variant's name tells groups apart better than the keys that come with it.
    shared_keys = [key for key in keys if all(key in group[0].settings for group in groups)]
    legend_keys = (shared_keys or keys)[:_MOST_LEGEND_KEYS]
    legend = [
        [
            *(_setting(group, key) for key in legend_keys),
            ", ".join(str(run.seed) for run in group),
            ", ".join(dict.fromkeys(f"{_last_step(run):,}" for run in group)),
            ", ".join(str(run.folder.relative_to(root)) for run in group),
        ]
        for group in groups
    ]
    return render(
        "comparison.html",
        title="Comparison",
        subtitle=f"{counts}, from {root}",
        legend_columns=[*legend_keys, "Seeds", "Steps", "Folders"],
        legend=zip(colours, legend),
        chart=data_url(_chart(groups, metrics, colours)),
        pictures=side_by_side(_latest_samples(groups)),
        most_panels=charts.MOST_PANELS,
        headings=[f"Group {number}" for number in range(1, len(groups) + 1)],
        latest=[[metric, *(_latest(group, metric) for group in groups)] for metric in metrics],
        robust=[
            [metric, *(_robust(group, metric) for group in groups)]
            for metric in metrics
            if max(map(len, groups)) >= _FEWEST_TO_RESAMPLE
        ],
        settings=[[key, *(_setting(group, key) for group in groups)] for key in keys],
    )


def _latest_samples(groups: Sequence[_Group]) -> Iterator[tuple[Path, str]]:
    """The last picture of samples from each group's first run, with a caption."""
    for number, group in enumerate(groups, 1):
        folder = group[0].folder
        latest = {name: (path, step) for path, name, step in sample_files(folder)}
        if "generated" in latest:
            path, step = latest["generated"]
            yield path, f"Group {number}: {folder.name}, step {step:,}"


def _chart(groups: Sequence[_Group], metrics: list[str], colours: list[str]) -> bytes:
    figure, panels = charts.make_panels(metrics)
    for axes, metric in zip(panels, metrics):
        for group, colour in zip(groups, colours):
            logged = [run.curves[metric] for run in group if metric in run.curves]
            finite = [curve[np.isfinite(curve[:, 1])] for curve in logged]
            curves = [_smoothed(curve) for curve in finite if len(curve)]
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


def _setting(group: _Group, key: str) -> str:
    value = group[0].settings.get(key, _NOT_SET)
    return value if isinstance(value, str) else json.dumps(value)


def _last_values(group: _Group, metric: str) -> tuple[list[float], list[str]]:
    """The runs' last finite values of a metric, and notes on runs that do not count in full."""
    curves = [run.curves[metric] for run in group if metric in run.curves]
    notes = []
    ends = [curve[-1, 0] for curve in curves]
    is_timed = group[0].settings.get("run.minutes") is not None  # its runs end at unequal steps
    if not is_timed and len({_last_step(run) for run in group if metric in run.curves}) > 1:
        curves = [curve[curve[:, 0] <= min(ends)] for curve in curves if curve[0, 0] <= min(ends)]
        notes.append(f"at step {min(ends):,.0f}")
    values = [curve[-1, 1] for curve in curves if np.isfinite(curve[-1, 1])]
    if len(values) < len(curves):
        notes.append(f"{len(curves) - len(values)} not finite")
    if len(values) < len(group):
        notes.append(f"{len(values)} of {len(group)} runs")
    return values, notes


def _robust(group: _Group, metric: str) -> str:
    values, notes = _last_values(group, metric)
    if len(values) < _FEWEST_TO_RESAMPLE:
        return _NOT_SET
    mean, low, high = map(readable, interquartile_mean(values))
    return f"{mean} ({', '.join([f'{low} to {high}', *notes])})"


def _latest(group: _Group, metric: str) -> str:
    """The mean and standard deviation of the group's last values."""
    values, notes = _last_values(group, metric)
    if not values:
        return "not finite" if any(metric in run.curves for run in group) else _NOT_SET
    text = readable(float(np.mean(values)))
    if len(values) > 1:
        text += f" ± {readable(float(np.std(values, ddof=1)))}"
    return f"{text} ({', '.join(notes)})" if notes else text


def _last_step(run: _Run) -> int:
    return int(max((curve[-1, 0] for curve in run.curves.values()), default=0))


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"
