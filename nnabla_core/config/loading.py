"""Load a config from a preset, a file or a run's folder, and overrides; and write one as YAML."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Union

from nnabla_core.config.base import C, Config
from nnabla_core.config.building import build
from nnabla_core.config.experiment import Experiment
from nnabla_core.config.files import (
    config_name,
    file_layers,
    find_config,
    for_stage,
    no_such_config,
)
from nnabla_core.config.layers import Layer, Origin
from nnabla_core.config.resuming import experiment_config, is_run_folder
from nnabla_core.config.values import plain
from nnabla_core.errors import UserError
from nnabla_core.io.yaml_text import Text, dump_yaml, parse_yaml
from nnabla_core.migrate import migrate

Overrides = Union[Sequence[str], Mapping[str, Any]]
"""Arguments of the form key=value, or a mapping with dotted keys or nested ones."""


def load_config(
    model: type[C],
    source: str | os.PathLike[str] | None = None,
    overrides: Overrides = (),
    default: str | None = None,
) -> C:
    """A config from a YAML file, a preset or a run's folder, changed by `overrides`.

    If the run has begun, its stored settings take the place of the preset's.
    `default` is the preset to use when there is no other.
    """
    is_experiment = issubclass(model, Experiment)
    named_run = None
    if is_experiment and source is not None and find_config(str(source)) is None:
        named_run = Path(source).expanduser() if is_run_folder(source) else None
    is_named = source is not None and named_run is None
    name = str(source) if is_named else default
    layers = [*config_layers(model, name), *override_layers(overrides)]
    if not issubclass(model, Experiment):
        return build(model, layers)
    path = None if name is None else find_config(name)
    usual_folder = Path("runs", model.kind if path is None else config_name(path))
    return experiment_config(model, layers, named_run, usual_folder, mention_preset=is_named)


def config_layers(model: type[Config], name: str | None) -> list[Layer]:
    """The layers of a file or a preset."""
    if name is None:
        return []
    path = find_config(name)
    if path is None:
        raise UserError(no_such_config(name))
    layers = file_layers(path)
    if issubclass(model, Experiment) and path.name == "config.yaml" and is_run_folder(path.parent):
        layers = [replace(one, values=migrate(dict(one.values), model.kind)) for one in layers]
    if issubclass(model, Experiment) and model.stages:
        return [part for layer in layers for part in for_stage(layer, model)]
    return layers


def override_layers(overrides: Overrides) -> list[Layer]:
    """The layer of a command's arguments, or of a mapping."""
    if isinstance(overrides, Mapping):
        return [Layer(overrides, Origin.USER, "The overrides")]
    if isinstance(overrides, str):
        raise UserError(f"Give the overrides as a list or a dict, such as ['{overrides}'].")
    return [Layer(_parsed_arguments(overrides), Origin.USER, may_repeat=True)]


def dump_config(config: Config) -> str:
    """A config as YAML, which loads as the same config."""
    return dump_yaml(plain(config))


def _parsed_arguments(arguments: Sequence[str]) -> dict[Text, Any]:
    values: dict[Text, Any] = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not equals or not key or key.startswith("-"):
            raise UserError(f"Cannot read the argument '{argument}'. Write settings as key=value.")
        place = f"'{argument}'"
        # Only lists, mappings, quotes and null are YAML, so a path may hold '#' or ': '.
        is_yaml = text[:1] in ("", "[", "{", '"', "'") or text.lower() == "null"
        value = parse_yaml(text, place) if is_yaml else Text(text, place)
        earlier = values.pop(Text(key), None)  # so that the last one holds, in its own turn
        if isinstance(earlier, dict) and isinstance(value, dict):
            value = {**earlier, **value}
        values[Text(key, place)] = value
    return values
