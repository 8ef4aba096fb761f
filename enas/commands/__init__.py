"""The commands of `python -m enas`, and the two that train as Python functions."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from enas.commands.export import ExportConfig, export
from enas.config import RetrainConfig, SearchConfig
from enas.model import load
from enas.retraining import run_retraining
from enas.searching import run_search
from nnabla_core import Command, Config
from nnabla_core.run import ConfigSource, Overrides, train_model

_PRESET = "enas/fashion-macro"

COMMANDS = {
    "search": Command(run_search, SearchConfig, "Search for an architecture, or resume.", _PRESET),
    "retrain": Command(
        run_retraining, RetrainConfig, "Train an architecture from scratch, and test it.", _PRESET
    ),
    "export": Command(
        export, ExportConfig, "Write a retrained network as .onnx or .nnp.", target="RUN"
    ),
}


def search(config: ConfigSource = None, overrides: Overrides = ()) -> Any:
    """Search or resume, and return the `Run`, whose folder holds architecture.yaml.

    A ready `SearchConfig` with no overrides gives the path of that file instead.
    """
    if isinstance(config, Config) and not overrides:
        return COMMANDS["search"].action(config)
    in_folder = replace(COMMANDS["search"], action=lambda settings: run_search(settings).parent)
    return train_model(in_folder, config, overrides)


def retrain(config: ConfigSource = None, overrides: Overrides = ()) -> Any:
    """Train an architecture or resume, and return the `Classifier`, with its metrics and folder.

    A ready `RetrainConfig` with no overrides gives the run's folder instead.
    """
    return train_model(COMMANDS["retrain"], config, overrides, load)
