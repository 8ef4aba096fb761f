"""Train one architecture from scratch, and random ones beside it."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import nnabla as nn
import nnabla.functions as F
import numpy as np

from enas import recipe
from enas.architectures import Architecture, read_architecture, structure, write_architecture
from enas.classifier import Classifier
from enas.comparison import Outcome, comparison
from enas.config import RetrainConfig, SearchConfig
from enas.drawing import draw
from enas.networks.layers import Mode
from enas.searching import FOUND
from enas.spaces import random_decisions, space_of
from enas.splits import Part, Splits, open_splits
from nnabla_core import Engine, Evaluation, Step, Task, UserError, fit
from nnabla_core.data.batches import map_batches
from nnabla_core.progress import say, warn
from nnabla_core.run.checkpoint import newest_whole
from nnabla_core.run.folder import folder_of
from nnabla_core.run.history import last_record
from nnabla_core.run.report import publish_tables
from nnabla_core.seeds import random_stream


def retrain(config: RetrainConfig) -> Path:
    """Train or resume, and return the run's folder."""
    config, path = _located(config)
    architecture = read_architecture(path)
    splits = open_splits(config.data, config.split)
    config = recipe.resolved(config, splits)
    if config.run.save_program is not None:
        return fit(config, partial(RetrainTask, architecture, splits))
    folder, space = folder_of(config), space_of(architecture)
    found = _train(architecture, splits, config)

    baseline = []
    for number in range(1, config.baseline.count + 1):
        say(f"Random architecture {number} of {config.baseline.count}.")
        random = random_stream(config.run.seed, "random architecture", number)
        rival, place = space.decode(random_decisions(space, random)), folder / f"random-{number}"
        changes = {"run.dir": place, "architecture": place / FOUND, "baseline.count": 0}
        baseline.append(_train(rival, splits, config.changed(changes)))

    tables = comparison(found, baseline, architecture.search, splits.test.size)
    publish_tables(folder, tables)
    say("\n".join(f"\n{table}" for table in tables))
    return folder


def _located(config: RetrainConfig) -> tuple[RetrainConfig, Path]:
    """If run.dir holds a search, retraining goes in its sub-folder and takes what it found."""
    folder, path = folder_of(config), config.architecture
    begun = newest_whole(folder, header_only=True)
    if begun is not None and begun.kind == SearchConfig.kind:
        config, path = config.changed({"run.dir": folder / "retrain"}), path or folder
    elif path is None and begun is not None:
        path = folder
    if path is None:
        raise UserError(
            f"There is no search in {folder}. Run `python -m enas search` first, give its "
            "run.dir, or give architecture=FILE."
        )
    path = path / FOUND if path.is_dir() else path
    search = newest_whole(path.parent, header_only=True)
    if search is not None and search.kind == SearchConfig.kind:
        config = _on_the_data_of(search.settings(SearchConfig), config)
    return config.changed({"architecture": path}), path


def _on_the_data_of(search: SearchConfig, config: RetrainConfig) -> RetrainConfig:
    if config.data.path is None and search.data.path is not None:
        say("The data and split keys are those of the search.")
        return config.changed({"data": search.data, "split": search.split})
    ours, theirs = ((c.split, c.data.classes, c.data.limit) for c in (config, search))
    if config.data.path == search.data.path and ours != theirs and not config.split.test_path:
        warn(
            "The search split these images differently, so it may have seen test images. "
            "Give the split keys, data.classes and data.limit that it had."
        )
    return config


def _train(architecture: Architecture, splits: Splits, config: RetrainConfig) -> Outcome:
    record = last_record(fit(config, partial(RetrainTask, architecture, splits)))
    if "accuracy/test" not in record:
        raise UserError(
            f"The run in {folder_of(config)} stopped at step {record.get('step')}, past "
            f"run.steps={config.run.steps}. Raise run.steps to finish it."
        )
    return Outcome(
        int(record["parameters"]), record["accuracy/validation"], record["accuracy/test"]
    )


class RetrainTask(Task):
    def __init__(
        self, architecture: Architecture, splits: Splits, config: RetrainConfig, engine: Engine
    ) -> None:
        self.splits, self.config, self.engine = splits, config, engine
        self.classifier = network = Classifier(architecture, splits.classes, config, engine)
        self.parameters = network.scope.parameter_count()  # before the auxiliary head is built
        label, drop_rate = nn.Variable((config.train.batch_size,)), nn.Variable(())
        logits, auxiliary = network.heads(Mode(drop_rate))
        loss = recipe.cross_entropy(logits, label)
        outputs = {"loss/main": loss, "accuracy/training": F.mean(recipe.hits(logits, label))}
        if auxiliary is not None:
            outputs["loss/auxiliary"] = recipe.cross_entropy(auxiliary, label)
            loss = loss + config.train.auxiliary_weight * outputs["loss/auxiliary"]
        inputs = {"image": network.image, "label": label, "drop_rate": drop_rate}
        solver = recipe.solver(network.scope, config.train)
        step = Step("train", inputs, {**outputs, "drop_path": drop_rate}, loss, solver)
        self.update = engine.compile(step)
        self.batches = recipe.training_batches(splits.train, config)

    def advance(self, iteration: int) -> dict[str, Any]:
        train = self.config.train
        drop_rate = train.drop_path * min(iteration / (train.schedule_steps or 1), 1)
        return self.update(iteration, drop_rate=drop_rate, **self.batches(iteration))

    def evaluate(self, step: int) -> Evaluation:
        """The test images are looked at once, at the end."""
        scores = {"accuracy/validation": self._accuracy(self.splits.validation)}
        if step < self.config.run.steps:
            return Evaluation(scores)
        scores.update({"accuracy/test": self._accuracy(self.splits.test)})
        architecture, own = self.classifier.architecture, folder_of(self.config) / FOUND
        if not own.exists():
            write_architecture(architecture, own)
        pictures = {"architecture": draw(architecture)}
        return Evaluation({**scores, "parameters": self.parameters}, pictures)

    def facts(self) -> dict[str, Any]:
        return {**self.splits.facts(), "architecture": structure(self.classifier.architecture)}

    def _accuracy(self, part: Part) -> float:
        size = self.config.train.batch_size  # so that no more images than that are in memory
        rows = np.arange(part.size)
        guesses = map_batches(lambda some: self.classifier.predict(part.images[some]), rows, size)
        return float(np.mean(guesses == part.labels))
