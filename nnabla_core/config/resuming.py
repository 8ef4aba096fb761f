"""The settings of a run that has begun: its stored ones, changed by what the user gives."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from nnabla_core.config.building import build
from nnabla_core.config.comparison import differences, leaves
from nnabla_core.config.experiment import Experiment, RunConfig
from nnabla_core.config.layers import Layer, Origin, Setting
from nnabla_core.errors import UserError
from nnabla_core.io.progress import say
from nnabla_core.io.yaml_text import Text, parse_yaml, read_yaml
from nnabla_core.migrate import migrate

_MOST_KEYS_MENTIONED = 6


def is_run_folder(path: str | os.PathLike[str]) -> bool:
    """Whether a run has been started in this folder."""
    folder = os.path.expanduser(path)
    return any(os.path.exists(os.path.join(folder, n)) for n in ("config.yaml", "checkpoints"))


def experiment_config(
    model: Any,
    layers: list[Layer],
    named_run: Path | None,
    usual_folder: Path,
    mention_preset: bool,
) -> Any:
    """An experiment's config, with run.dir set.

    `named_run` is a run's folder that was given as CONFIG. A preset does not count once a run
    has begun, so that it can improve without stranding old runs.
    """
    folder = _folder(layers, named_run, usual_folder)
    stored = _stored_layers(model, model.run_folder(folder), is_named=folder == named_run)
    in_folder = Layer({"run.dir": folder}, Origin.PRESET, "run.dir")
    if not stored:
        return build(model, [*layers, *_without_overruled_minutes(layers), in_folder])
    own = [layer for layer in layers if layer.origin is Origin.USER]
    presets = [layer for layer in layers if layer.origin is Origin.PRESET]
    config = build(model, [*stored, *own, *_without_overruled_minutes(own), in_folder])
    if mention_preset and presets:
        _mention_kept_keys(build(model, presets), build(model, stored), config)
    return config


def _folder(layers: list[Layer], named_run: Path | None, usual_folder: Path) -> Path:
    written = list(_run_settings(("dir",), (Setting.whole(layer) for layer in layers)))
    if not written or written[-1].value is None:
        return named_run or usual_folder.resolve()
    last = written[-1]
    value = str(last.value) if isinstance(last.value, Text) else last.value
    try:
        folder = RunConfig.model_validate({"dir": value}).dir
    except ValueError:
        raise UserError(f"{last.place}: run.dir is {value!r:.80}, which is no path.") from None
    assert folder is not None
    if named_run is not None and folder != named_run.resolve():
        raise UserError(
            f"{named_run} goes on in its own folder, but run.dir is {folder}. To repeat that run "
            f"there, give {named_run / 'config.yaml'} as CONFIG."
        )
    return named_run or folder


def _without_overruled_minutes(layers: list[Layer]) -> list[Layer]:
    """A layer that unsets run.minutes, if run.steps comes later: the last length given holds."""
    for layer in reversed(layers):
        lengths = [s.path[-1] for s in _run_settings(("steps", "minutes"), [Setting.whole(layer)])]
        # The order of a command's arguments is meant; that of a file's keys may be a sorter's.
        if "minutes" in (lengths[-1:] if layer.may_repeat else lengths):
            break
        if lengths:
            return [Layer({"run.minutes": None}, Origin.PRESET, "run.steps")]
    return []


def _run_settings(keys: tuple[str, ...], settings: Iterable[Setting]) -> Iterator[Setting]:
    for setting in settings:
        if setting.path in [("run", key) for key in keys]:
            yield setting
        elif setting.path in ((), ("run",)) and setting.holds_keys:
            yield from _run_settings(keys, setting.members())


def _stored_layers(model: type[Experiment], folder: Path, is_named: bool) -> list[Layer]:
    """The newest checkpoint's settings, then those of config.yaml, which may have been edited."""
    from nnabla_core.run.checkpoint import newest_whole  # which is built on this package

    newest = newest_whole(folder, header_only=True)
    texts = []
    if newest is not None and newest.kind == model.kind:
        texts.append(parse_yaml(newest.config, f"the checkpoint in {folder}"))
    elif newest is not None or not is_named:
        return []
    if (folder / "config.yaml").is_file():
        texts.append(read_yaml(folder / "config.yaml"))
    return [
        Layer(migrate(text, model.kind), Origin.STORED) for text in texts if isinstance(text, dict)
    ]


def _mention_kept_keys(preset: Experiment, stored: Experiment, config: Experiment) -> None:
    """Say where the run differs from the preset that the command names."""
    final = leaves(config)
    kept = [
        f"{change.key}={change.new}"
        for change in differences(preset, stored)
        # A key that the preset leaves open is filled in by the trainer, which is no news.
        if change.old is not None and change.key in final and final[change.key] == change.new
    ]
    if kept:
        more = ", ..." if len(kept) > _MOST_KEYS_MENTIONED else ""
        listed = ", ".join(kept[:_MOST_KEYS_MENTIONED])
        say(f"The run keeps its own settings, not the preset's: {listed}{more}")
