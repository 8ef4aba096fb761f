"""What a run stored, in the form that a migration changes in place."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, MutableMapping
from dataclasses import dataclass
from typing import Any

from nnabla_core.io.yaml_text import guessed


class StoredKeys:
    """A stored config by dotted key. `optimizer: adam` counts as `optimizer: {name: adam}`."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.values = values

    def __contains__(self, key: str) -> bool:
        section, name = self._find(key)
        return name in section

    def get(self, key: str, default: Any = None) -> Any:
        """The value of a key as plain data, or `default` if the run did not store the key."""
        section, name = self._find(key)
        return guessed(section.get(name, default))

    def set(self, key: str, value: Any) -> None:
        """Give a key this value."""
        *parents, name = key.split(".")
        section = self.values
        for parent in parents:
            section[parent] = _as_section(section.get(parent))
            section = section[parent]
        section[name] = value

    def imply(self, values: Mapping[str, Any]) -> None:
        """Give each key that the run did not store the value that it was trained with."""
        for key, value in values.items():
            if key not in self:
                self.set(key, value)

    def rename(self, names: Mapping[str, str]) -> None:
        """Move the value of each old key that is stored to its new key."""
        for old, new in names.items():
            section, name = self._find(old)
            if name in section:
                self.set(new, section.pop(name))

    def drop(self, keys: Iterable[str]) -> None:
        """Remove those of these keys and sections that are stored."""
        for key in keys:
            section, name = self._find(key)
            section.pop(name, None)

    def _find(self, key: str) -> tuple[dict[str, Any], str]:
        """The section that holds a key, or an empty one, and the key's name in it."""
        *parents, name = key.split(".")
        section = self.values
        for parent in parents:
            section = _as_section(section.get(parent))
        return section, name


def _as_section(value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        return value
    return {"name": value} if isinstance(value, str) else {}


@dataclass
class StoredRun:
    """The contents of a checkpoint. `state` and `task` are empty if only its header was read."""

    version: int
    """The format version of the file."""
    keys: StoredKeys
    """The run's config, which is up to date already."""
    facts: dict[str, Any]
    notes: dict[str, Any]
    state: MutableMapping[str, Any]
    """The engine's arrays, by full name."""
    task: MutableMapping[str, Any]
    """The task's arrays. A large one is read from the file only when it is looked up."""
