"""Keep a run's report current: store its results and its chart, then fill the page from them."""

from __future__ import annotations

import math
import platform
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from importlib import metadata
from pathlib import Path

from nnabla_core.config import Experiment, dump_config, leaves
from nnabla_core.io.files import atomically
from nnabla_core.io.pictures import Picture, save_picture
from nnabla_core.run.charts import plot_run
from nnabla_core.run.folder import check_links
from nnabla_core.run.history import Curve
from nnabla_core.run.pages.report import write_report_page
from nnabla_core.run.results import (
    CHART_FILE,
    REAL_PICTURE_FILE,
    Change,
    Results,
    Table,
    read_results,
    write_results,
)
from nnabla_core.run.task import Evaluation


class Report:
    """A run's report, as it is kept current. `changes` are the settings that changed on resumes."""

    def __init__(
        self, folder: Path, curves: Mapping[str, Curve], changes: Sequence[Change]
    ) -> None:
        self._folder = folder
        self._curves = curves
        self._changes = list(changes)
        # Until its next evaluation, a resumed run shows the results of its last one.
        self._results = read_results(folder)

    def note_results(self, step: int, evaluation: Evaluation, advice: str) -> None:
        """Show this evaluation's scores and tables from now on."""
        self._results = Results(
            evaluated_step=step,
            scores={name: _finite(value) for name, value in evaluation.scores.items()},
            advice=advice,
            tables=list(evaluation.tables),
        )

    def note_real(self, picture: Picture) -> None:
        """Show these real examples beside the generated ones from now on."""
        save_picture(picture, self._folder / REAL_PICTURE_FILE, protect=False)

    def write(self, step: int, config: Experiment, summary: Mapping[str, str]) -> None:
        """Write the report's files as of `step`. `summary` is as in `Results`."""
        if self._results.evaluated_step > step:  # the run went back to an earlier checkpoint
            self._results = Results()
        results = replace(
            self._results,
            kind=config.kind,
            step=step,
            summary=dict(summary),
            latest={name: _finite(curve.last[1]) for name, curve in sorted(self._curves.items())},
            changes=self._changes,
            not_default=_not_default(config),
            config=dump_config(config),
            versions=_versions(),
        )
        write_results(self._folder, results)
        if self._curves:
            marks = {change.step for change in self._changes}
            with atomically(self._folder / CHART_FILE, protect=False) as partial:
                partial.write_bytes(plot_run(self._curves, results.scores, marks))
        write_report_page(self._folder, results)


def publish_tables(
    folder: Path, tables: Sequence[Table], pictures: Mapping[str, Picture] | None = None
) -> None:
    """Replace a report's tables, and add pictures, for results that arrive after the run's end."""
    results = replace(read_results(folder), tables=list(tables))
    for name, picture in (pictures or {}).items():
        check_links(folder)
        save_picture(picture, folder / "samples" / f"{name}-{results.step:08d}.png", protect=False)
    write_results(folder, results)
    write_report_page(folder, results)


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _not_default(config: Experiment) -> dict[str, str]:
    fields = type(config).model_fields
    required = {key: getattr(config, key) for key in fields if fields[key].is_required()}
    defaults = leaves(type(config).model_construct(**required))
    values = leaves(config)
    del values["run.dir"], values["run.plan"]
    return {key: str(value) for key, value in values.items() if defaults.get(key) != value}


@lru_cache(maxsize=1)
def _versions() -> str:
    versions = [f"Python {platform.python_version()}", platform.platform(terse=True)]
    for package in ("nnabla-lab", "nnabla", "jax", "numpy"):
        try:
            versions.append(f"{package} {metadata.version(package)}")
        except metadata.PackageNotFoundError:
            versions.append(f"{package} not installed")
    return " · ".join(versions)
