"""report.html: one self-contained page with a run's pictures, curves, settings and versions."""

from __future__ import annotations

import base64
import io
import math
import platform
import re
from collections.abc import Mapping, Sequence
from html import escape
from importlib import metadata
from pathlib import Path

from PIL import Image

from nnabla_core.files import atomically, write_text
from nnabla_core.run.history import Curve
from nnabla_core.run.results import Table
from nnabla_core.run.task import Evaluation

_EARLIER_PICTURES = 5
_LARGEST_SIDE = 1600

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; max-width: 1100px;
       margin: 2rem auto; padding: 0 1rem }
h1 { margin-bottom: .5rem } h2 { margin-top: 2rem; border-bottom: 1px solid #dde2e8 }
dl { display: flex; flex-wrap: wrap; gap: .6rem; margin: 0 }
dl div { background: #f2f5f8; border-radius: 6px; padding: .5rem .9rem }
dt, figcaption { color: #5a6675; font-size: 13px } dd { margin: 0; font-size: 17px }
figure { margin: 0 } img { max-width: 100%; display: block }
.latest img { min-width: min(640px, 100%); image-rendering: pixelated }
.earlier { display: grid; grid-template-columns: repeat(5, 1fr); gap: .6rem; margin: .8rem 0 }
.earlier img { width: 100% }
pre { background: #f2f5f8; border-radius: 6px; padding: 1rem; overflow-x: auto; columns: 22rem }
"""


def write_report(
    folder: Path,
    title: str,
    summary: Mapping[str, str],
    evaluation: Evaluation,
    curves: Mapping[str, Curve],
    config: str,
) -> None:
    parts = [f"<h1>{escape(title)}</h1>", _cards(summary), _results(evaluation.tables)]
    parts += _picture_sections(folder / "samples")
    if curves:
        _plot(curves, folder / "curves.png")
        chart = _data_url((folder / "curves.png").read_bytes(), "png")
        latest = {name: f"{curve.last[1]:.4g}" for name, curve in sorted(curves.items())}
        parts += ["<h2>Curves</h2>", f'<img alt="Each metric by step" src="{chart}">']
        parts += ["<h2>Latest values</h2>", _cards(latest)]
    parts += ["<h2>Settings</h2>", f"<pre>{escape(config)}</pre>"]
    parts += ["<h2>Versions</h2>", _cards(_versions())]
    head = (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style>"
    )
    write_text(folder / "report.html", "\n".join([head, *parts, "</html>\n"]))


def publish_tables(folder: Path, tables: Sequence[Table]) -> None:
    """Replace the tables in a run's report, for results that arrive after the run has ended."""
    path = folder / "report.html"
    page = path.read_text(encoding="utf-8") if path.exists() else _results([])
    write_text(path, re.sub("(?s)<section>.*?</section>", lambda _: _results(tables), page))


def _results(tables: Sequence[Table]) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    parts = []
    for table in tables:
        rows = "".join([row(table.columns, "th"), *(row(cells, "td") for cells in table.rows)])
        parts.append(f"<h2>{escape(table.title)}</h2><table>{rows}</table><p>{escape(table.note)}")
    return f"<section>{''.join(parts)}</section>"


def _cards(values: Mapping[str, str]) -> str:
    cards = (f"<div><dt>{escape(k)}</dt><dd>{escape(v)}</dd></div>" for k, v in values.items())
    return f"<dl>{''.join(cards)}</dl>"


def _versions() -> dict[str, str]:
    versions = {"Python": platform.python_version(), "platform": platform.platform(terse=True)}
    for package in ("nnabla-lab", "nnabla", "jax", "numpy"):
        try:
            versions[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            versions[package] = "not installed"
    return versions


def _picture_sections(samples: Path) -> list[str]:
    series: dict[str, list[Path]] = {}
    for path in sorted(samples.glob(f"*-{'[0-9]' * 8}.*")):
        if path.suffix in (".png", ".gif") and not path.name.startswith("."):
            series.setdefault(path.stem[:-9], []).append(path)
    parts = []
    for name, (*earlier, latest) in series.items():
        shown = earlier[:: math.ceil(len(earlier) / _EARLIER_PICTURES) or 1]
        parts.append(f"<h2>{escape(name.replace('_', ' ').capitalize())}</h2>")
        parts.append(f'<div class="latest">{_figure(latest, _LARGEST_SIDE)}</div>')
        parts.append(f'<div class="earlier">{"".join(_figure(p, 400) for p in shown)}</div>')
    return parts


def _figure(path: Path, largest_side: int) -> str:
    content = path.read_bytes()
    if path.suffix == ".png":
        with Image.open(path) as picture, io.BytesIO() as smaller:
            picture.thumbnail((largest_side, largest_side))
            picture.save(smaller, "png")
            content = smaller.getvalue()
    return (
        f'<figure><img alt="{escape(path.name)}" src="{_data_url(content, path.suffix[1:])}">'
        f"<figcaption>step {int(path.stem[-8:]):,}</figcaption></figure>"
    )


def _data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _plot(curves: Mapping[str, Curve], path: Path) -> None:
    """Metrics named group/name share their group's panel."""
    from matplotlib.figure import Figure  # slow to import, and not needed before the first step

    panels: dict[str, list[str]] = {}
    for name in sorted(curves):
        panels.setdefault(name.split("/")[0], []).append(name)
    columns = min(len(panels), 3)
    rows = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(3.8 * columns, 2.7 * rows), layout="tight")
    for index, (title, names) in enumerate(panels.items()):
        axes = figure.add_subplot(rows, columns, index + 1)
        for name in names:
            steps, values = zip(*curves[name].points())
            marker = "o" if len(steps) < 30 else ""
            label = name.partition("/")[2].replace("$", r"\$")
            axes.plot(steps, values, linewidth=1.2, marker=marker, markersize=3, label=label)
        axes.set_title(title.replace("_", " "), loc="left", fontsize=10, parse_math=False)
        axes.set_xlabel("step", fontsize=8)
        axes.locator_params(nbins=5)
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        if names != [title]:
            axes.legend(fontsize=8, frameon=False)
    with atomically(path) as partial:
        figure.savefig(partial, format="png", dpi=120)
