"""List a config's keys, for --help, for the manual, and to suggest one for a mistyped key."""

from __future__ import annotations

import json
from collections.abc import Iterator
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any, NamedTuple

from nnabla_core.config.base import Config
from nnabla_core.config.former import moved_keys
from nnabla_core.config.layers import Setting
from nnabla_core.config.values import choices_of, plain
from nnabla_core.config.variants import AUTO, Choice, VariantConfig, choice_of, section_of

_SIMILAR = 0.75
"""The least likeness, by difflib's ratio, of a name that is worth suggesting."""


class Key(NamedTuple):
    """One key of a config, as --help describes it."""

    name: str
    default: Any
    choices: tuple[Any, ...]
    meaning: str
    variants: tuple[str, ...] = ()
    """The variants that have this key, if it belongs to variants."""
    successor: str | None = None
    """For a key of an earlier release, its name today."""

    @property
    def default_text(self) -> str:
        """The default, as it would be written on the command line."""
        is_text = isinstance(self.default, (str, Path))
        return str(self.default) if is_text else json.dumps(plain(self.default))


def keys_of(model: type[Config], defaults: Config | None = None) -> Iterator[Key]:
    """Every key that a config takes: its own, those of its variants, and former ones."""
    yield from _section_keys(model, defaults, "")
    for former, moved in moved_keys(model).items():
        if former != moved.key:
            yield _former_key(former, moved.key)


def unknown_key(
    root: type[Config], section: type[Config], prefix: str, name: str, setting: Setting
) -> str:
    """The message for a key that does not exist. It suggests one only if that is similar."""
    written = ".".join([prefix + name, *setting.path])
    known = [key.name for key in keys_of(root)]
    known += [key.name for key in _section_keys(section, None, prefix)]
    if setting.holds_keys:
        known += sorted({key.rpartition(".")[0] for key in known} - {""})
    start = f"{setting.place}: there is no key '{written}'."
    similar = [key for key in known if _last_names_are_similar(written.lower(), key)]
    if similar:
        nearest = max(similar, key=lambda key: _likeness(written.lower(), key))
        return f"{start} Did you mean '{nearest}'? See --help."
    if prefix:
        return f"{start} The keys of {prefix[:-1]} are {', '.join(section.model_fields)}."
    return f"{start} See --help."


def _last_names_are_similar(written: str, key: str) -> bool:
    ours = written.rpartition(".")[2]
    theirs = key.rpartition(".")[2]
    return _likeness(ours, theirs) >= _SIMILAR or ours in theirs.split("_")


def _likeness(first: str, second: str) -> float:
    return SequenceMatcher(None, first, second).ratio()


def _section_keys(model: type[Config], defaults: Config | None, prefix: str) -> Iterator[Key]:
    for name, field in model.model_fields.items():
        default = field.get_default() if defaults is None else getattr(defaults, name)
        is_required = field.is_required() and defaults is None
        meaning = " ".join((field.description or "").split())
        choice = choice_of(field)
        section = section_of(field)
        if choice is not None and choice.holds_several:
            yield from _labelled_keys(choice, prefix + name, default, meaning)
        elif choice is not None:
            yield from _chosen_keys(choice, prefix + name, default, meaning)
        elif section is not None:
            yield from _section_keys(section, None if is_required else default, f"{prefix}{name}.")
        elif not (name == "name" and issubclass(model, VariantConfig)):
            default = "(required)" if is_required else default
            yield Key(prefix + name, default, choices_of(field.annotation), meaning)
    for former, successor in model.former_names.items():
        yield _former_key(prefix + former, prefix + successor)


def _former_key(former: str, successor: str) -> Key:
    return Key(former, None, (), f"A former name of {successor}.", successor=successor)


def _chosen_keys(choice: Choice, key: str, default: VariantConfig, meaning: str) -> Iterator[Key]:
    """The key that chooses a variant, then the keys of each. Equal ones are listed once."""
    registry = choice.registry
    names = (*registry.built_in, "module:Class")
    choosing_key = key if registry.tag == "name" else f"{key}.{registry.tag}"
    yield Key(choosing_key, default.name, (AUTO, *names) if choice.allows_auto else names, meaning)

    variants = dict(registry.built_in)
    if default.variant is not None:
        variants[default.name] = default.variant
    listed: dict[tuple[str, str, str], Key] = {}
    for name, variant in variants.items():
        for own in _section_keys(variant.Config, None, f"{key}."):
            field = own.name.removeprefix(f"{key}.")
            if field in dict(default) and (
                name == default.name or field in default.model_fields_set
            ):
                own = own._replace(default=getattr(default, field))
            identity = (own.name, own.default_text, own.meaning)
            earlier = listed.get(identity, own)
            listed[identity] = own._replace(variants=(*earlier.variants, name))
    yield from listed.values()


def _labelled_keys(
    choice: Choice, key: str, default: dict[str, VariantConfig], meaning: str
) -> Iterator[Key]:
    names = (*choice.registry.built_in, "module:Class", "null")
    yield Key(f"{key}.LABEL", ", ".join(default) or None, names, meaning)
    variants = {**choice.registry.built_in, **{n: c.variant for n, c in default.items()}}
    for label, variant in variants.items():
        if variant is not None:
            yield from _section_keys(variant.Config, default.get(label), f"{key}.{label}.")
