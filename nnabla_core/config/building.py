"""Build a checked config from layers of settings, with errors that name the file and line."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from nnabla_core.config.base import FORMER_VALUES, RESOLVED, C, Config
from nnabla_core.config.choosing import Chosen, choose, keys_for, labelled
from nnabla_core.config.fields import unknown_key
from nnabla_core.config.former import moved_keys, renamed, variant_fields
from nnabla_core.config.layers import Layer, Origin, Setting, by_first_name
from nnabla_core.config.values import takes_mapping, typed, typed_key
from nnabla_core.config.variants import (
    Choice,
    PendingConfig,
    Registry,
    Variant,
    VariantConfig,
    choice_of,
    section_of,
)
from nnabla_core.errors import UserError
from nnabla_core.io.yaml_text import Text, parse_yaml

_DEFAULTS = Layer({}, Origin.DEFAULT, "the defaults")


def build(model: type[C], layers: Sequence[Layer]) -> C:
    """The model's defaults, changed by each layer in turn."""
    builder = _Builder(model, layers)
    return builder.validated(model, builder.values(), "")


def from_arguments(model: type[C], source: str, arguments: Mapping[str, Any]) -> C:
    """A config from a function's arguments or a file's keys, with a command's messages."""
    return build(model, [Layer(arguments, Origin.USER, source)])


def stored_config(model: type[C], text: str) -> C:
    """A config from the YAML in a checkpoint. No module is imported for it."""
    return build(model, [Layer(parse_yaml(text, "the checkpoint's config") or {}, Origin.STORED)])


def constructor_values(model: type[Config], values: dict[str, Any]) -> dict[str, Any]:
    """A constructor's arguments under today's keys, with their variants chosen."""
    if not model.former_names and not any(variant_fields(model)):
        return values
    layer = Layer(values, Origin.CONSTRUCTOR, model.__name__)
    return _Builder(model, [layer], section_defaults=False).values()


def build_variant(
    registry: Registry[Any], name: str, variant: type[Variant], pending: PendingConfig
) -> VariantConfig:
    """The settings of a variant whose class has become known."""
    layer = Layer(pending, Origin.USER, f"The {registry.kind}'s settings")
    builder = _Builder(Config, [layer])
    keys = [key for key in Setting.whole(layer).members() if key.path != ("name",)]
    keys = [replace(key, only_for=None) for key in keys]
    return builder.variant(Choice(registry), Chosen(name, variant, layer), keys, "")


class _Builder:
    """Hands settings down from section to section, and remembers where each was written."""

    def __init__(
        self, root: type[Config], layers: Sequence[Layer], section_defaults: bool = True
    ) -> None:
        self.root = root
        self.layers = [_DEFAULTS, *layers]
        self.section_defaults = section_defaults
        self.places: dict[str, str] = {}
        self.given: set[str] = set()

    def values(self) -> dict[str, Any]:
        """What to give the root's constructor."""
        settings = [member for layer in self.layers for member in Setting.whole(layer).members()]
        successors = {former: moved.key for former, moved in moved_keys(self.root).items()}
        return self._section(self.root, list(renamed(settings, successors, to_variants=True)), "")

    def validated(self, model: type[C], values: dict[str, Any], prefix: str) -> C:
        """The config of these values, which knows which of its keys were given."""
        try:
            config = model.model_validate(values, context=RESOLVED)
        except ValidationError as error:
            problems = dict.fromkeys(self._explain(problem, prefix) for problem in error.errors())
            raise UserError("\n".join(problems)) from None
        self._mark_given(config, prefix)
        return config

    def variant(
        self, choice: Choice, chosen: Chosen, keys: list[Setting], prefix: str
    ) -> VariantConfig:
        """The checked settings of the variant that was chosen."""
        keys = list(keys_for(choice.registry, chosen, keys, prefix, self.layers))
        if chosen.variant is None:
            model: type[VariantConfig] = PendingConfig
            values = self._pending(choice.registry, keys, prefix)
        else:
            model = chosen.variant.Config
            values = self._section(model, keys, prefix)
        config = self.validated(model, {**values, "name": chosen.name}, prefix)
        config.__dict__[FORMER_VALUES] = {choice.registry.tag: chosen.name}
        return config

    def _section(self, model: type[Config], settings: list[Setting], prefix: str) -> dict[str, Any]:
        settings = _with_former_defaults(model, settings)
        groups = by_first_name(renamed(settings, model.former_names))
        for name, group in groups.items():
            if name not in model.model_fields:
                raise UserError(unknown_key(self.root, model, prefix, name, group[0]))
            self._note(prefix + name, group)

        values: dict[str, Any] = {}
        for name, field in model.model_fields.items():
            key = prefix + name
            group = groups.get(name, [])
            default = replace(Setting.whole(_DEFAULTS), value=field.default)
            choice = choice_of(field)
            section = section_of(field)
            has_default = self.section_defaults and isinstance(field.default, Config)
            if choice is not None and choice.holds_several:
                members = labelled(key, [default, *group])
                values[name] = {
                    label: self._one_variant(choice, f"{key}.{label}", own, label)
                    for label, own in members.items()
                }
            elif choice is not None:
                values[name] = self._one_variant(choice, key, [default, *group])
            elif section is not None and (group or has_default):
                if has_default:
                    group = [default, *group]
                values[name] = self._section(section, list(_opened(section, key, group)), f"{key}.")
            elif group and takes_mapping(field.annotation):
                values[name] = _merged(key, group)
            elif group:
                values[name] = typed(self._last(model, prefix, name, group), field.annotation)
        return values

    def _one_variant(
        self, choice: Choice, key: str, group: list[Setting], label: str | None = None
    ) -> VariantConfig:
        self._note(key, group)
        chosen, keys = choose(choice, key, group, label)
        return self.variant(choice, chosen, keys, f"{key}.")

    def _pending(self, registry: Registry[Any], keys: list[Setting], prefix: str) -> dict[str, Any]:
        """Keys whose class is unknown are read as the built-in variants would read them."""
        types = {
            name: field.annotation
            for variant in registry.built_in.values()
            for name, field in variant.Config.model_fields.items()
        }
        values: dict[str, Any] = {}
        for name, group in by_first_name(keys).items():
            self._note(prefix + name, group)
            values[name] = typed(group[-1].value, types.get(name, Any))
        return values

    def _last(self, model: type[Config], prefix: str, name: str, group: list[Setting]) -> Any:
        for setting in group:
            if setting.path:
                raise UserError(unknown_key(self.root, model, prefix, name, setting))
        _refuse_repeats(prefix + name, group)
        return group[-1].value

    def _note(self, key: str, group: list[Setting]) -> None:
        self.places[key] = group[-1].place
        if any(setting.is_given for setting in group):
            self.given.add(key)

    def _mark_given(self, config: Config, prefix: str) -> None:
        config.model_fields_set.intersection_update(
            name for name, _ in config if prefix + name in self.given
        )
        for name, field in type(config).model_fields.items():
            if section_of(field) is not None:
                self._mark_given(getattr(config, name), f"{prefix}{name}.")

    def _explain(self, problem: Any, prefix: str) -> str:
        message = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        dotted = prefix + ".".join(str(part) for part in problem["loc"])
        if problem["type"] == "missing" and isinstance(problem["loc"][-1], str):
            return f"The key '{dotted}' is required: add {dotted}=..."
        known = [key for key in self.places if f"{dotted}.".startswith(f"{key}.")]
        is_about_a_section = isinstance(problem["input"], dict) and problem["type"] == "value_error"
        if not known or is_about_a_section:
            return f"{message}."
        given = "empty" if problem["input"] is None else f"{problem['input']!r:.80}"
        return f"{self.places[max(known, key=len)]}: {dotted} is {given}; {message}."


def _with_former_defaults(model: type[Config], settings: list[Setting]) -> list[Setting]:
    """Put the values that an earlier release implied just beneath a run's stored settings."""
    stored = [i for i, setting in enumerate(settings) if setting.layer.origin is Origin.STORED]
    if not stored:
        return settings
    implied = Setting.whole(Layer(model.former_defaults, Origin.DEFAULT)).members()
    return [*settings[: stored[0]], *implied, *settings[stored[0] :]]


def _opened(section: type[Config], key: str, group: list[Setting]) -> Iterator[Setting]:
    """The settings for a section's keys, whether they were written nested or dotted."""
    for setting in group:
        if setting.path:
            yield setting
        elif setting.holds_keys:
            yield from setting.members()
        elif setting.value is not None:
            raise UserError(
                f"{setting.place}: '{key}' is a section. Set a key in it, such as "
                f"{key}.{next(iter(section.model_fields))}."
            )


def _merged(key: str, group: list[Setting]) -> Any:
    """A mapping with keys of the user's own. Files and commands add to it, at any depth."""
    merged: Any = {}
    written: dict[tuple[Any, ...], list[Setting]] = {}
    for setting in group:
        if setting.path:
            changes = {tuple(Text(part) for part in setting.path): setting.value}
        elif _is_yaml_mapping(setting.value) and not setting.replaces:
            changes = {(name,): value for name, value in setting.value.items()}
        else:
            merged = typed(setting.value)
            continue
        for path, value in changes.items():
            written.setdefault(path, []).append(setting)
            _refuse_repeats(".".join([key, *path]), written[path])
            merged = _with_value(merged, path, typed(value))
    if not isinstance(merged, dict):
        return merged  # for pydantic to refuse
    return {str(name): value for name, value in merged.items()}


def _is_yaml_mapping(value: Any) -> bool:
    return isinstance(value, dict) and bool(value) and all(isinstance(key, Text) for key in value)


def _with_value(mapping: Any, path: tuple[Text, ...], value: Any) -> Any:
    if not path:
        return value
    known = dict(mapping) if isinstance(mapping, (dict, Config)) else {}
    name = typed_key(path[0])
    return {**known, name: _with_value(known.get(name), path[1:], value)}


def _refuse_repeats(key: str, group: list[Setting]) -> None:
    for earlier, later in zip(group, group[1:]):
        layer = later.layer
        if layer is earlier.layer and not layer.may_repeat and layer is not _DEFAULTS:
            raise UserError(f"{later.place}: the key '{key}' appears twice. Keep one.")
