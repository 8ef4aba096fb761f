"""Merge layers of settings into one dict, and validate it with errors that name file and line.

Start at `build`. For `train.batch_size=8`, `Merge.section` hands a `Setting` with the path
("train", "batch_size") to the field `train`, and from there to its field `batch_size`.
`Merge.value` takes that field's last setting, and `typed` turns the text into a number.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from enum import Enum, auto
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from nnabla_core.errors import UserError
from nnabla_core.io.yaml_text import Text, guessed, guessed_key
from nnabla_core.migrate import new_names

M = TypeVar("M", bound=BaseModel)

UNSET: Any = object()
"""The merged value of a key that no layer sets."""
_SIMILAR = 0.75
"""The least likeness, by difflib's ratio, of a key that is worth suggesting."""


class Origin(Enum):
    """Who wrote a layer."""

    DEFAULT = auto()
    PRESET = auto()
    STORED = auto()
    """A run: its checkpoint or its config.yaml."""
    PROGRAM = auto()
    """Code that derives one config from another, perhaps with values that a run stored."""
    USER = auto()


@dataclass(frozen=True, eq=False)
class Layer:
    """Settings from one source, such as a preset, a file or a command. Later layers win."""

    values: Mapping[Any, Any] | BaseModel
    origin: Origin
    place: str = ""
    """What a message calls the source, where a key does not know its own line."""
    is_command: bool = False
    """Whether these are a command's arguments, where order counts and a key may come twice."""

    def setting(self) -> Setting:
        """The whole layer, as the value of the top section."""
        is_given = self.origin not in (Origin.DEFAULT, Origin.PRESET)
        return Setting((), self.values, self, self.place, is_given)


@dataclass(frozen=True)
class Setting:
    """One value, on its way down from a layer to the field that takes it."""

    path: tuple[str, ...]
    """The rest of its dotted key, below the section that it has reached."""
    value: Any
    layer: Layer
    place: str
    is_given: bool
    """Whether the value was set explicitly, and not by a default or a preset."""
    is_from_config: bool = False
    """Whether the value was taken out of a finished config."""

    @property
    def holds_keys(self) -> bool:
        return isinstance(self.value, (Mapping, BaseModel))

    @property
    def is_complete(self) -> bool:
        """Whether a mapping here takes the place of earlier ones, instead of adding to them."""
        return self.is_from_config or self.layer.origin is Origin.STORED

    def members(self) -> Iterator[Setting]:
        """A setting for each key in `value`, which is a mapping or a config."""
        if isinstance(self.value, BaseModel):
            for name, value in self.value:
                is_given = self.is_given and name in self.value.model_fields_set
                path = (*self.path, name)
                yield replace(self, path=path, value=value, is_given=is_given, is_from_config=True)
            return
        for key, value in self.value.items():
            place = key.place if isinstance(key, Text) else self.place
            yield replace(self, path=(*self.path, *str(key).split(".")), value=value, place=place)


def default_setting(field: FieldInfo) -> Setting:
    """A field's default, which lies beneath all layers."""
    return Layer(field.default, Origin.DEFAULT, "the defaults").setting()


def inner_settings(settings: Iterable[Setting]) -> Iterator[Setting]:
    """The settings for a section's keys, whether they were written nested or dotted."""
    for setting in settings:
        if setting.path:
            yield setting
        elif setting.holds_keys:
            yield from setting.members()


def by_key(settings: Iterable[Setting]) -> dict[str, list[Setting]]:
    """Sort the settings of a section among its keys, keeping their order."""
    groups: dict[str, list[Setting]] = {}
    for setting in inner_settings(settings):
        groups.setdefault(setting.path[0], []).append(replace(setting, path=setting.path[1:]))
    return groups


class MergeRule(ABC):
    """An annotation that merges its field in its own way. `variants` and `trust` define them."""

    @abstractmethod
    def merged(self, merge: Merge, key: str, field: FieldInfo, settings: list[Setting]) -> Any:
        """The field's value for pydantic to validate, or UNSET."""

    def key_names(self, key: str) -> Iterator[str]:
        """The dotted keys that the field takes."""
        yield key


def build(model: type[M], layers: Sequence[Layer]) -> M:
    """The model's defaults, changed by each layer in turn."""
    merge = Merge(model)
    values = merge.section(model, "", [layer.setting() for layer in layers])
    return merge.validated(model, "", values)


class Merge:
    """Hands settings down from section to section, and remembers where each was written."""

    def __init__(self, root: type[BaseModel]) -> None:
        self.root = root
        self.places: dict[str, str] = {}
        """Where each dotted key was last written."""
        self.is_given: dict[str, bool] = {}
        """Whether each dotted key was set explicitly, and not by a default or a preset."""

    def section(
        self, model: type[BaseModel], prefix: str, settings: list[Setting]
    ) -> dict[str, Any]:
        """The merged values of a section. `prefix` is empty, or its dotted key and a dot."""
        groups = by_key(settings)
        for name in groups:
            if name not in model.model_fields:
                raise self._unknown_key(model, prefix, name, groups[name][0])
        values = {}
        for name, field in model.model_fields.items():
            key = prefix + name
            own = groups.get(name, [])
            self.note(key, own)
            rule = rule_of(field)
            value = rule.merged(self, key, field, own) if rule else self.value(key, field, own)
            if value is not UNSET:
                values[name] = value
        return values

    def note(self, key: str, settings: list[Setting]) -> None:
        """Remember where a key was written, and whether it was given explicitly."""
        if settings:
            self.places[key] = settings[-1].place
        self.is_given[key] = any(setting.is_given for setting in settings)

    def value(self, key: str, field: FieldInfo, settings: list[Setting]) -> Any:
        """The merged value of an ordinary field: a section, a mapping, or the last value given."""
        if isinstance(field.default, BaseModel):
            settings = [default_setting(field), *settings]
        if not settings:
            return UNSET
        section = section_of(field)
        if section is not None:
            for setting in settings:
                if not (setting.path or setting.holds_keys or setting.value is None):
                    raise UserError(
                        f"{setting.place}: '{key}' is a section. Set a key in it, such as "
                        f"{key}.{next(iter(section.model_fields))}."
                    )
            return self.section(section, f"{key}.", settings)
        if _takes_mapping(field.annotation):
            return _merged_mapping(key, settings)
        for setting in settings:
            if setting.path:
                raise self._unknown_key(self.root, "", key, setting)
        _refuse_repeats(key, settings)
        return typed(settings[-1].value, field.annotation)

    def validated(self, model: type[M], prefix: str, values: dict[str, Any]) -> M:
        """The config of the merged values, which knows which of its keys were given."""
        try:
            config = model.model_validate(values)
        except ValidationError as error:
            problems = dict.fromkeys(self._explain(problem, prefix) for problem in error.errors())
            raise UserError("\n".join(problems)) from None
        for start, section in sections(config, prefix):
            section.model_fields_set.difference_update(
                name for name, _ in section if self.is_given.get(start + name) is False
            )
        return config

    def refuse_old_key(self, key: str, setting: Setting) -> None:
        """Answer a key that has been renamed with its new name."""
        inside = setting.members() if isinstance(setting.value, Mapping) else ()
        for written in (setting, *inside):
            old = ".".join([key, *written.path])
            for new in sorted(set(new_names(old)) & set(key_names(self.root))):
                raise UserError(f"{written.place}: the key '{old}' is now '{new}'.")

    def _unknown_key(
        self, section: type[BaseModel], prefix: str, name: str, setting: Setting
    ) -> UserError:
        self.refuse_old_key(prefix + name, setting)
        written = ".".join([prefix + name, *setting.path])
        known = [*key_names(self.root), *key_names(section, prefix)]
        if setting.holds_keys:
            known += sorted({key.rpartition(".")[0] for key in known} - {""})
        start = f"{setting.place}: there is no key '{written}'."
        nearest = nearest_key(written.lower(), known)
        if nearest is not None:
            return UserError(f"{start} Did you mean '{nearest}'? See --help.")
        if prefix:
            own = ", ".join(section.model_fields)
            return UserError(f"{start} The keys of {prefix[:-1]} are {own}.")
        return UserError(f"{start} See --help.")

    def _explain(self, problem: Any, prefix: str) -> str:
        """One of pydantic's problems, with the place where the value was written."""
        message = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        message = message.removesuffix(".")
        # A part in angle brackets is the tag of a union of variants.
        key = prefix + ".".join(str(p) for p in problem["loc"] if not str(p).startswith("<"))
        if problem["type"] == "missing" and isinstance(problem["loc"][-1], str):
            return f"The key '{key}' is required: add {key}=..."
        around = [known for known in self.places if f"{key}.".startswith(f"{known}.")]
        is_about_a_section = isinstance(problem["input"], dict) and problem["type"] == "value_error"
        if not around or is_about_a_section:
            return f"{message}."
        given = "empty" if problem["input"] is None else f"{problem['input']!r:.80}"
        return f"{self.places[max(around, key=len)]}: {key} is {given}; {message}."


def _merged_mapping(key: str, settings: list[Setting]) -> Any:
    """A mapping with keys of the user's own. Files and commands add to it, at any depth."""
    merged: Any = {}
    written: dict[tuple[Any, ...], list[Setting]] = {}
    for setting in settings:
        if setting.path:
            changes = {tuple(Text(part) for part in setting.path): setting.value}
        elif _is_yaml_mapping(setting.value) and not setting.is_complete:
            changes = {(name,): value for name, value in setting.value.items()}
        else:
            merged = guessed(setting.value)
            continue
        for path, value in changes.items():
            written.setdefault(path, []).append(setting)
            _refuse_repeats(".".join([key, *path]), written[path])
            merged = _with_value(merged, path, guessed(value))
    if not isinstance(merged, dict):
        return merged  # for pydantic to refuse
    return {str(name): value for name, value in merged.items()}


def _is_yaml_mapping(value: Any) -> bool:
    return isinstance(value, dict) and bool(value) and all(isinstance(key, Text) for key in value)


def _with_value(mapping: Any, path: tuple[Text, ...], value: Any) -> Any:
    if not path:
        return value
    known = dict(mapping) if isinstance(mapping, (dict, BaseModel)) else {}
    name = guessed_key(path[0])
    return {**known, name: _with_value(known.get(name), path[1:], value)}


def _refuse_repeats(key: str, settings: list[Setting]) -> None:
    for earlier, later in zip(settings, settings[1:]):
        if later.layer is earlier.layer and not (later.layer.is_command or earlier.is_from_config):
            raise UserError(f"{later.place}: the key '{key}' appears twice. Keep one.")


def nearest_key(written: str, known: list[str]) -> str | None:
    """The known key that is most like a mistyped one, if their last names are similar."""

    def likeness(first: str, second: str) -> float:
        return SequenceMatcher(None, first, second).ratio()

    def is_similar(key: str) -> bool:
        ours = written.rpartition(".")[2]
        theirs = key.rpartition(".")[2]
        return likeness(ours, theirs) >= _SIMILAR or ours in theirs.split("_")

    return max(filter(is_similar, known), key=lambda key: likeness(written, key), default=None)


# What a field takes


def rule_of(field: FieldInfo) -> MergeRule | None:
    """The rule among a field's annotations, if it has one."""
    return next((mark for mark in field.metadata if isinstance(mark, MergeRule)), None)


def section_of(field: FieldInfo) -> type[BaseModel] | None:
    """The class of a field that is a section, or None."""
    if isinstance(field.default, BaseModel):
        return type(field.default)
    return field.annotation if isinstance(field.annotation, type(BaseModel)) else None


def key_names(model: type[BaseModel], prefix: str = "") -> Iterator[str]:
    """The dotted keys that a config takes, with those of the built-in variants."""
    for name, field in model.model_fields.items():
        rule = rule_of(field)
        section = section_of(field)
        if rule is not None:
            yield from rule.key_names(prefix + name)
        elif section is not None:
            yield from key_names(section, f"{prefix}{name}.")
        else:
            yield prefix + name


def sections(value: Any, prefix: str = "") -> Iterator[tuple[str, BaseModel]]:
    """A config and every config inside it, each with the prefix of its keys."""
    if isinstance(value, BaseModel):
        yield prefix, value
    if isinstance(value, (BaseModel, dict)):
        for name, member in dict(value).items():
            yield from sections(member, f"{prefix}{name}.")


def choices_of(annotation: Any) -> tuple[Any, ...]:
    """The values that a field's `Literal`s allow."""
    literals = [kind for kind in _alternatives(annotation) if get_origin(kind) is Literal]
    return tuple(choice for literal in literals for choice in get_args(literal))


def typed(value: Any, annotation: Any = Any) -> Any:
    """Read YAML's text as the kind of value that a field takes. Python values pass unchanged."""
    kinds = _alternatives(annotation)
    item_kinds = [get_args(kind)[0] for kind in kinds if get_origin(kind) in (tuple, list)]
    if isinstance(value, Text) and item_kinds and ("," in value or int not in kinds):
        # 64,128 stands for [64, 128]
        value = [Text(part.strip(), value.place) for part in value.split(",")]
    if isinstance(value, list):
        return [typed(item, item_kinds[0] if item_kinds else Any) for item in value]
    return _typed_text(value, annotation) if isinstance(value, Text) else guessed(value)


def _typed_text(text: Text, annotation: Any) -> Any:
    kinds = _alternatives(annotation)
    for choice in choices_of(annotation):
        if str(choice).casefold() == text.casefold():
            return choice
    if str in kinds or Path in kinds:
        return str(text)
    if type(None) in kinds and text.lower() in ("none", "auto"):
        return None
    guess = text.guess()
    if isinstance(guess, bool) and bool not in kinds and Any not in kinds:
        return str(text)  # or pydantic would take true for the number 1
    return guess


def _takes_mapping(annotation: Any) -> bool:
    """Whether a field that is no section holds keys all the same, as a dict does."""
    kinds = (get_origin(kind) or kind for kind in _alternatives(annotation))
    return any(kind in (dict, Mapping) or isinstance(kind, type(BaseModel)) for kind in kinds)


def _alternatives(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Annotated:
        return _alternatives(get_args(annotation)[0])
    if get_origin(annotation) is Union:
        return [kind for option in get_args(annotation) for kind in _alternatives(option)]
    return [annotation]
