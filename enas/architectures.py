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
    """Write a file with a line for each layer or node."""
    content = structure(architecture)
    if architecture.search is not None:
        content["search"] = architecture.search.model_dump()
    write_text(path, yaml.dump(content, Dumper=_Dumper, sort_keys=False, width=200))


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


class _Dumper(yaml.SafeDumper):
    """Writes each member of a list on one line, and leaves out keys that are not set."""

    def represent_lines(self, items: list[Any]) -> yaml.SequenceNode:
        are_numbers = all(isinstance(item, int) for item in items)
        node = self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=are_numbers)
        for item in node.value:
            item.flow_style = True
        return node

    def represent_set_keys(self, mapping: dict[str, Any]) -> yaml.MappingNode:
        return self.represent_dict({k: value for k, value in mapping.items() if value is not None})


_Dumper.add_representer(list, _Dumper.represent_lines)
_Dumper.add_representer(dict, _Dumper.represent_set_keys)
