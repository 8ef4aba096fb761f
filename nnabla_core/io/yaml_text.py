"""Read YAML within limits, and write it.

A plain scalar stays text until its field's type is known, because
YAML 1.1 would make `1e-4` a string, `no` a boolean and a folder called `1.10` a number.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import yaml

from nnabla_core.errors import UserError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 32
MAX_VALUES = 20_000


class Text(str):
    """A key or a scalar, with the place where it was written."""

    place: str
    quoted: bool

    def __new__(cls, text: str, place: str = "", quoted: bool = False) -> Text:
        self = super().__new__(cls, text)
        self.place = place
        self.quoted = quoted
        return self

    def guess(self) -> Any:
        """The number or boolean that this looks like, or else the string."""
        if not self.quoted:
            if self.lower() in ("true", "false"):
                return self.lower() == "true"
            if re.fullmatch(r"[-+]?\d{1,30}(_\d{1,30})*", self):
                return int(self)
            if re.fullmatch(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d+)?", self):
                return float(self)
        return str(self)


class _Loader(yaml.SafeLoader):
    """A loader that limits how deeply a file nests."""

    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise yaml.YAMLError(f"it is nested more than {MAX_DEPTH} levels deep")
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


def read_yaml(path: Path) -> Any:
    """A YAML file as dicts, lists and text. `from_arguments` makes a config of them."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) > MAX_BYTES:
        raise UserError(f"{path} is larger than {MAX_BYTES // 1024} KiB, the limit for YAML.")
    return parse_yaml(content, str(path), numbered=True)


def parse_yaml(content: bytes | str, source: str, numbered: bool = False) -> Any:
    """Dicts, lists, Text and None. Bytes may be UTF-8, or UTF-16 with a byte-order mark."""
    try:
        node = yaml.compose(content, _Loader)
    except yaml.reader.ReaderError as error:
        raise UserError(f"{source} is not text ({error.reason}). Save it as UTF-8.") from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if numbered and error.problem_mark else ""
        problem = f"{error.problem}.{_invisible_cause(error.problem_mark)}"
        raise UserError(f"{source}{line} is not valid YAML: {problem}") from error
    except yaml.YAMLError as error:
        raise UserError(f"{source} is not valid YAML: {error}.") from error
    return None if node is None else _Converter(source, numbered).convert(node, 0)


def guessed(value: Any) -> Any:
    """What `read_yaml` gave, with each scalar as the number, boolean or string that it spells."""
    if isinstance(value, dict):
        return {guessed_key(key): guessed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [guessed(item) for item in value]
    return value.guess() if isinstance(value, Text) else value


def guessed_key(key: Any) -> Any:
    """A mapping's key: a whole number if it is written as one, and otherwise a name."""
    if not isinstance(key, Text):
        return key
    return key.guess() if type(key.guess()) is int else str(key)


def dump_yaml(values: Any) -> str:
    """Plain data as YAML that `parse_yaml` reads back as the same."""
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


class _Dumper(yaml.SafeDumper):
    """Quotes the strings, such as 1e3, that would be read back as numbers."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = None if isinstance(Text(text).guess(), str) else "'"
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def _invisible_cause(mark: Any) -> str:
    """Text pasted from a web page or an editor may look right. The parser notices a line late."""
    lines = [] if mark is None else mark.buffer.splitlines()[: mark.line + 1]
    for number, line in list(enumerate(lines, 1))[-2:]:
        for character, name in ("\t", "a tab"), ("\xa0", "a no-break space"):
            if character in line:
                return f" Line {number} has {name}: use plain spaces."
    return ""


class _Converter:
    """Turns YAML nodes into plain data, and limits how far aliases expand."""

    def __init__(self, source: str, numbered: bool) -> None:
        self.source = source
        self.numbered = numbered
        self.values = 0

    def convert(self, node: yaml.Node, depth: int) -> Any:
        self.values += 1
        if self.values > MAX_VALUES or depth > MAX_DEPTH:
            raise UserError(
                f"{self.source} expands to more than {MAX_VALUES} values or {MAX_DEPTH} levels. "
                "Check its anchors and aliases."
            )
        if not re.fullmatch(r"tag:yaml\.org,2002:\w+", node.tag):
            raise UserError(f"{self._place(node)}: the tag {node.tag} is not supported.")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self.convert(item, depth + 1) for item in node.value]
        if node.tag.endswith(":null"):
            return None
        return Text(node.value, self._place(node), quoted=bool(getattr(node, "style", None)))

    def _mapping(self, node: yaml.MappingNode, depth: int) -> dict[Text, Any]:
        own: dict[Text, Any] = {}
        inherited: dict[Text, Any] = {}
        for key_node, value_node in node.value:
            key = self.convert(key_node, depth)
            value = self.convert(value_node, depth)
            if not isinstance(key, Text):
                raise UserError(f"{self._place(key_node)}: a key must be a name.")
            if key_node.tag.endswith(":merge"):
                for base in value if isinstance(value, list) else [value]:
                    if not isinstance(base, dict):
                        raise UserError(f"{key.place}: '<<' needs a mapping to merge.")
                    inherited = {**base, **inherited}
            elif key in own:
                raise UserError(f"{key.place}: the key '{key}' appears twice. Keep one.")
            else:
                own[key] = value
        return {**inherited, **own}

    def _place(self, node: yaml.Node) -> str:
        return f"{self.source}, line {node.start_mark.line + 1}" if self.numbered else self.source
