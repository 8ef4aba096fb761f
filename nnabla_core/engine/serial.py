"""A Program as JSON and arrays, and back."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from nnabla_core.engine.program import Node, Program, Update


def to_plain(program: Program) -> tuple[dict[str, Any], dict[int, np.ndarray]]:
    """(all but the constants, the constants)."""
    description = {
        **vars(program),
        "nodes": [vars(node) for node in program.nodes],
        "update": program.update and vars(program.update),
        "constants": sorted(program.constants),
    }
    return description, program.constants


def from_plain(description: Mapping[str, Any], constants: Mapping[int, np.ndarray]) -> Program:
    fields = _with_tuples(description)
    fields["nodes"] = tuple(Node(**node) for node in fields["nodes"])
    fields["update"] = fields["update"] and Update(**fields["update"])
    return Program(**{**fields, "constants": dict(constants)})


def _with_tuples(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _with_tuples(item) for key, item in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
