"""Keys of earlier releases, which keep working in files, commands and Python."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from operator import attrgetter
from types import SimpleNamespace
from typing import Any, NamedTuple

from nnabla_core.config.base import FORMER_VALUES, Config
from nnabla_core.config.layers import Setting
from nnabla_core.config.variants import Choice, choice_of, section_of


class MovedKey(NamedTuple):
    """A former key that now belongs to a variant."""

    field: str
    """The dotted key of the field that holds the variant."""
    label: str | None
    """The variant's label, in a field that holds several."""
    name: str
    """The key's name in the variant's config."""
    default: Any

    @property
    def key(self) -> str:
        return ".".join(part for part in (self.field, self.label, self.name) if part)


def variant_fields(model: type[Config], prefix: str = "") -> Iterator[tuple[str, Choice]]:
    """Each field that holds variants, at any depth, as (dotted key, its mark)."""
    for name, field in model.model_fields.items():
        choice = choice_of(field)
        section = section_of(field)
        if choice is not None:
            yield prefix + name, choice
        elif section is not None:
            yield from variant_fields(section, f"{prefix}{name}.")


@cache
def moved_keys(model: type[Config]) -> dict[str, MovedKey]:
    """The former keys that the built-in variants of a whole config claim."""
    moved = {}
    for field, choice in variant_fields(model):
        for short_name, variant in choice.registry.built_in.items():
            label = short_name if choice.holds_several else None
            for former, name in variant.Config.former_keys.items():
                default = variant.Config.model_fields[name].get_default()
                moved[former] = MovedKey(field, label, name, default)
    return moved


def renamed(
    settings: Iterable[Setting], names: Mapping[str, str], to_variants: bool = False
) -> Iterator[Setting]:
    """The settings under today's keys. `names` maps each former key to its successor."""
    for setting in settings:
        key = ".".join(setting.path)
        former = next((old for old in names if f"{key}.".startswith(f"{old}.")), None)
        if former is not None:
            path = tuple((names[former] + key.removeprefix(former)).split("."))
            yield replace(setting, path=path, former_key=former if to_variants else None)
        elif isinstance(setting.value, Mapping) and _leads_to(key, names):
            yield from renamed(setting.members(), names, to_variants)
        elif setting.value is not None or not _leads_to(key, names):  # else an empty section
            yield setting


def _leads_to(section: str, keys: Iterable[str]) -> bool:
    return any(key.startswith(f"{section}.") for key in keys)


def attach_former_values(config: Config) -> None:
    """Let `config.td3.delay` still read what is now `config.algorithm.delay`."""
    for former, moved in moved_keys(type(config)).items():
        chosen = attrgetter(moved.field)(config)
        if moved.label is not None:
            chosen = chosen.get(moved.label)
        if former != moved.key:
            _attach(config, former.split("."), getattr(chosen, moved.name, moved.default))


def _attach(config: Config, path: list[str], value: Any) -> None:
    name, *rest = path
    attributes = config.__dict__
    if name in type(config).model_fields:
        if rest:
            attributes[name] = attributes[name].model_copy()  # a default section is shared
            _attach(attributes[name], rest, value)
        return
    former = dict(attributes.get(FORMER_VALUES, {}))
    if rest:  # a section that is gone
        siblings = vars(former.get(name, SimpleNamespace()))
        value = SimpleNamespace(**{**siblings, rest[0]: value})
    attributes[FORMER_VALUES] = {**former, name: value}
