"""Match what a user wrote against a config model's fields, and list those fields."""

from __future__ import annotations

import difflib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, Union, get_args, get_origin

from pydantic import ValidationError

from nnabla_core.config.models import Config
from nnabla_core.config.yaml_text import Text
from nnabla_core.errors import UserError

C = TypeVar("C", bound=Config)


class Key(NamedTuple):
    name: str
    default: Any
    choices: tuple[Any, ...]
    meaning: str

    @property
    def default_text(self) -> str:
        """As it would be written on the command line."""
        is_text = isinstance(self.default, (str, Path))
        return str(self.default) if is_text else json.dumps(self.default)


def keys_of(model: type[Config], defaults: Config | None = None, prefix: str = "") -> Iterator[Key]:
    for name, field in model.model_fields.items():
        default = getattr(defaults, name) if defaults else field.get_default()
        if isinstance(default, Config):
            yield from keys_of(type(default), default, f"{prefix}{name}.")
        else:
            default = "(required)" if field.is_required() and not defaults else default
            meaning = " ".join((field.description or "").split())
            yield Key(prefix + name, default, _choices(field.annotation), meaning)


def build(model: type[C], layers: list[Mapping[Text, Any]]) -> C:
    """The model's defaults, changed by each layer in turn."""
    values = {
        name: field.default.model_dump()
        for name, field in model.model_fields.items()
        if isinstance(field.default, Config)
    }
    filler = _Filler(model)
    for layer in layers:
        filler.fill(values, layer, model, "")
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problems = dict.fromkeys(filler.explain(problem) for problem in error.errors())
        raise UserError("\n".join(problems)) from None


def from_arguments(model: type[C], function: str, arguments: Mapping[str, Any]) -> C:
    """Check a Python function's arguments, with the messages that a command would give."""
    return build(model, [{Text(name, function): value for name, value in arguments.items()}])


class _Filler:
    def __init__(self, root: type[Config]) -> None:
        self.root = root
        self.places: dict[str, str] = {}

    def fill(
        self, values: dict[str, Any], layer: Mapping[Text, Any], model: type[Config], prefix: str
    ) -> None:
        for key, value in layer.items():
            name, dot, rest = key.partition(".")
            name = model.former_names.get(name, name)
            if name not in model.model_fields:
                raise UserError(self._unknown(key, value, prefix))
            value = {Text(rest, key.place): value} if dot else value
            field, dotted = model.model_fields[name], prefix + name
            self.places[dotted] = key.place
            if isinstance(field.default, Config):
                if value is not None and not isinstance(value, dict):
                    example = next(keys_of(type(field.default))).name
                    raise UserError(
                        f"{key.place}: '{dotted}' is a section. Set a key in it, such as "
                        f"{dotted}.{example}."
                    )
                self.fill(values[name], value or {}, type(field.default), f"{dotted}.")
            elif isinstance(value, dict) and isinstance(values.get(name), dict):
                values[name] = {**values[name], **_typed(value, Any)}
            else:
                values[name] = _typed(value, field.annotation)

    def explain(self, problem: Any) -> str:
        message = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        dotted = ".".join(str(part) for part in problem["loc"])
        known = [key for key in self.places if f"{dotted}.".startswith(f"{key}.")]
        if problem["type"] == "missing" and not known:
            return f"The key '{dotted}' is required: add {dotted}=..."
        if not known or (isinstance(problem["input"], dict) and problem["type"] == "value_error"):
            return f"{message}."
        key = max(known, key=len)
        given = "empty" if problem["input"] is None else f"{problem['input']!r:.80}"
        return f"{self.places[key]}: {dotted} is {given}; {message}."

    def _unknown(self, key: Text, value: Any, prefix: str) -> str:
        valid = [known.name for known in keys_of(self.root)]
        dotted = prefix + key
        if isinstance(value, dict):
            valid += sorted({name.rpartition(".")[0] for name in valid} - {""})
        same_name = [name for name in valid if name.split(".")[-1] == key.split(".")[-1].lower()]
        nearest = difflib.get_close_matches(dotted.lower(), same_name or valid, 1, 0)
        return f"{key.place}: there is no key '{dotted}'. Did you mean '{nearest[0]}'? See --help."


def _alternatives(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Annotated:
        return _alternatives(get_args(annotation)[0])
    if get_origin(annotation) is Union:
        return [kind for option in get_args(annotation) for kind in _alternatives(option)]
    return [annotation]


def _choices(annotation: Any) -> tuple[Any, ...]:
    literals = [kind for kind in _alternatives(annotation) if get_origin(kind) is Literal]
    return tuple(choice for literal in literals for choice in get_args(literal))


def _typed(value: Any, annotation: Any) -> Any:
    """Read text as the kind of value that the field takes."""
    kinds = _alternatives(annotation)
    items = [get_args(kind)[0] for kind in kinds if get_origin(kind) in (tuple, list)]
    if isinstance(value, dict):
        return {str(key): _typed(item, Any) for key, item in value.items()}
    if isinstance(value, Text) and items:  # 64,128 for [64, 128]
        value = [Text(part.strip(), value.place) for part in value.split(",")]
    if isinstance(value, list):
        return [_typed(item, items[0] if items else Any) for item in value]
    if not isinstance(value, Text):
        return value
    for choice in _choices(annotation):
        if str(choice).casefold() == value.casefold():
            return choice
    if str in kinds or Path in kinds:
        return str(value)
    if type(None) in kinds and value.lower() in ("none", "auto"):
        return None
    guess = value.guess()
    return str(value) if isinstance(guess, bool) and not {bool, Any} & set(kinds) else guess
