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
from nnabla_core.io.files import atomically, write_text
from nnabla_core.io.pictures import Picture, png_of
from nnabla_core.run import pages
from nnabla_core.run.charts import plot_run
from nnabla_core.run.history import Curve
from nnabla_core.run.results import Table, readable
from nnabla_core.run.task import Evaluation

_EARLIER_PICTURES = 4
_LARGEST_SIDE = 1600
_MEANINGS = {
    "swd": "swd is a sliced Wasserstein distance from the real data: lower is better.",
    "frechet": "frechet and kernel are distances in a network's features: lower is better.",
    "floor": "A floor is what other real images score.",
    "copies": "copies is the share of samples that repeat a training picture.",
    "variety": "variety is how far apart the samples are: real pictures have 1.",
}
_CAPTIONS = {
    "nearest": "Above: samples, from the one closest to a training picture to the farthest. "
    "Below: those training pictures."
}


class Report:
    """The writer of report.html and curves.png.

    `changes` are the settings that changed on a resume.
    """

    def __init__(
        self, folder: Path, curves: Mapping[str, Curve], changes: Sequence[Mapping[str, Any]]
    ) -> None:
        self._folder = folder
        self._curves = curves
        self._changes = changes
        self._score_names: Sequence[str] = ()
        # Until its next evaluation, a resumed run shows the results of its last one.
        earlier = _read_page(folder) if curves else ""
        self._scores = _element("article", earlier)
        self._tables = _element("section", earlier)
        self._real = _element("aside", earlier)

    def note_results(self, step: int, evaluation: Evaluation, advice: str) -> None:
        """Show this evaluation's scores and tables from now on."""
        self._score_names = list(evaluation.scores)
        self._scores = _scores(step, evaluation.scores, advice)
        self._tables = _tables(evaluation.tables)

    def note_real(self, picture: Picture) -> None:
        """Show these real examples beside the generated ones from now on."""
        self._real = f"<aside>{_figure(png_of(picture), 'png', 'real', _LARGEST_SIDE)}</aside>"

    def write(self, step: int, config: Experiment, summary: Mapping[str, str]) -> None:
        """`summary` describes the run, and its first three values are the subtitle."""
        title = f"{config.kind}: {self._folder.name}"
        subtitle = " · ".join(f"{key} {value}" for key, value in list(summary.items())[:3])
        latest = {name: readable(curve.last[1]) for name, curve in sorted(self._curves.items())}
        facts = {
            "Run": summary,
            "Latest values": latest,
            "Changed from the defaults": _not_default(config),
        }
        parts = [
            f"<header><h1>{escape(title)}</h1><p>{escape(subtitle)}</p>{self._scores}</header>",
            self._tables,
            *_picture_sections(self._folder, step, self._real),
            self._write_chart(),
            _changes_section(self._changes),
            '<div class="facts">',
            *(f"<div><h2>{h}</h2>{pages.table(rows.items())}</div>" for h, rows in facts.items()),
            "</div><details><summary>All settings. As a file, they repeat the run.</summary>",
            f"<pre>{escape(dump_config(config))}</pre></details>",
            f"<footer>{escape(_versions())}</footer>",
        ]
        write_text(self._folder / "report.html", pages.page(title, parts), protect=False)

    def _write_chart(self) -> str:
        """Write curves.png, and return its part of the page."""
        if not self._curves:
            return ""
        marks = {change["step"] for change in self._changes}
        chart = plot_run(self._curves, self._score_names, marks)
        with atomically(self._folder / "curves.png", protect=False) as partial:
            partial.write_bytes(chart)
        return f"<h2>Curves</h2>{pages.image(chart, 'png', 'Each metric by step')}"


def publish_tables(folder: Path, tables: Sequence[Table]) -> None:
    """Replace the tables in a run's report, for results that arrive after the run has ended."""
    page = _read_page(folder) or _tables([])
    page = page.replace(_element("section", page), _tables(tables))
    write_text(folder / "report.html", page, protect=False)


def sample_files(folder: Path) -> Iterator[tuple[Path, str, int]]:
    """(path, name, step) for each picture from a run's evaluations, by name and then step."""
    for path in sorted(folder.glob("samples/*")):
        match = re.fullmatch(r"([^.].*)-(\d{8})\.(png|gif)", path.name)
        if match:
            yield path, match[1], int(match[2])


def _read_page(folder: Path) -> str:
    path = folder / "report.html"
    return path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""


def _element(tag: str, page: str) -> str:
    """The page's one element of this kind, or an empty one."""
    match = re.search(f"(?s)<{tag}>.*?</{tag}>", page)
    return match[0] if match else f"<{tag}></{tag}>"


def _tables(tables: Sequence[Table]) -> str:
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


def _scores(step: int, scores: Mapping[str, float], advice: str) -> str:
    labels = {name.replace("_", " ").replace("/", ", "): v for name, v in scores.items()}
    cards = (f"<div><dt>{escape(k)}</dt><dd>{readable(v)}</dd></div>" for k, v in labels.items())
    words = {word for name in scores for word in name.split("/")}
    notes = [f"At step {step:,}."] if scores else []
    notes += [text for word, text in _MEANINGS.items() if word in words]
    parts = [
        f'<p class="advice">{escape(advice)}</p>' if advice else "",
        f"<dl>{''.join(cards)}</dl><small>{escape(' '.join(notes))}</small>",
    ]
    return f"<article>{''.join(parts)}</article>"


def _not_default(config: Experiment) -> dict[str, str]:
    fields = type(config).model_fields
    required = {key: getattr(config, key) for key in fields if fields[key].is_required()}
    defaults = leaves(type(config).model_construct(**required))
    values = leaves(config)
    del values["run.dir"], values["run.plan"]
    return {key: str(value) for key, value in values.items() if defaults.get(key) != value}


@lru_cache(maxsize=1)
def _versions() -> str:
    versions = [f"Python {platform.python_version()}", platform.platform(terse=True)]
    for package in ("nnabla-lab", "nnabla", "jax", "numpy"):
        try:
            versions.append(f"{package} {metadata.version(package)}")
        except metadata.PackageNotFoundError:
            versions.append(f"{package} not installed")
    return " · ".join(versions)


def _picture_sections(folder: Path, last_step: int, real: str) -> Iterator[str]:
    """Each series of pictures, with the `real` ones beside the first."""
    series: dict[str, list[Path]] = {}
    for path, name, step in sample_files(folder):
        if step <= last_step:
            series.setdefault(name, []).append(path)
    for name in sorted(series, key=lambda name: name in _CAPTIONS):
        *earlier, latest = series[name]
        yield f"<h2>{escape(name.replace('_', ' ').capitalize())}</h2>"
        if name in _CAPTIONS:
            yield f'<div class="strip">{_sample_figure(latest, _LARGEST_SIDE)}</div>'
            yield f"<small>{escape(_CAPTIONS[name])}</small>"
            continue
        shown = earlier[:: math.ceil(len(earlier) / _EARLIER_PICTURES) or 1]
        small = "".join(_sample_figure(path, 400) for path in shown)
        yield f'<div class="pictures">{_sample_figure(latest, _LARGEST_SIDE)}{real}'
        yield f'<div class="earlier">{small}</div></div>'
        real = ""


def _sample_figure(path: Path, largest_side: int) -> str:
    try:
        caption = f"step {int(path.stem[-8:]):,}"
        return _figure(path.read_bytes(), path.suffix[1:], caption, largest_side)
    except OSError:  # or one damaged picture would stop the run at every evaluation
        return f"<figure><figcaption>{escape(path.name)} is damaged</figcaption></figure>"


def _figure(content: bytes, kind: str, caption: str, largest_side: int) -> str:
    with Image.open(io.BytesIO(content)) as picture, io.BytesIO() as smaller:
        style = "small" if picture.width <= largest_side / 4 else ""  # with crisp pixels
        if kind == "png" and max(picture.size) > largest_side:
            picture.thumbnail((largest_side, largest_side))
            picture.save(smaller, "png")
            content = smaller.getvalue()
    image = pages.image(content, kind, caption)
    return f'<figure class="{style}">{image}<figcaption>{caption}</figcaption></figure>'
