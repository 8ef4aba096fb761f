"""What a search finds and retraining reads: an architecture, and its YAML file."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal, Optional, Union

import yaml
from pydantic import Field, model_validator

from nnabla_core import Config, UserError
from nnabla_core.config.fields import build
from nnabla_core.config.models import Fraction, Natural
from nnabla_core.config.yaml_text import read_yaml
from nnabla_core.files import write_text

MOST_LAYERS, MOST_NODES = 48, 12

Index = Annotated[int, Field(ge=0, strict=True)]
LayerOperation = Literal[
    "conv_3x3", "conv_5x5", "sep_conv_3x3", "sep_conv_5x5", "avg_pool_3x3", "max_pool_3x3"
]
SearchedEdge = Literal[
    "sep_conv_3x3", "sep_conv_5x5", "avg_pool_3x3", "max_pool_3x3", "skip_connect"
]
EdgeOperation = Literal[SearchedEdge, "sep_conv_7x7", "dil_conv_3x3", "dil_conv_5x5"]


class Provenance(Config):
    step: Natural
    shared_weight_accuracy: Fraction
    """On validation images, with the search's weights. It ranks candidates, and is no result."""


class Layer(Config):
    operation: LayerOperation
    skips: tuple[Index, ...] = ()
    """Earlier layers, counted from 0, whose outputs are added to this one's."""


class Macro(Config):
    space: Literal["macro"] = "macro"
    layers: Annotated[tuple[Layer, ...], Field(min_length=1, max_length=MOST_LAYERS)]
    search: Optional[Provenance] = None

    @model_validator(mode="after")
    def _check(self) -> Macro:
        for index, layer in enumerate(self.layers):
            _check_members(f"the skips of layer {index}", layer.skips, range(index))
        return self


class Edge(Config):
    input: Index
    """0 and 1 are the two cells before this one; 2 is the first node, and so on."""
    operation: EdgeOperation


class Cell(Config):
    nodes: Annotated[tuple[tuple[Edge, Edge], ...], Field(min_length=1, max_length=MOST_NODES)]
    """Each node is the sum of two edges."""
    concat: Optional[Annotated[tuple[Index, ...], Field(min_length=1)]] = None
    """The nodes that make the cell's output. By default, those that no other node reads."""

    @model_validator(mode="after")
    def _check(self) -> Cell:
        for number, edges in enumerate(self.nodes, 2):
            for edge in edges:
                _check_members(f"the inputs of node {number}", (edge.input,), range(number))
        _check_members("concat", self.outputs, range(2, len(self.nodes) + 2))
        return self

    @property
    def outputs(self) -> tuple[int, ...]:
        read = {edge.input for edges in self.nodes for edge in edges}
        return self.concat or tuple(n for n in range(2, len(self.nodes) + 2) if n not in read)


class Micro(Config):
    space: Literal["micro"] = "micro"
    normal: Cell
    reduction: Cell
    search: Optional[Provenance] = None


Architecture = Union[Macro, Micro]


def _check_members(what: str, numbers: tuple[int, ...], allowed: range) -> None:
    if len(set(numbers)) < len(numbers) or not set(numbers) <= set(allowed):
        raise ValueError(f"{what} may be only {list(allowed)}, each once; found {list(numbers)}")


def read_architecture(path: Path) -> Architecture:
    content = read_yaml(path)
    space = str(content.get("space")).lower() if isinstance(content, dict) else None
    if space not in ("macro", "micro"):
        found = "" if space in (None, "none") else f", not {space!r:.80}"
        raise UserError(
            f"{path} is no architecture: it needs 'space: macro' or 'space: micro'{found}."
        )
    try:
        return build(Macro, [content]) if space == "macro" else build(Micro, [content])
    except UserError as error:
        raise UserError(f"{path} is not a valid {space} architecture.\n{error}") from None


def write_architecture(architecture: Architecture, path: Path) -> None:
    content = architecture.model_dump(mode="json", exclude_none=True)
    write_text(path, yaml.dump(content, Dumper=_Dumper, sort_keys=False, width=200))


def structure(architecture: Architecture) -> dict[str, Any]:
    """All that decides the network, as JSON."""
    return architecture.model_dump(mode="json", exclude={"search"})


def from_structure(values: dict[str, Any]) -> Architecture:
    return Macro(**values) if values["space"] == "macro" else Micro(**values)


class _Dumper(yaml.SafeDumper):
    """A line for each layer or node."""

    def represent_lines(self, items: list[Any]) -> yaml.SequenceNode:
        numbers = all(isinstance(item, int) for item in items)
        node = self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=numbers)
        for item in node.value:
            item.flow_style = True
        return node


_Dumper.add_representer(list, _Dumper.represent_lines)
