"""A config key by key: for --help and the manual, for config.yaml, and to compare two."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np
from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from nnabla_core.config.merge import choices_of, rule_of, section_of, sections
from nnabla_core.config.schema import Config, OnResume
from nnabla_core.config.variants import AUTO, LabelledVariants, OneVariant, VariantConfig
from nnabla_core.io.yaml_text import dump_yaml


def plain(value: Any) -> Any:
    """A config or a value as dicts, lists, strings and numbers. Whole numbers stay keys."""
    if isinstance(value, Config):
        return plain(value.model_dump())
    if isinstance(value, (np.ndarray, np.generic)):
        return value.tolist()
    if isinstance(value, Mapping):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    return to_jsonable_python(value)


def dump_config(config: Config) -> str:
    """A config as YAML, which loads as the same config."""
    return dump_yaml(plain(config))


def flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The leaves of nested mappings, as (dotted key, value)."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def leaves(config: Config) -> dict[str, Any]:
    """Every value of a config as plain data, by dotted key. A variant's name is at its own key."""
    return dict(_leaves(config, ""))


def _leaves(value: Any, key: str) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, (Config, Mapping)):
        yield key, plain(value)
        return
    for name, member in dict(value).items():
        if key and name == "name" and isinstance(value, VariantConfig):
            yield key, member
        else:
            yield from _leaves(member, f"{key}.{name}" if key else name)


class Difference(NamedTuple):
    """A key whose values differ. They are plain data, and None where a config lacks the key."""

    key: str
    old: Any
    new: Any
    on_resume: OnResume


def differences(old: Config, new: Config) -> list[Difference]:
    """The keys that differ between two configs of one class."""
    before = leaves(old)
    after = leaves(new)
    marks = {**_marks(old), **_marks(new)}
    marks.update(dict.fromkeys(getattr(new, "free_on_resume", ()), OnResume.FREE))
    return [
        Difference(key, before.get(key), after.get(key), _nearest_mark(key, marks))
        for key in {**before, **after}
        if before.get(key) != after.get(key)
    ]


def _marks(config: Config) -> dict[str, OnResume]:
    return {
        prefix + name: mark
        for prefix, section in sections(config)
        for name, field in type(section).model_fields.items()
        for mark in field.metadata
        if isinstance(mark, OnResume)
    }


def _nearest_mark(key: str, marks: dict[str, OnResume]) -> OnResume:
    """A key's own mark, or else that of the nearest section around it."""
    while key and key not in marks:
        key = key.rpartition(".")[0]
    return marks.get(key, OnResume.REFUSED)


class Key(NamedTuple):
    """One key of a config, as --help describes it."""

    name: str
    default: Any
    choices: tuple[Any, ...]
    meaning: str
    variants: tuple[str, ...] = ()
    """The variants that have this key, if it belongs to variants."""

    @property
    def default_text(self) -> str:
        """The default, as it would be written on the command line."""
        is_text = isinstance(self.default, (str, Path))
        return str(self.default) if is_text else json.dumps(plain(self.default))


def keys_of(
    model: type[BaseModel], defaults: BaseModel | None = None, prefix: str = ""
) -> Iterator[Key]:
    """Every key that a config takes, with those of its variants."""
    for name, field in model.model_fields.items():
        default = field.get_default() if defaults is None else getattr(defaults, name)
        is_required = field.is_required() and defaults is None
        meaning = " ".join((field.description or "").split())
        rule = rule_of(field)
        section = section_of(field)
        if isinstance(rule, LabelledVariants):
            yield from _labelled_keys(rule, prefix + name, default, meaning)
        elif isinstance(rule, OneVariant):
            yield from _variant_keys(rule, prefix + name, default, meaning)
        elif section is not None:
            yield from keys_of(section, None if is_required else default, f"{prefix}{name}.")
        elif not (name == "name" and issubclass(model, VariantConfig)):
            limit = min(_limits(field), default=None)
            meaning += "" if limit is None else f" At most {limit:,}."
            default = "(required)" if is_required else default
            yield Key(prefix + name, default, choices_of(field.annotation), meaning)


def _limits(declared: Any) -> Iterator[int]:
    """The whole-number upper bounds in a field's annotations. A bound of 1 is left out."""
    if isinstance(declared, FieldInfo):
        parts = [declared.annotation, *declared.metadata]
    else:
        parts = list(get_args(declared))
    for part in parts:
        bound = getattr(part, "le", None)
        yield from [bound] if isinstance(bound, int) and bound > 1 else _limits(part)


def _variant_keys(rule: OneVariant, key: str, default: Any, meaning: str) -> Iterator[Key]:
    """The key that chooses a variant, then each variant's keys. A shared key is listed once."""
    names = (*rule.registry.built_in, "module:Class")
    yield Key(key, default.name, (AUTO, *names) if rule.allows_auto else names, meaning)

    variants = dict(rule.registry.built_in)
    if default.variant is not None:
        variants[default.name] = default.variant
    listed: dict[tuple[str, str, str], Key] = {}
    for name, variant in variants.items():
        inherited = (
            dict(default) if name == default.name else default.model_dump(exclude_unset=True)
        )
        for own in keys_of(variant.Config, None, f"{key}."):
            if own.variants:  # of a variant inside this one: they are listed where it stands alone
                continue
            own = own._replace(default=inherited.get(own.name.removeprefix(f"{key}."), own.default))
            identity = (own.name, own.default_text, own.meaning)
            earlier = listed.get(identity, own)
            listed[identity] = own._replace(variants=(*earlier.variants, name))
    yield from listed.values()


def _labelled_keys(rule: LabelledVariants, key: str, default: Any, meaning: str) -> Iterator[Key]:
    names = (*rule.registry.built_in, "module:Class", "null")
    yield Key(f"{key}.LABEL", ", ".join(default) or None, names, meaning)
    variants = {**rule.registry.built_in, **{n: c.variant for n, c in default.items()}}
    for label, variant in variants.items():
        if variant is not None:
            yield from keys_of(variant.Config, default.get(label), f"{key}.{label}.")
