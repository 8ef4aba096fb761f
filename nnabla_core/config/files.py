"""Find a config file or a preset, and read it and the files that it extends as layers."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from nnabla_core.config.experiment import Experiment
from nnabla_core.config.layers import Layer, Origin
from nnabla_core.errors import UserError
from nnabla_core.io.outputs import note_input
from nnabla_core.io.yaml_text import Text, read_yaml

# Installing copies configs/ into this package. A checkout reads it where it is.
_INSTALLED = Path(__file__).resolve().parent / "presets"
PRESETS = _INSTALLED if _INSTALLED.is_dir() else _INSTALLED.parents[2] / "configs"


def preset_names() -> list[str]:
    """The names of all presets, such as stylegan2/tiny."""
    return sorted(config_name(path) for path in PRESETS.rglob("*.yaml"))


def config_name(path: Path) -> str:
    """A preset's name, or any other file's name without its suffix."""
    path = path.resolve().with_suffix("")
    return path.relative_to(PRESETS).as_posix() if path.is_relative_to(PRESETS) else path.name


def find_config(name: str, folder: Path = Path()) -> Path | None:
    """The file in `folder`, or else the preset, that has this name."""
    candidates = (folder / os.path.expanduser(name), PRESETS / f"{name}.yaml", PRESETS / name)
    return next((path for path in candidates if os.path.isfile(path)), None)


def no_such_config(name: str) -> str:
    """The message for a name that `find_config` does not find."""
    return f"'{name}' is neither a YAML file nor a preset. Presets: {', '.join(preset_names())}."


def file_layers(path: Path, extended_by: tuple[Path, ...] = ()) -> list[Layer]:
    """The layers of the files that `path` extends, then its own."""
    if path.resolve() in extended_by:
        raise UserError(f"{path} extends itself, directly or through another file.")
    note_input(path, "a config file")
    content = read_yaml(path)
    if content is None:
        return []
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold lines of 'key: value'.")
    # Top-level keys that start with "_" only hold anchors.
    values = {key: value for key, value in content.items() if not key.startswith("_")}
    base = values.pop("extends", None)
    origin = Origin.PRESET if path.resolve().is_relative_to(PRESETS) else Origin.USER
    layer = Layer(values, origin, str(path))
    if base is None:
        return [layer]
    if not isinstance(base, Text):
        raise UserError(f"{path}: 'extends' must name one file or preset.")
    base_path = find_config(base, path.parent)
    if base_path is None:
        raise UserError(f"{base.place}: {no_such_config(base)}")
    return [*file_layers(base_path, (*extended_by, path.resolve())), layer]


def for_stage(layer: Layer, model: type[Experiment]) -> list[Layer]:
    """What a file says to all of its commands, then what it says to this model's."""
    values = dict(layer.values)
    for key, value in values.items():
        if key in model.stages and not isinstance(value or {}, dict):
            place = getattr(key, "place", layer.place)
            raise UserError(f"{place}: '{key}' must hold the keys for that command.")
    common = {key: value for key, value in values.items() if key not in model.stages}
    return [replace(layer, values=common), replace(layer, values=values.get(model.stage) or {})]
