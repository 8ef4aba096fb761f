"""architecture.yaml, which a search writes and retraining reads."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from enas.spaces import SPACES
from enas.spaces.space import Architecture, Space
from nnabla_core import UserError
from nnabla_core.config import from_arguments, read_yaml
from nnabla_core.io import note_input, write_text

ARCHITECTURE_FILE = "architecture.yaml"


def read_architecture(path: Path) -> Architecture:
    """The architecture in a file. The module of a user's own space must be imported already."""
    note_input(path)
    content = read_yaml(path)
    if not isinstance(content, dict) or not isinstance(content.get("space"), str):
        raise UserError(f"{path} is no architecture: it needs 'space: macro' or another space.")
    try:
        return from_structure(content, str(path))
    except UserError as error:
        raise UserError(f"{path} is not a valid architecture.\n{error}") from None


def write_architecture(architecture: Architecture, path: Path) -> None:
    """Write an architecture as YAML, without the keys that are not set."""
    content = architecture.model_dump(mode="json", exclude_none=True)
    write_text(path, yaml.safe_dump(content, default_flow_style=None, sort_keys=False))


def structure(architecture: Architecture) -> dict[str, Any]:
    """All that decides the network, as JSON."""
    return architecture.model_dump(mode="json", exclude={"search"})


def from_structure(values: Mapping[str, Any], source: str = "The checkpoint") -> Architecture:
    """The inverse of `structure`."""
    name = str(values["space"])
    name = name if ":" in name else name.lower()
    return from_arguments(SPACES[name].architecture, source, {**values, "space": name})


def space_of(architecture: Architecture) -> Space:
    """The space from which random rivals of an architecture are drawn."""
    variant = SPACES[architecture.space]
    return variant(variant.Config(name=architecture.space, **architecture.space_keys()))
