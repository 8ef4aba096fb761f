"""report.html: one page with a run's results, pictures, curves and settings."""

from __future__ import annotations

import io
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from nnabla_core.io.files import write_text
from nnabla_core.run.pages import data_url, render
from nnabla_core.run.results import CHART_FILE, REAL_PICTURE_FILE, Results

_EARLIER_PICTURES = 4
_LARGE_SIDE = 1600
_THUMBNAIL_SIDE = 400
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


class _Figure(NamedTuple):
    """A picture on the page. One that cannot be read has only a caption."""

    caption: str
    url: str = ""
    is_small: bool = False
    """Whether the page enlarges it so much that its pixels should stay crisp."""


class _Series(NamedTuple):
    """The pictures of one name in samples/. A series with an explanation shows only its latest."""

    name: str
    explanation: str
    latest: _Figure
    earlier: list[_Figure]


def write_report_page(folder: Path, results: Results) -> None:
    """Write report.html from a run's results and the pictures in its folder."""
    real = folder / REAL_PICTURE_FILE
    chart = folder / CHART_FILE
    words = {word for name in results.scores for word in name.split("/")}
    page = render(
        "report.html",
        title=f"{results.kind}: {folder.name}",
        results=results,
        meanings=[meaning for word, meaning in _MEANINGS.items() if word in words],
        pictures=list(_series(folder, results.step)),
        real=_figure(real, "real", _LARGE_SIDE) if _is_own(real) else None,
        chart=data_url(chart.read_bytes()) if results.latest and _is_own(chart) else None,
    )
    write_text(folder / "report.html", page, protect=False)


def sample_files(folder: Path) -> Iterator[tuple[Path, str, int]]:
    """(path, name, step) for each picture from a run's evaluations, by name and then step."""
    for path in sorted(folder.glob("samples/*")):
        match = re.fullmatch(r"([^.].*)-(\d{8})\.(png|gif)", path.name)
        if match:
            yield path, match[1], int(match[2])


def side_by_side(pictures: Iterable[tuple[Path, str]]) -> list[_Figure]:
    """Picture files with their captions, for the macro `gallery`."""
    return [_figure(path, caption, _LARGE_SIDE // 2) for path, caption in pictures if _is_own(path)]


def _is_own(path: Path) -> bool:
    """A link in a downloaded run must not put another of the user's files on a page to share."""
    return path.is_file() and not path.is_symlink()


def _series(folder: Path, last_step: int) -> Iterator[_Series]:
    by_name: dict[str, list[tuple[Path, str]]] = {}
    for path, name, step in sample_files(folder):
        if step <= last_step and _is_own(path):
            by_name.setdefault(name, []).append((path, f"step {step:,}"))
    for name in sorted(by_name, key=lambda name: name in _CAPTIONS):
        *earlier, latest = by_name[name]
        stride = max(math.ceil(len(earlier) / _EARLIER_PICTURES), 1)
        shown = [] if name in _CAPTIONS else earlier[::stride]
        thumbnails = [_figure(path, caption, _THUMBNAIL_SIDE) for path, caption in shown]
        yield _Series(name, _CAPTIONS.get(name, ""), _figure(*latest, _LARGE_SIDE), thumbnails)


def _figure(path: Path, caption: str, largest_side: int) -> _Figure:
    kind = path.suffix[1:]
    try:
        content = path.read_bytes()
        with Image.open(io.BytesIO(content)) as picture, io.BytesIO() as smaller:
            is_small = picture.width <= largest_side / 4
            if kind == "png" and max(picture.size) > largest_side:
                picture.thumbnail((largest_side, largest_side))
                picture.save(smaller, "png")
                content = smaller.getvalue()
    except (OSError, Image.DecompressionBombError):  # or it would stop the run at each evaluation
        return _Figure(f"{path.name} is damaged")
    return _Figure(caption, data_url(content, kind), is_small)
