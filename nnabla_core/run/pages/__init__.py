"""Self-contained HTML pages. Each is a template that is filled from data, and never read back."""

from __future__ import annotations

import base64
from functools import lru_cache
from typing import Any

import jinja2

from nnabla_core.run.results import readable


def render(template: str, **values: Any) -> str:
    """The page that a file in templates/ makes of these values. All their text stays text."""
    return _environment().get_template(template).render(values)


def data_url(content: bytes, kind: str = "png") -> str:
    """An address that holds the content of a png or gif file."""
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


@lru_cache(maxsize=1)
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = lambda value: "not finite" if value is None else readable(value)
    environment.filters["thousands"] = "{:,}".format
    return environment
