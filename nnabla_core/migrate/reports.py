"""Earlier releases kept results only in report.html. Recover report.json from such a page."""

from __future__ import annotations

import base64
import json
import math
import re
from contextlib import suppress
from html import unescape
from pathlib import Path
from typing import Any

from nnabla_core.io.files import atomically, write_text

_BEGINNING = '<!doctype html><html lang="en"><meta charset="utf-8">'
_TEXT = "([^<]*)"  # all text in those pages is escaped
_ROWS = r"<table>((?:</?t[rhd]>[^<]*)*)</table>"
_REAL_PICTURE = r'<aside><figure[^<>]*><img alt="real" src="data:image/png;base64,([\w+/=]*)"'


def upgrade_report(folder: Path) -> None:
    """Store what an old report.html shows. The next evaluation replaces its rounded numbers."""
    path = folder / "report.html"
    page = path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
    if not page.startswith(_BEGINNING):
        return
    with suppress(ValueError, KeyError):  # a damaged page, which the next evaluation replaces
        results = _results(page)
        real = base64.b64decode(_found(_REAL_PICTURE, page))
        if real:
            with atomically(folder / "report-real.png", protect=False) as partial:
                partial.write_bytes(real)
        write_text(folder / "report.json", json.dumps(results), protect=False)


def _results(page: str) -> dict[str, Any]:
    tables = {title: _rows(rows) for title, rows in re.findall(f"<h2>{_TEXT}</h2>{_ROWS}", page)}
    summary = dict(tables["Run"][1:])
    step = summary["step"].split(" ")[0]
    cards = re.findall(f"<dt>{_TEXT}</dt><dd>{_TEXT}</dd>", page)
    return {
        "kind": _found(f"<h1>{_TEXT}", page).partition(":")[0],
        "step": _whole(step),
        "summary": summary,
        "evaluated_step": _whole(_found(r"<small>At step ([\d,]+)", page) or step),
        "scores": {
            unescape(label).replace(", ", "/").replace(" ", "_"): _number(value)
            for label, value in cards
        },
        "advice": _found(f'<p class="advice">{_TEXT}', page),
        "tables": [
            {
                "title": unescape(title),
                "columns": _rows(rows)[0],
                "rows": _rows(rows)[1:],
                "note": unescape(note),
            }
            for title, rows, note in re.findall(f"<h2>{_TEXT}</h2>{_ROWS}<p>{_TEXT}", page)
        ],
        "latest": {name: _number(value) for name, value in tables["Latest values"][1:]},
        "changes": [
            {"step": _whole(after), "key": key, "old": old, "new": new}
            for after, key, old, new in tables.get("Changed on a resume", [])[1:]
        ],
        "not_default": dict(tables["Changed from the defaults"][1:]),
        "config": _found(f"<pre>{_TEXT}", page),
        "versions": _found(f"<footer>{_TEXT}", page),
    }


def _found(pattern: str, page: str) -> str:
    match = re.search(pattern, page)
    return unescape(match[1]) if match else ""


def _rows(table: str) -> list[Any]:
    """The cells of each row. The first row holds the headings, and may be empty."""
    rows = table.split("<tr>")[1:] or [""]
    return [[unescape(cell) for cell in re.findall(f"<t[hd]>{_TEXT}", row)] for row in rows]


def _whole(text: str) -> int:
    return int(text.replace(",", ""))


def _number(text: str) -> float | None:
    value = float(text.replace(",", ""))
    return value if math.isfinite(value) else None
