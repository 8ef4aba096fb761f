"""Compare two configs key by key, and say what each change means for a run that has begun."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from nnabla_core.config.base import Config, flattened
from nnabla_core.config.types import OnResume
from nnabla_core.config.values import plain
from nnabla_core.config.variants import choice_of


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
    marks = {**dict(_marks(old, "")), **dict(_marks(new, ""))}
    marks.update(dict.fromkeys(getattr(new, "free_on_resume", ()), OnResume.FREE))
    return [
        Difference(key, before.get(key), after.get(key), _nearest_mark(key, marks))
        for key in {**before, **after}
        if before.get(key) != after.get(key)
    ]


def leaves(config: Config) -> dict[str, Any]:
    """Every value of a config as plain data, by dotted key. A variant's name is at its own key."""
    values = {}
    for name, value in config:
        field = type(config).model_fields.get(name)
        choice = None if field is None else choice_of(field)
        if choice is None:
            values[name] = leaves(value) if isinstance(value, Config) else plain(value)
            continue
        labelled = value if choice.holds_several else {"": value}
        for label, variant in labelled.items():
            key = f"{name}.{label}".rstrip(".")
            keys = leaves(variant)
            tag = choice.registry.tag
            values[key if tag == "name" else f"{key}.{tag}"] = keys.pop("name")
            values.update({f"{key}.{own}": own_value for own, own_value in keys.items()})
    return dict(flattened(values))


def _marks(value: Any, prefix: str) -> Iterator[tuple[str, OnResume]]:
    if isinstance(value, dict):
        for label, member in value.items():
            yield from _marks(member, f"{prefix}{label}.")
    elif isinstance(value, Config):
        for name, field in type(value).model_fields.items():
            yield from ((prefix + name, m) for m in field.metadata if isinstance(m, OnResume))
            yield from _marks(getattr(value, name), f"{prefix}{name}.")


def _nearest_mark(key: str, marks: dict[str, OnResume]) -> OnResume:
    """A key's own mark, or else that of the nearest section around it."""
    while key and key not in marks:
        key = key.rpartition(".")[0]
    return marks.get(key, OnResume.REFUSED)
