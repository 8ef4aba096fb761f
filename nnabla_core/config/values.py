"""Read what was written as the type that a field takes, and turn values back into plain data."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import numpy as np
from pydantic_core import to_jsonable_python

from nnabla_core.config.base import Config
from nnabla_core.io.yaml_text import Text


def choices_of(annotation: Any) -> tuple[Any, ...]:
    """The values that a field's `Literal`s allow."""
    literals = [kind for kind in _alternatives(annotation) if get_origin(kind) is Literal]
    return tuple(choice for literal in literals for choice in get_args(literal))


def takes_mapping(annotation: Any) -> bool:
    """Whether a field that is no section holds keys all the same, as a dict does."""
    kinds = (get_origin(kind) or kind for kind in _alternatives(annotation))
    return any(kind in (dict, Mapping) or isinstance(kind, type(Config)) for kind in kinds)


def typed(value: Any, annotation: Any = Any) -> Any:
    """Read YAML's text as the kind of value that a field takes. Python values pass unchanged."""
    kinds = _alternatives(annotation)
    item_kinds = [get_args(kind)[0] for kind in kinds if get_origin(kind) in (tuple, list)]
    if isinstance(value, dict):
        return {typed_key(key): typed(item) for key, item in value.items()}
    if isinstance(value, Text) and item_kinds and ("," in value or int not in kinds):
        # 64,128 stands for [64, 128]
        value = [Text(part.strip(), value.place) for part in value.split(",")]
    if isinstance(value, list):
        return [typed(item, item_kinds[0] if item_kinds else Any) for item in value]
    return _typed_text(value, annotation) if isinstance(value, Text) else value


def typed_key(key: Any) -> Any:
    """A mapping's key: a whole number if it is written as one, and otherwise a name."""
    if not isinstance(key, Text):
        return key
    return key.guess() if type(key.guess()) is int else str(key)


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


def _alternatives(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Annotated:
        return _alternatives(get_args(annotation)[0])
    if get_origin(annotation) is Union:
        return [kind for option in get_args(annotation) for kind in _alternatives(option)]
    return [annotation]
