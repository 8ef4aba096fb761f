"""One page that compares the results of evaluate, score and sample: scores against each key."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from nnabla_core.config import flattened
from nnabla_core.errors import UserError
from nnabla_core.run import charts
from nnabla_core.run.pages import data_url, render
from nnabla_core.run.pages.report import side_by_side
from nnabla_core.run.results import readable

_NOT_SET = "–"
_FOLLOWING_KEYS = ("checkpoint", "generated_data", "sampling.evaluations")  # others decide them
_PROTOCOL = {"extractor", "feature_size", "real_count", "generated_count", "data"}


class _Evaluation(NamedTuple):
    """One JSON file: scores, or the name of a picture beside it, and how they were made."""

    keys: dict[str, str]
    scores: dict[str, float]
    floor: dict[str, float]
    picture: Path | None


def evaluations_page(files: Sequence[Path]) -> str:
    """The page for these JSON files."""
    results = sorted(map(_read, files), key=lambda one: [*map(_in_order, one.keys.values())])
    scored = [result for result in results if result.scores]
    drawn = [(result, result.picture) for result in results if result.picture is not None]
    keys = _differing(scored)
    captioned = _differing([result for result, _ in drawn])
    names = list(dict.fromkeys(name for result in scored for name in result.scores))
    rows = [
        [*(one.keys.get(key, _NOT_SET) for key in keys), *(_cell(one, name) for name in names)]
        for one in scored
    ]
    along = [key for key in keys if key != "seed" and len(_numbers(scored, key)) > 1]
    return render(
        "evaluations.html",
        title="Comparison",
        subtitle=f"{len(results)} results, from {os.path.commonpath([f.parent for f in files])}",
        columns=[*keys, *names],
        rows=rows,
        unlike=[key for key in keys if key in _PROTOCOL],
        charts={key: data_url(_chart(scored, key, keys, names)) for key in along},
        pictures=side_by_side((path, _label(result, captioned)) for result, path in drawn),
    )


def _read(path: Path) -> _Evaluation:
    try:
        record = json.loads(path.read_bytes())
        if "picture" in record:
            return _Evaluation(_as_text(record, "picture"), {}, {}, path.with_suffix(""))
        scores = {name: float(value) for name, value in record["scores"].items()}
        floor = {name: float(value) for name, value in (record["floor"] or {}).items()}
        if "perceptual_path_length" in record:
            scores["perceptual_path_length"] = float(record["perceptual_path_length"].pop("score"))
        return _Evaluation(_as_text(record, "scores", "floor"), scores, floor, None)
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is no result of evaluate, score or a sweep ({error}).") from error


def _as_text(record: dict[str, Any], *left_out: str) -> dict[str, str]:
    keys = flattened({key: value for key, value in record.items() if key not in left_out})
    return {key: value if isinstance(value, str) else json.dumps(value) for key, value in keys}


def _in_order(text: str) -> tuple[float, str]:
    """Sorts numbers by their value, and words after them."""
    with suppress(ValueError):
        return float(text), ""
    return float("inf"), text


def _numbers(results: Sequence[_Evaluation], key: str) -> set[float]:
    values = (_in_order(result.keys.get(key, _NOT_SET)) for result in results)
    return {number for number, word in values if not word}


def _differing(results: Sequence[_Evaluation]) -> list[str]:
    keys = dict.fromkeys(key for result in results for key in result.keys)
    differing = [key for key in keys if len({result.keys.get(key) for result in results}) > 1]
    return [key for key in differing if key not in _FOLLOWING_KEYS] or differing


def _label(result: _Evaluation, keys: Sequence[str]) -> str:
    return ", ".join(f"{key}={result.keys[key]}" for key in keys if key in result.keys)


def _cell(result: _Evaluation, name: str) -> str:
    if name not in result.scores:
        return _NOT_SET
    floor = f" ({readable(result.floor[name])})" if name in result.floor else ""
    return readable(result.scores[name]) + floor


def _chart(results: Sequence[_Evaluation], along: str, keys: list[str], names: list[str]) -> bytes:
    """A panel for each score against one key, with a line for each setting of the other keys."""
    lines: dict[str, list[tuple[float, _Evaluation]]] = {}
    for result in results:
        label = _label(result, [key for key in keys if key != along])
        lines.setdefault(label, []).extend((x, result) for x in _numbers([result], along))
    figure, panels = charts.make_panels(names)
    for axes, name in zip(panels, names):
        axes.set_xlabel(along, fontsize=8, parse_math=False)
        axes.locator_params("x", integer=all(x.is_integer() for x in _numbers(results, along)))
        axes.xaxis.set_major_formatter("{x:.6g}")
        for (label, line), colour in zip(lines.items(), charts.distinct_colours(len(lines))):
            points = sorted((x, one.scores[name]) for x, one in line if name in one.scores)
            if points:
                text = label.replace("$", r"\$")
                axes.plot(*zip(*points), color=colour, marker="o", markersize=3, label=text)
    if len(lines) > 1:
        panels[0].legend(fontsize=7, frameon=False)
    return charts.as_png(figure)
