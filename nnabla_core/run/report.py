"""report.html: one self-contained page with a run's results, pictures, curves and settings."""

from __future__ import annotations

import io
import math
import platform
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from html import escape
from importlib import metadata
from pathlib import Path
from typing import Any

from PIL import Image

from nnabla_core.config.comparison import leaves
from nnabla_core.config.experiment import Experiment
from nnabla_core.config.loading import dump_config
from nnabla_core.files import atomically, write_text
from nnabla_core.run import pages
from nnabla_core.run.charts import plot_run
from nnabla_core.run.history import Curve
from nnabla_core.run.results import Table, readable
from nnabla_core.run.task import Evaluation

_EARLIER_PICTURES = 4
_LARGEST_SIDE = 1600
_MEANINGS = {
    "swd": "swd is a sliced Wasserstein distance from the real data: lower is better.",
    "frechet": (
        "frechet and kernel are distances from the real images in a network's features: lower is "
        "better. The floor is what other real images score, and the mark for every other score."
    ),
}


def write_report(
    folder: Path,
    config: Experiment,
    summary: Mapping[str, str],
    evaluation: Evaluation,
    curves: Mapping[str, Curve],
    changes: Sequence[Mapping[str, Any]] = (),
) -> None:
    """Write report.html and curves.png.

    `summary` describes the run, and its first three values are the subtitle.
    `changes` are the settings that changed on a resume.
    """
    chart = plot_run(curves, evaluation.scores, {change["step"] for change in changes})
    with atomically(folder / "curves.png", protect=False) as partial:
        partial.write_bytes(chart)
    title = f"{config.kind}: {folder.name}"
    subtitle = " · ".join(f"{key} {value}" for key, value in list(summary.items())[:3])
    facts = {
        "Run": summary,
        "Latest values": {name: readable(curve.last[1]) for name, curve in sorted(curves.items())},
        "Changed from the defaults": _not_default(config),
    }
    parts = [
        f"<header><h1>{escape(title)}</h1><p>{escape(subtitle)}</p>",
        f"{_cards(evaluation.scores)}</header>",
        _results(evaluation.tables),
        *_picture_sections(folder, max(curve.last[0] for curve in curves.values())),
        f"<h2>Curves</h2>{pages.image(chart, 'png', 'Each metric by step')}",
        _changes_section(changes),
        '<div class="facts">',
        *(f"<div><h2>{name}</h2>{pages.table(rows.items())}</div>" for name, rows in facts.items()),
        "</div><details><summary>All settings. As a file, they repeat the run.</summary>",
        f"<pre>{escape(dump_config(config))}</pre></details>",
        f"<footer>{escape(_versions())}</footer>",
    ]
    write_text(folder / "report.html", pages.page(title, parts), protect=False)


def publish_tables(folder: Path, tables: Sequence[Table]) -> None:
    """Replace the tables in a run's report, for results that arrive after the run has ended."""
    path = folder / "report.html"
    page = path.read_text(encoding="utf-8") if path.exists() else _results([])
    page = re.sub("(?s)<section>.*?</section>", lambda _: _results(tables), page)
    write_text(path, page, protect=False)


def sample_files(folder: Path) -> Iterator[tuple[Path, str, int]]:
    """(path, name, step) for each picture from a run's evaluations, by name and then step."""
    for path in sorted(folder.glob("samples/*")):
        match = re.fullmatch(r"([^.].*)-(\d{8})\.(png|gif)", path.name)
        if match:
            yield path, match[1], int(match[2])


def _results(tables: Sequence[Table]) -> str:
    parts = (
        f"<h2>{escape(t.title)}</h2>{pages.table(t.rows, t.columns)}<p>{escape(t.note)}"
        for t in tables
    )
    return f"<section>{''.join(parts)}</section>"


def _changes_section(changes: Sequence[Mapping[str, Any]]) -> str:
    if not changes:
        return ""
    rows = [[f"{c['step']:,}", c["key"], str(c["old"]), str(c["new"])] for c in changes]
    table = pages.table(rows, ["After step", "Key", "Was", "Became"])
    return (
        f"<h2>Changed on a resume</h2>{table}<small>Dashed lines in the curves mark these.</small>"
    )


def _cards(scores: Mapping[str, float]) -> str:
    labels = {name.replace("_", " ").replace("/", ", "): v for name, v in scores.items()}
    cards = (f"<div><dt>{escape(k)}</dt><dd>{readable(v)}</dd></div>" for k, v in labels.items())
    groups = {name.partition("/")[0] for name in scores}
    meanings = " ".join(text for name, text in _MEANINGS.items() if name in groups)
    return f"<dl>{''.join(cards)}</dl><small>{escape(meanings)}</small>"


def _not_default(config: Experiment) -> dict[str, str]:
    fields = type(config).model_fields
    required = {key: getattr(config, key) for key in fields if fields[key].is_required()}
    defaults = leaves(type(config).model_construct(**required))
    values = leaves(config)
    return {k: str(v) for k, v in values.items() if k != "run.dir" and defaults.get(k) != v}


@lru_cache(maxsize=1)
def _versions() -> str:
    versions = [f"Python {platform.python_version()}", platform.platform(terse=True)]
    for package in ("nnabla-lab", "nnabla", "jax", "numpy"):
        try:
            versions.append(f"{package} {metadata.version(package)}")
        except metadata.PackageNotFoundError:
            versions.append(f"{package} not installed")
    return " · ".join(versions)


def _picture_sections(folder: Path, last_step: int) -> list[str]:
    series: dict[str, list[Path]] = {}
    for path, name, step in sample_files(folder):
        if step <= last_step:
            series.setdefault(name, []).append(path)
    parts = []
    for name, (*earlier, latest) in series.items():
        shown = earlier[:: math.ceil(len(earlier) / _EARLIER_PICTURES) or 1]
        parts.append(f"<h2>{escape(name.replace('_', ' ').capitalize())}</h2>")
        parts.append(f'<div class="pictures">{_figure(latest, _LARGEST_SIDE)}')
        parts.append(f'<div class="earlier">{"".join(_figure(p, 400) for p in shown)}</div></div>')
    return parts


def _figure(path: Path, largest_side: int) -> str:
    content = path.read_bytes()
    try:
        with Image.open(path) as picture, io.BytesIO() as smaller:
            style = "small" if picture.width <= largest_side / 8 else ""  # with crisp pixels
            if path.suffix == ".png":
                picture.thumbnail((largest_side, largest_side))
                picture.save(smaller, "png")
                content = smaller.getvalue()
    except OSError:  # or one damaged picture would stop the run at every evaluation
        return f"<figure><figcaption>{escape(path.name)} is damaged</figcaption></figure>"
    return (
        f'<figure class="{style}">{pages.image(content, path.suffix[1:], path.name)}'
        f"<figcaption>step {int(path.stem[-8:]):,}</figcaption></figure>"
    )
