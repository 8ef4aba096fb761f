"""Layers of settings, such as a preset, a file and a command line, and the settings in them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

from nnabla_core.config.base import Config
from nnabla_core.config.variants import VariantConfig
from nnabla_core.io.yaml_text import Text


class Origin(Enum):
    """Who wrote a layer."""

    DEFAULT = auto()
    PRESET = auto()
    STORED = auto()
    """A run's files, or a config that exists already. It may not import modules."""
    CONSTRUCTOR = auto()
    """Values given to a config's class. These may come from a checkpoint, so neither may they."""
    USER = auto()


@dataclass(frozen=True, eq=False)
class Layer:
    """Settings from one source. Later layers change earlier ones."""

    values: Mapping[Any, Any] | Config
    origin: Origin
    place: str = ""
    """What a message calls the source, where a key does not know its own line."""
    may_repeat: bool = False
    """On a command line a key may come twice, and the last one holds."""


@dataclass(frozen=True)
class Setting:
    """One value, on its way down from a layer to the field that takes it."""

    path: tuple[str, ...]
    """The rest of its key, below the section that it has reached."""
    value: Any
    layer: Layer
    place: str
    is_given: bool
    """Whether the user set it explicitly."""
    replaces: bool = False
    """Whether a mapping takes the place of earlier ones, instead of adding to them."""
    former_key: str | None = None
    """The key of an earlier release, if that is what was written."""
    only_for: str | None = None
    """A variant's own default is of no use to another variant."""

    @staticmethod
    def whole(layer: Layer, path: tuple[str, ...] = (), value: Any = None) -> Setting:
        """A whole layer as one setting; or with `path`, that value in the layer."""
        is_given = layer.origin not in (Origin.DEFAULT, Origin.PRESET)
        return Setting(path, value if path else layer.values, layer, layer.place, is_given)

    @property
    def may_import(self) -> bool:
        return self.layer.origin in (Origin.PRESET, Origin.USER)

    @property
    def holds_keys(self) -> bool:
        return isinstance(self.value, (Mapping, Config))

    def descended(self) -> Setting:
        """The same setting, seen from the section that its first name leads to."""
        return replace(self, path=self.path[1:])

    def members(self) -> Iterator[Setting]:
        """A setting for each key in this one's mapping or config."""
        if isinstance(self.value, Config):
            yield from self._fields(self.value)
            return
        for key, value in self.value.items():
            place = key.place if isinstance(key, Text) else self.place
            path = (*self.path, *str(key).split("."))
            replaces = self.layer.origin is Origin.STORED
            yield replace(self, path=path, value=value, place=place, replaces=replaces)

    def _fields(self, config: Config) -> Iterator[Setting]:
        for name, value in config:
            is_set = name in config.model_fields_set
            is_own_default = isinstance(config, VariantConfig) and not is_set
            yield replace(
                self,
                path=(*self.path, name),
                value=value,
                is_given=self.is_given and is_set,
                replaces=True,
                only_for=str(config) if is_own_default else None,
            )


def by_first_name(settings: Iterable[Setting]) -> dict[str, list[Setting]]:
    """Sort settings among a section's keys, keeping their order."""
    groups: dict[str, list[Setting]] = {}
    for setting in settings:
        groups.setdefault(setting.path[0], []).append(setting.descended())
    return groups
