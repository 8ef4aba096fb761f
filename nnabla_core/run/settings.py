"""Load a config. The settings of a run that has begun are its stored ones, changed by the user."""

from __future__ import annotations

import os
from typing import Any

from nnabla_core.config.experiment import Experiment
from nnabla_core.config.listing import differences, leaves
from nnabla_core.config.load import Overrides, Request, checkpoint_layer, stored_layer
from nnabla_core.config.merge import Layer, build
from nnabla_core.config.schema import C, Config
from nnabla_core.io.progress import say
from nnabla_core.run.checkpoint import newest_whole

_MOST_KEYS_MENTIONED = 6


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
    request = Request(model, source, overrides, default)
    stored = _stored_layers(request) if issubclass(model, Experiment) else []
    config = request.config(stored)
    names_a_file = source is not None and request.named_run is None
    preset = request.preset() if stored and names_a_file else None
    if preset is not None:
        _mention_kept_keys(preset, build(model, stored), config)
    return config


def _stored_layers(request: Request[Any]) -> list[Layer]:
    """The newest checkpoint's settings, then those of config.yaml, which may have been edited."""
    model = request.model
    folder = model.run_folder(request.folder)
    newest = newest_whole(folder, header_only=True)
    layers = []
    if newest is not None and newest.kind == model.kind:
        layers.append(checkpoint_layer(newest.config))
    elif newest is not None or request.folder != request.named_run:
        return []
    if (folder / "config.yaml").is_file():
        layers.append(stored_layer(model, folder / "config.yaml"))
    return layers


def _mention_kept_keys(preset: Config, stored: Config, config: Config) -> None:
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
