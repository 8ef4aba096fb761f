"""report.html: one self-contained page with a run's results, pictures, curves and settings."""

from __future__ import annotations

import base64
import io
import math
import platform
import re
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from importlib import metadata
from pathlib import Path

from PIL import Image

from nnabla_core.config.loading import dump_config
from nnabla_core.config.models import Experiment, flattened
from nnabla_core.files import write_text
from nnabla_core.run.charts import plot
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

_STYLE = Path(__file__).with_name("report.css").read_text(encoding="utf-8")


def write_report(
    folder: Path,
    config: Experiment,
    summary: Mapping[str, str],
    evaluation: Evaluation,
    curves: Mapping[str, Curve],
) -> None:
    """`summary` describes the run. Its first three values are the subtitle."""
    title = escape(f"{config.kind}: {folder.name}")
    subtitle = " · ".join(f"{key} {value}" for key, value in list(summary.items())[:3])
    plot(curves, evaluation.scores, folder / "curves.png")
    chart = _data_url((folder / "curves.png").read_bytes(), "png")
    latest = {name: readable(curve.last[1]) for name, curve in sorted(curves.items())}
    facts = {"Run": summary, "Latest values": latest, "Changed from the defaults": _changes(config)}
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title><style>{_STYLE}</style>",
        f"<header><h1>{title}</h1><p>{escape(subtitle)}</p>{_cards(evaluation.scores)}</header>",
        _results(evaluation.tables),
        *_picture_sections(folder / "samples"),
        f'<h2>Curves</h2><img alt="Each metric by step" src="{chart}">',
        '<div class="facts">',
        *(f"<div><h2>{name}</h2>{_table(rows.items())}</div>" for name, rows in facts.items()),
        "</div><details><summary>All settings. As a file, they repeat the run.</summary>",
        f"<pre>{escape(dump_config(config))}</pre></details>",
        f"<footer>{escape(_versions())}</footer></html>\n",
    ]
    write_text(folder / "report.html", "\n".join(parts), protect=False)


def publish_tables(folder: Path, tables: Sequence[Table]) -> None:
    """Replace the tables in a run's report, for results that arrive after the run has ended."""
    path = folder / "report.html"
    page = path.read_text(encoding="utf-8") if path.exists() else _results([])
    page = re.sub("(?s)<section>.*?</section>", lambda _: _results(tables), page)
    write_text(path, page, protect=False)


def _results(tables: Sequence[Table]) -> str:
    parts = (
        f"<h2>{escape(t.title)}</h2>{_table(t.rows, t.columns)}<p>{escape(t.note)}" for t in tables
    )
    return f"<section>{''.join(parts)}</section>"


def _table(rows: Iterable[Sequence[str]], columns: Sequence[str] = ()) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    return f"<table>{row(columns, 'th')}{''.join(row(cells, 'td') for cells in rows)}</table>"


def _cards(scores: Mapping[str, float]) -> str:
    labels = {name.replace("_", " ").replace("/", ", "): v for name, v in scores.items()}
    cards = (f"<div><dt>{escape(k)}</dt><dd>{readable(v)}</dd></div>" for k, v in labels.items())
    groups = {name.partition("/")[0] for name in scores}
    meanings = " ".join(text for name, text in _MEANINGS.items() if name in groups)
    return f"<dl>{''.join(cards)}</dl><small>{escape(meanings)}</small>"


def _changes(config: Experiment) -> dict[str, str]:
    fields = type(config).model_fields
    plain = type(config).model_construct(
        **{k: getattr(config, k) for k in fields if fields[k].is_required()}
    )
    defaults, values = (dict(flattened(c.model_dump(mode="json"))) for c in (plain, config))
    return {k: str(v) for k, v in values.items() if k != "run.dir" and defaults.get(k) != v}


def _versions() -> str:
    versions = [f"Python {platform.python_version()}", platform.platform(terse=True)]
    for package in ("nnabla-lab", "nnabla", "jax", "numpy"):
        try:
            versions.append(f"{package} {metadata.version(package)}")
        except metadata.PackageNotFoundError:
            versions.append(f"{package} not installed")
    return " · ".join(versions)


def _picture_sections(samples: Path) -> list[str]:
    series: dict[str, list[Path]] = {}
    for path in sorted(samples.glob(f"*-{'[0-9]' * 8}.*")):
        if path.suffix in (".png", ".gif") and not path.name.startswith("."):
            series.setdefault(path.stem[:-9], []).append(path)
    parts = []
    for name, (*earlier, latest) in series.items():
        shown = earlier[:: math.ceil(len(earlier) / _EARLIER_PICTURES) or 1]
        parts.append(f"<h2>{escape(name.replace('_', ' ').capitalize())}</h2>")
        parts.append(f'<div class="pictures">{_figure(latest, _LARGEST_SIDE)}')
        parts.append(f'<div class="earlier">{"".join(_figure(p, 400) for p in shown)}</div></div>')
    return parts


def _figure(path: Path, largest_side: int) -> str:
    content = path.read_bytes()
    with Image.open(path) as picture, io.BytesIO() as smaller:
        is_small = picture.width <= largest_side / 8  # so it is shown with crisp pixels
        if path.suffix == ".png":
            picture.thumbnail((largest_side, largest_side))
            picture.save(smaller, "png")
            content = smaller.getvalue()
    return (
        f'<figure class="{"small" * is_small}">'
        f'<img alt="{escape(path.name)}" src="{_data_url(content, path.suffix[1:])}">'
        f"<figcaption>step {int(path.stem[-8:]):,}</figcaption></figure>"
    )


def _data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
