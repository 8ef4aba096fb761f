"""Find a config file or preset, follow its `extends`, and apply overrides."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from nnabla_core.config.fields import C, build
from nnabla_core.config.models import Config, Experiment
from nnabla_core.config.yaml_text import Text, parse_yaml, read_yaml
from nnabla_core.errors import UserError

# Installing copies configs/ into this package. A checkout reads it where it is.
_INSTALLED = Path(__file__).resolve().parent / "presets"
PRESETS = _INSTALLED if _INSTALLED.is_dir() else _INSTALLED.parents[2] / "configs"


def preset_names() -> list[str]:
    return sorted(_run_name(path) for path in PRESETS.rglob("*.yaml"))


def load_config(
    model: type[C], source: str | os.PathLike[str] | None = None, overrides: Sequence[str] = ()
) -> C:
    """`source` is a YAML file or a preset's name; each override is `key=value`."""
    path = None if source is None else _find(str(source), Path())
    layers = [] if path is None else _layers(path, ())
    if issubclass(model, Experiment) and model.stages:
        layers = [part for layer in layers for part in _for_stage(layer, model)]
    config = build(model, [*layers, *map(_override, overrides)])
    if isinstance(config, Experiment) and config.run.dir is None:
        name = config.kind if path is None else _run_name(path)
        return config.changed({"run.dir": Path("runs", name)})
    return config


def dump_config(config: Config) -> str:
    return yaml.dump(
        config.model_dump(mode="json"), Dumper=_Dumper, sort_keys=False, allow_unicode=True
    )


class _Dumper(yaml.SafeDumper):
    """Quotes the strings, such as 1e3, that would be read back as numbers."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = None if isinstance(Text(text).guess(), str) else "'"
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def _find(name: str, folder: Path) -> Path:
    for path in (folder / os.path.expanduser(name), PRESETS / f"{name}.yaml", PRESETS / name):
        if os.path.isfile(path):
            return path
    raise UserError(
        f"'{name}' is neither a YAML file nor a preset. Presets: {', '.join(preset_names())}."
    )


def _run_name(path: Path) -> str:
    path = path.resolve().with_suffix("")
    return path.relative_to(PRESETS).as_posix() if path.is_relative_to(PRESETS) else path.name


def _layers(path: Path, extended_by: tuple[Path, ...]) -> list[Mapping[Text, Any]]:
    if path.resolve() in extended_by:
        raise UserError(f"{path} extends itself, directly or through another file.")
    content = read_yaml(path)
    if content is None:
        return []
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold lines of 'key: value'.")
    # Top-level keys that start with "_" only hold anchors.
    layer = {key: value for key, value in content.items() if not key.startswith("_")}
    base = layer.pop("extends", None)
    if base is None:
        return [layer]
    if not isinstance(base, Text):
        raise UserError(f"{path}: 'extends' must name one file or preset.")
    try:
        base_path = _find(base, path.parent)
    except UserError as error:
        raise UserError(f"{base.place}: {error}") from None
    return [*_layers(base_path, (*extended_by, path.resolve())), layer]


def _for_stage(layer: Mapping[Text, Any], model: type[Experiment]) -> list[Mapping[Text, Any]]:
    """What the file says to all of its commands, then what it says to this one."""
    for key, value in layer.items():
        if key in model.stages and not isinstance(value or {}, dict):
            raise UserError(f"{key.place}: '{key}' must hold the keys for that command.")
    common = {key: value for key, value in layer.items() if key not in model.stages}
    return [common, layer.get(Text(model.stage)) or {}]


def _override(argument: str) -> dict[Text, Any]:
    key, equals, text = argument.partition("=")
    if not equals or not key or key.startswith("-"):
        raise UserError(f"Cannot read the argument '{argument}'. Write settings as key=value.")
    place = f"'{argument}'"
    # Only lists, mappings, quotes and null are YAML, so a path may hold '#' or ': '.
    is_yaml = text[:1] in ("", "[", "{", '"', "'") or text.lower() == "null"
    return {Text(key, place): parse_yaml(text, place) if is_yaml else Text(text, place)}
