"""Decide which variant a field's settings choose, and which of their keys are meant for it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from nnabla_core.config.layers import Layer, Origin, Setting
from nnabla_core.config.values import plain, typed
from nnabla_core.config.variants import AUTO, Choice, Registry, Variant, VariantConfig
from nnabla_core.errors import UserError
from nnabla_core.io.progress import warn


class Chosen(NamedTuple):
    """The variant that a field's settings name last."""

    name: str
    variant: type[Variant] | None
    """None for auto, and for a module that may not be imported."""
    layer: Layer
    """The layer that turned from another variant to this one."""


def labelled(key: str, group: list[Setting]) -> dict[str, list[Setting]]:
    """The settings of each variant, in a field that holds several. null removes a label."""
    members: dict[str, list[Setting]] = {}
    for setting in group:
        if setting.path:
            settings = [setting]
        elif setting.holds_keys or setting.value is None:
            settings = list(setting.members()) if setting.holds_keys else []
            if setting.replaces or setting.value is None:
                members.clear()
        else:
            raise UserError(
                f"{setting.place}: '{key}' holds several variants, so give this one a label: "
                f"{key}.mine={setting.value}."
            )
        for member in settings:
            label = member.path[0]
            if member.path == (label,) and member.value is None:
                members.pop(label, None)
            else:
                members.setdefault(label, []).append(member.descended())
    return members


def choose(
    choice: Choice, key: str, group: list[Setting], label: str | None
) -> tuple[Chosen, list[Setting]]:
    """Split a field's settings into the variant that they name, and its keys."""
    names: list[Setting] = []
    keys: list[Setting] = []
    for setting in _opened(group):
        is_name = setting.path in ((), ("name",), (choice.registry.tag,))
        (names if is_name else keys).append(setting)
    if not names:  # only under a label, which then is the name
        names.append(replace(group[0], value=label))

    spelled = [_spelling(choice, setting.value) for setting in names]
    first = len(names) - 1
    while first and spelled[first - 1] == spelled[-1]:
        first -= 1
    naming = names[first:]
    try:
        variant = _class_of(choice, spelled[-1], naming)
    except UserError as error:
        raise UserError(f"{names[-1].place}: {key}: {error}") from None
    return Chosen(spelled[-1], variant, naming[0].layer), keys


def keys_for(
    registry: Registry[Any],
    chosen: Chosen,
    keys: list[Setting],
    prefix: str,
    layers: Sequence[Layer],
) -> Iterator[Setting]:
    """The keys that the chosen variant should get. One of another variant is refused.

    That is unless it was meant for the variant that a later layer replaced, or is at its default,
    as in the config files of earlier releases, which list the keys of all variants.
    """
    for setting in keys:
        name = setting.path[0]
        if setting.only_for not in (None, chosen.name):
            continue
        owners = {n: v for n, v in registry.built_in.items() if name in v.Config.model_fields}
        is_superseded = layers.index(setting.layer) < layers.index(chosen.layer)
        if _is_taken(chosen, setting, prefix, bool(owners)):
            yield setting
        elif is_superseded or any(_is_default(owner, setting) for owner in owners.values()):
            continue
        elif setting.former_key is None:
            raise UserError(_not_a_key(registry, chosen, setting, prefix, list(owners)))
        elif setting.layer.origin is not Origin.STORED:  # earlier releases accepted it
            warn(f"{setting.former_key} has no effect on the {registry.kind} {chosen.name}.")


def _opened(group: list[Setting]) -> Iterator[Setting]:
    for setting in group:
        if setting.path or not setting.holds_keys:
            yield setting
            continue
        if isinstance(setting.value, VariantConfig):
            yield setting  # it names its own class
        for member in setting.members():
            if not (isinstance(setting.value, VariantConfig) and member.path == ("name",)):
                yield member


def _spelling(choice: Choice, value: Any) -> str:
    """A variant's name, from a name in any letter case, a class, or its settings."""
    if isinstance(value, VariantConfig):
        return value.name or _spelling(choice, value.variant)
    if isinstance(value, type):
        return choice.registry.name_of(value)
    if value is None:
        return AUTO if choice.allows_auto else "null"
    name = str(value) if ":" in str(value) else str(value).lower()
    means_auto = choice.allows_auto and name == "none" and name not in choice.registry.built_in
    return AUTO if means_auto else name


def _class_of(choice: Choice, name: str, naming: list[Setting]) -> type[Variant] | None:
    for setting in reversed(naming):
        given = getattr(setting.value, "variant", setting.value)
        if isinstance(given, type):
            return choice.registry.checked(given)
    if name == AUTO and choice.allows_auto:
        return None
    return choice.registry.find(name, may_import=any(setting.may_import for setting in naming))


def _is_taken(chosen: Chosen, setting: Setting, prefix: str, is_built_in_key: bool) -> bool:
    if chosen.variant is None:
        return chosen.name != AUTO or is_built_in_key
    config = chosen.variant.Config
    name = setting.path[0]
    if setting.former_key not in (None, prefix + name, *config.former_keys):
        return False
    return name in config.model_fields or name in config.former_names


def _is_default(owner: type[Variant], setting: Setting) -> bool:
    field = owner.Config.model_fields[setting.path[0]]
    return bool(plain(typed(setting.value, field.annotation)) == plain(field.get_default()))


def _not_a_key(
    registry: Registry[Any], chosen: Chosen, setting: Setting, prefix: str, owners: list[str]
) -> str:
    start = f"{setting.place}: {prefix}{setting.path[0]} does not apply to {chosen.name}"
    if owners:
        return f"{start}; it is a key of {' and '.join(owners)}. Remove it."
    fields = chosen.variant.Config.model_fields if chosen.variant else {}
    own = [name for name in fields if name != "name"]
    if not own:
        return f"{start}. See --help for the keys of each {registry.kind}."
    return f"{start}, whose keys are {', '.join(own)}."
