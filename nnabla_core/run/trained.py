"""Training from Python: a preset and overrides in, the trained model out."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any, Callable, Union

from nnabla_core.config import Config, Overrides
from nnabla_core.config.load import Command, overridden
from nnabla_core.errors import UserError
from nnabla_core.io.outputs import recording_inputs
from nnabla_core.run.history import read_records
from nnabla_core.run.resuming import load_config, opening_run

ConfigSource = Union[Config, str, "os.PathLike[str]", Mapping[str, Any], None]
"""A config, a preset's name, a YAML file, a run's folder, or overrides of the default preset."""


@dataclass(frozen=True)
class Run:
    """A run's folder. It serves as a path, and in a notebook it shows its report."""

    folder: Path

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """The lines of metrics.jsonl, oldest first, as `pandas.DataFrame` takes them."""
        return list(read_records(Path(self.folder)))

    def _repr_html_(self) -> str | None:
        report = Path(self.folder, "report.html")
        if not report.exists():
            return None
        # In a frame, so that the report's styles and the notebook's leave each other alone.
        page = escape(report.read_text(encoding="utf-8"))
        style = "width: 100%; height: 44rem; border: 0"
        return f'<iframe title="Report" sandbox style="{style}" srcdoc="{page}"></iframe>'


class Trained:
    """A base for models. A model that `train` returned knows its run, and serves as a `Run`."""

    run: Run | None = None

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def folder(self) -> Path:
        """The folder of the run that trained this model."""
        return self._own_run().folder

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """The run's metrics, oldest first."""
        return self._own_run().metrics

    def _repr_html_(self) -> str | None:
        return None if self.run is None else self.run._repr_html_()

    def _own_run(self) -> Run:
        if self.run is None:
            raise AttributeError("Only a model from `train` has a run. Use Run(folder).")
        return self.run


def train_model(
    command: Command,
    source: ConfigSource,
    overrides: Overrides = (),
    load: Callable[[Path, str, str], Trained] | None = None,
) -> Any:
    """Run a training command from Python, and return the model that `load` opens, or its `Run`."""
    with recording_inputs():
        config = _config(command, source, overrides)
        with opening_run(config):
            run = Run(command.action(config))
    if load is None or config.run.save_program is not None:
        return run
    model = load(run.folder, config.run.engine, config.run.device)
    model.run = run
    return model


def _config(command: Command, source: ConfigSource, overrides: Overrides) -> Any:
    if isinstance(source, Config):
        return overridden(source, overrides) if overrides else source
    if isinstance(source, Mapping):
        if overrides:
            raise UserError("Give one dict of settings, or a preset's name and then the dict.")
        return load_config(command.settings, None, source, command.preset)
    return load_config(command.settings, source, overrides, command.preset)
