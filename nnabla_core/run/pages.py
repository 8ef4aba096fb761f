"""The parts of a self-contained HTML page. All text that they are given stays text."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

_STYLE = Path(__file__).with_name("report.css").read_text(encoding="utf-8")


def page(title: str, parts: Iterable[str]) -> str:
    """A whole page around `parts`, which are HTML."""
    head = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(title)}</title><style>{_STYLE}</style>",
    ]
    return "\n".join([*head, *parts, "</html>\n"])


def table(
    rows: Iterable[Sequence[str]], columns: Sequence[str] = (), colours: Sequence[str] = ()
) -> str:
    """A table of text. With `colours`, each row begins with a swatch, as in a chart's legend."""
    lines = [f"<tr>{''.join(f'<th>{escape(column)}</th>' for column in columns)}</tr>"]
    for index, row in enumerate(rows):
        cells = [escape(cell) for cell in row]
        if colours:
            cells[0] = (
                f'<span class="swatch" style="background: {colours[index]}"></span>{cells[0]}'
            )
        lines.append(f"<tr>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>")
    return f"<table>{''.join(lines)}</table>"


def image(content: bytes, kind: str, description: str) -> str:
    """An element that holds the content of a png or gif file."""
    data = base64.b64encode(content).decode()
    return f'<img alt="{escape(description)}" src="data:image/{kind};base64,{data}">'
