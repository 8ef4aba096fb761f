"""Read presets, YAML files and key=value arguments as layers, and make a config of them."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Callable, Generic, Union

from nnabla_core.config.experiment import Experiment, RunConfig
from nnabla_core.config.merge import Layer, Origin, Setting, build, by_key, inner_settings, typed
from nnabla_core.config.schema import C, Config
from nnabla_core.config.trust import import_user_module, require_trust
from nnabla_core.errors import UserError
from nnabla_core.io.outputs import is_run, note_input
from nnabla_core.io.yaml_text import Text, parse_yaml, read_yaml
from nnabla_core.migrate import migrate

# Installing copies configs/ into this package. A checkout reads it where it is.
_INSTALLED = Path(__file__).resolve().parent / "presets"
PRESETS = _INSTALLED if _INSTALLED.is_dir() else _INSTALLED.parents[2] / "configs"

_IN_EVERY_RUN = {"engine", "device", "seed", "keep_checkpoints", "max_skipped", "init_from"}

Overrides = Union[Sequence[str], Mapping[str, Any]]
"""Arguments of the form key=value, or a mapping with dotted keys or nested ones."""


@dataclass(frozen=True)
class Command:
    """One command: its function, its settings and its help.

    It calls `action(config)`, or with a `target`, `action(target, config)`.
    """

    action: Callable[..., Any]
    settings: type[Config]
    summary: str
    preset: str | None = None
    """The CONFIG used when none is given."""
    target: str | None = None
    """What the first argument is called, such as RUN."""

    @property
    def usage(self) -> str:
        """The command's arguments, as --help shows them."""
        return f"{self.target or '[CONFIG]'} [key=value ...]"


class Request(Generic[C]):
    """What the user asked for, as layers: a preset, a file or a run's folder, and overrides."""

    def __init__(
        self,
        model: type[C],
        source: str | os.PathLike[str] | None = None,
        overrides: Overrides = (),
        default: str | None = None,
    ) -> None:
        """`default` is the preset to use, unless `source` is or extends a preset or a run."""
        self.model: Any = model
        self.named_run = _named_run(source) if issubclass(model, Experiment) else None
        """The run whose folder, or whose config.yaml, was given as CONFIG."""
        self._names_folder = self.named_run is not None and find_config(str(source)) is None
        name = default if source is None or self._names_folder else str(source)
        self._file = None if name is None else _existing_config(name)
        self._files = [] if self._file is None else _file_layers(model, self._file)
        base = []
        if default not in (None, name) and all(one.origin is Origin.USER for one in self._files):
            base = _file_layers(model, _existing_config(str(default)))
        self.layers = [*base, *self._files, override_layer(model, overrides)]

    def config(self, stored: Sequence[Layer] = ()) -> C:
        """The validated config. The layers that a run has `stored` take the place of the preset.

        So a preset can improve without stranding the runs that began with it.
        """
        if not issubclass(self.model, Experiment):
            return build(self.model, self.layers)
        own = [layer for layer in self.layers if not stored or layer.origin is not Origin.PRESET]
        settled: dict[str, Any] = {"run.dir": self.folder}
        if _steps_overrule_minutes(own):
            settled["run.minutes"] = None
        config = build(self.model, [*stored, *own, Layer(settled, Origin.PRESET, "run.dir")])
        require_trust(config)  # before any work
        return config

    def preset(self) -> C | None:
        """The settings of the preset that CONFIG is or extends, or None if there is none."""
        presets = [layer for layer in self._files if layer.origin is Origin.PRESET]
        return build(self.model, presets) if presets else None

    @cached_property
    def folder(self) -> Path:
        """run.dir: as the user gives it, or else the run that was named, or else runs/<config>."""
        name = self.model.kind if self._file is None else config_name(self._file)
        usual = self.named_run or Path("runs", name).resolve()
        written = [s for layer in self.layers for s in _run_settings(layer) if s.path == ("dir",)]
        if not written or written[-1].value is None:
            return usual
        last = written[-1]
        is_stored = last.layer.origin is Origin.STORED
        if is_stored and _is_in_a_run(Path(last.layer.place)):
            return usual
        folder = _as_folder(last)
        # A run stores an absolute run.dir, so a relative one was written by the user.
        if is_stored and os.path.isabs(str(last.value)) and folder != usual:
            raise UserError(
                f"{last.place}: this file is a copy of a run's config.yaml, so its run.dir may be "
                "the original's. Give run.dir=... in the command, or delete that line."
            )
        if self._names_folder and folder != usual.resolve():
            raise UserError(
                f"{usual} goes on in its own folder, but run.dir is {folder}. To repeat that run "
                f"there, give {usual / 'config.yaml'} as CONFIG."
            )
        return usual if folder == usual.resolve() else folder


def from_arguments(model: type[C], source: str, arguments: Mapping[str, Any]) -> C:
    """A config from the arguments that the user gave a function, with a command's messages."""
    return build(model, [Layer(arguments, Origin.USER, source)])


def overridden(config: C, overrides: Overrides) -> C:
    """A finished config, changed by the user's overrides."""
    model = type(config)
    return build(model, [Layer(config, Origin.PROGRAM), override_layer(model, overrides)])


def stored_config(model: type[C], text: str) -> C:
    """A config from the YAML in a checkpoint. No module is imported for it."""
    return build(model, [checkpoint_layer(text)])


def checkpoint_layer(text: str) -> Layer:
    """The layer of the YAML config in a checkpoint."""
    place = "The checkpoint's config"
    return Layer(_keys_in(parse_yaml(text, place), place), Origin.STORED, place)


def stored_layer(model: type[Config], path: Path) -> Layer:
    """A config.yaml that a run wrote, with today's keys."""
    try:
        values = migrate(_keys_in(read_yaml(path), path), getattr(model, "kind", ""))
    except TypeError as error:  # a migration sees the values before they are validated
        raise UserError(f"{path} holds a value of the wrong kind ({error}).") from error
    return Layer(values, Origin.STORED, str(path))


def override_layer(model: type[Config], overrides: Overrides) -> Layer:
    """The layer of a command's arguments, or of a mapping. The modules in `trust` are imported."""
    if isinstance(overrides, str):
        raise UserError(f"Give the overrides as a list or a dict, such as ['{overrides}'].")
    is_command = not isinstance(overrides, Mapping)
    pairs = overrides.items() if isinstance(overrides, Mapping) else map(_key_and_value, overrides)
    values: dict[Any, Any] = {}
    for key, value in pairs:
        if key == "trust" and "trust" not in model.model_fields:
            for module in value.split(",") if isinstance(value, str) else value or ():
                import_user_module(str(module))
            continue
        earlier = values.pop(key, None)  # a repeated key counts at its last position
        are_mappings = isinstance(earlier, dict) and isinstance(value, dict)
        values[key] = {**earlier, **value} if are_mappings else value
    return Layer(values, Origin.USER, "The overrides", is_command)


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


def was_written_by_a_run(content: Any) -> bool:
    """Whether a YAML file's content is a run's config.yaml, which gives every key of `run`."""
    run = content.get("run") if isinstance(content, dict) else None
    return isinstance(run, dict) and run.keys() >= _IN_EVERY_RUN


def _existing_config(name: str, folder: Path = Path(), place: str = "") -> Path:
    path = find_config(name, folder)
    if path is None:
        presets = ", ".join(preset_names())
        raise UserError(f"{place}'{name}' is neither a YAML file nor a preset. Presets: {presets}.")
    return path


def _named_run(source: str | os.PathLike[str] | None) -> Path | None:
    if source is None:
        return None
    file = find_config(str(source))
    if file is not None:
        return file.parent if _is_in_a_run(file) else None
    folder = os.path.expanduser(source)
    parts = (os.path.join(folder, name) for name in ("config.yaml", "checkpoints"))
    return Path(folder) if any(map(os.path.exists, parts)) else None


def _is_in_a_run(file: Path) -> bool:
    return file.name == "config.yaml" and is_run(file.parent)


def _file_layers(
    model: type[Config], path: Path, extended_by: tuple[Path, ...] = ()
) -> list[Layer]:
    """The layers of the files that `path` extends, then its own."""
    if path.resolve() in extended_by:
        raise UserError(f"{path} extends itself, directly or through another file.")
    note_input(path, "a config file")
    values = _keys_in(read_yaml(path), path)
    if _is_in_a_run(path) or was_written_by_a_run(values):
        return [stored_layer(model, path)]

    base = values.pop("extends", None)
    origin = Origin.PRESET if path.resolve().is_relative_to(PRESETS) else Origin.USER
    layers = _for_stage(model, Layer(values, origin, str(path)))
    if base is None:
        return layers
    if not isinstance(base, Text):
        raise UserError(f"{path}: 'extends' must name one file or preset.")
    base_path = _existing_config(base, path.parent, f"{base.place}: ")
    return [*_file_layers(model, base_path, (*extended_by, path.resolve())), *layers]


def _keys_in(content: Any, source: Path | str) -> dict[Any, Any]:
    """The keys of a YAML file. Keys that start with "_" only hold anchors, and are left out."""
    if not isinstance(content, (dict, type(None))):
        raise UserError(f"{source} must hold lines of 'key: value'.")
    return {key: value for key, value in (content or {}).items() if not key.startswith("_")}


def _for_stage(model: type[Config], layer: Layer) -> list[Layer]:
    """A file's keys for all stages, then its keys for this model's stage (`Experiment.stages`)."""
    if not (issubclass(model, Experiment) and model.stages):
        return [layer]
    values = dict(layer.values)
    for key, value in values.items():
        if key in model.stages and not isinstance(value or {}, dict):
            raise UserError(f"{key.place}: '{key}' must hold the keys for that command.")
    common = {key: value for key, value in values.items() if key not in model.stages}
    return [replace(layer, values=common), replace(layer, values=values.get(model.stage) or {})]


def _key_and_value(argument: str) -> tuple[Text, Any]:
    key, equals, text = argument.partition("=")
    if not equals or not key or key.startswith("-"):
        raise UserError(f"Cannot read the argument '{argument}'. Write settings as key=value.")
    place = f"'{argument}'"
    # Only lists, mappings, quotes and null are YAML, so a path may hold '#' or ': '.
    is_yaml = text[:1] in ("", "[", "{", '"', "'") or text.lower() == "null"
    return Text(key, place), parse_yaml(text, place) if is_yaml else Text(text, place)


def _run_settings(layer: Layer) -> list[Setting]:
    """What a layer says in its `run` section, in order."""
    return list(inner_settings(by_key([layer.setting()]).get("run", [])))


def _as_folder(setting: Setting) -> Path:
    value = typed(setting.value, Path)
    try:
        folder = RunConfig(dir=value).dir
    except ValueError:
        raise UserError(f"{setting.place}: run.dir is {value!r:.80}, which is no path.") from None
    assert folder is not None
    return folder


def _steps_overrule_minutes(layers: list[Layer]) -> bool:
    """Whether run.steps is the last length that is given."""
    for layer in reversed(layers):
        lengths = [s.path for s in _run_settings(layer) if s.path in (("steps",), ("minutes",))]
        if lengths:
            # In a command the later key wins. A file's order means nothing, so run.minutes wins.
            return ("minutes",) not in (lengths[-1:] if layer.is_command else lengths)
    return False
