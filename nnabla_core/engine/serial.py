"""A Program as JSON and arrays, and back."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from nnabla_core.engine.program import Node, Program, Update


def to_plain(program: Program, prefix: str = "") -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """(all but the constants, as JSON; the constants, under names that start with `prefix`)."""
    constants = {f"{prefix}{number}": value for number, value in program.constants.items()}
    description = {
        **vars(program),
        "nodes": [{**vars(node), "origin": ""} for node in program.nodes],
        "constants": sorted(program.constants),
    }
    if program.update is not None:
        description["update"] = {**vars(program.update), "programs": []}
        for index, inner in enumerate(program.update.programs):
            inner_description, inner_constants = to_plain(inner, f"{prefix}update/{index}/")
            description["update"]["programs"].append(inner_description)
            constants.update(inner_constants)
    return description, constants


def from_plain(
    description: Mapping[str, Any], constants: Mapping[str, np.ndarray], prefix: str = ""
) -> Program:
    """The program that `to_plain` described."""
    fields = _with_tuples(description)
    fields["nodes"] = tuple(Node(**node) for node in fields["nodes"])
    fields["constants"] = {number: constants[f"{prefix}{number}"] for number in fields["constants"]}
    if fields["update"] is not None:
        programs = tuple(
            from_plain(inner, constants, f"{prefix}update/{index}/")
            for index, inner in enumerate(fields["update"]["programs"])
        )
        fields["update"] = Update(**{**fields["update"], "programs": programs})
    return Program(**fields)


def _with_tuples(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _with_tuples(item) for key, item in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
