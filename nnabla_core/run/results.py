"""What a run's report says, as data, and report.json, which stores it."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, Optional

from pydantic import TypeAdapter

from nnabla_core.io.files import write_text
from nnabla_core.io.progress import warn
from nnabla_core.migrate.reports import upgrade_report

RESULTS_FILE = "report.json"
REAL_PICTURE_FILE = "report-real.png"
CHART_FILE = "curves.png"


@dataclass(frozen=True)
class Table:
    """Rows of text under a title, for the report and for printing."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""

    def __str__(self) -> str:
        lines = [self.columns, *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines)]
        body = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
        return "\n".join(
            [self.title, *(f"  {line}" for line in body), *textwrap.wrap(self.note, 96)]
        )


@dataclass(frozen=True)
class Change:
    """A setting that a resume changed after `step`."""

    step: int
    key: str
    old: Any
    new: Any


@dataclass(frozen=True)
class Results:
    """All that report.html shows, apart from pictures. A number that is not finite is None."""

    format_version: Literal[1] = 1
    kind: str = "run"
    step: int = 0
    summary: dict[str, str] = field(default_factory=dict)
    """The run's progress, engine, speed and size. The first three entries are the subtitle."""
    evaluated_step: int = 0
    """The step of `scores`, `advice` and `tables`."""
    scores: dict[str, Optional[float]] = field(default_factory=dict)
    advice: str = ""
    tables: list[Table] = field(default_factory=list)
    latest: dict[str, Optional[float]] = field(default_factory=dict)
    """The last value of each metric."""
    changes: list[Change] = field(default_factory=list)
    not_default: dict[str, str] = field(default_factory=dict)
    """The settings that differ from the defaults."""
    config: str = ""
    """All settings, as YAML."""
    versions: str = ""


def read_results(folder: Path) -> Results:
    """A run's stored results. A missing or damaged file gives empty ones, and stops no run."""
    path = folder / RESULTS_FILE
    if not path.exists():
        upgrade_report(folder)
    if not path.exists():
        return Results()
    try:
        return TypeAdapter(Results).validate_python(json.loads(path.read_bytes()))
    except (ValueError, RecursionError):
        warn(f"{path} is damaged. The report has no scores until the next evaluation.")
        return Results()


def write_results(folder: Path, results: Results) -> None:
    """Store a run's results."""
    write_text(folder / RESULTS_FILE, json.dumps(asdict(results), indent=1), protect=False)


def readable(value: float) -> str:
    """A number with four significant digits, or with all that stand before the point."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"
