"""Train one architecture from scratch, and random ones beside it."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import nnabla as nn
import nnabla.functions as F
import numpy as np

from enas import training
from enas.architectures import (
    ARCHITECTURE_FILE,
    from_structure,
    read_architecture,
    space_of,
    structure,
    write_architecture,
)
from enas.comparison import Accuracies, comparison
from enas.config import RetrainConfig, SearchConfig
from enas.data import Split, Splits, open_splits, training_batches
from enas.drawing import picture_of
from enas.model import Classifier
from enas.networks.layers import Mode
from enas.spaces.space import Architecture
from nnabla_core import Engine, Evaluation, Run, Step, Task, UserError, fit
from nnabla_core.data import random_stream
from nnabla_core.io import say, warn
from nnabla_core.run import Plan, begun_run, folder_of, newest_whole, publish_tables


def run_retraining(config: RetrainConfig) -> Path:
    """Train or resume, then the random baselines, and return the run's folder."""
    config, architecture = _with_architecture(config)
    splits = open_splits(config.data, config.split)
    config = training.completed(config, splits)
    if config.run.save_program is not None:
        return fit(config, partial(RetrainTask, architecture, splits))
    folder = folder_of(config)
    outcome = _train(architecture, splits, config)

    if config.run.minutes is not None:  # the rivals get as many iterations, however long they take
        steps = Run(folder).metrics[-1]["step"]
        config = config.changed({"run.minutes": None, "run.plan": (), "run.steps": steps})
    baseline = []
    for number in range(1, config.baseline.count + 1):
        say(f"Random architecture {number} of {config.baseline.count}.")
        space = space_of(architecture)
        random = random_stream(config.run.seed, "random architecture", number)
        rival = space.decode(space.random_decisions(random)).changed({"space": architecture.space})
        place = folder / f"random-{number}"
        changes = {"run.dir": place, "architecture": place / ARCHITECTURE_FILE, "baseline.count": 0}
        baseline.append(_train(rival, splits, config.changed(changes)))

    tables = comparison(outcome, baseline, architecture.search, splits.test.size)
    publish_tables(folder, tables)
    say("\n".join(f"\n{table}" for table in tables))
    return folder


def _with_architecture(config: RetrainConfig) -> tuple[RetrainConfig, Architecture]:
    """Find the architecture. If run.dir holds a search, that is the one that it found."""
    named = folder_of(config)
    config = config.changed({"run.dir": RetrainConfig.run_folder(named)})
    begun = begun_run(config)
    path = config.architecture
    if begun is not None and path is not None and not path.exists():
        # The file that the run began with may move: its checkpoints hold the architecture too.
        path = None if path == begun.settings(RetrainConfig).architecture else path
    if path is None and (named / ARCHITECTURE_FILE).exists():
        path = named
    if path is None and begun is not None:
        return config, from_structure(begun.facts["architecture"])
    if path is None:
        raise UserError(
            f"There is no search in {named}. Run `python -m enas search` first, give its "
            "run.dir, or give architecture=FILE."
        )

    path = path / ARCHITECTURE_FILE if path.is_dir() else path
    search = newest_whole(path.parent, header_only=True)
    if search is not None and search.kind == SearchConfig.kind:
        config = _on_the_data_of(search.settings(SearchConfig), config)
    return config.changed({"architecture": path}), read_architecture(path)


def _on_the_data_of(search: SearchConfig, config: RetrainConfig) -> RetrainConfig:
    """Without images of its own, retraining takes those of the search, and their split."""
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


def _train(architecture: Architecture, splits: Splits, config: RetrainConfig) -> Accuracies:
    records = Run(fit(config, partial(RetrainTask, architecture, splits))).metrics
    last = records[-1] if records else {}
    if "accuracy/test" not in last:
        raise UserError(
            f"The run in {folder_of(config)} stopped at step {last.get('step')}, past "
            f"run.steps={config.run.steps}. Raise run.steps to finish it."
        )
    return Accuracies(int(last["parameters"]), last["accuracy/validation"], last["accuracy/test"])


class RetrainTask(Task):
    """Training one architecture, with drop-path and an auxiliary head."""

    def __init__(
        self, architecture: Architecture, splits: Splits, config: RetrainConfig, engine: Engine
    ) -> None:
        self.splits = splits
        self.config = config
        self.engine = engine
        engine.detach_variables()
        self.plan = Plan(config.run)
        self.classifier = Classifier(architecture, splits.classes, config, engine)
        self.parameter_count = self.classifier.scope.parameter_count()  # without the auxiliary head

        label = nn.Variable((config.train.batch_size,))
        drop_rate = nn.Variable(())
        logits, auxiliary = self.classifier.heads(Mode(drop_rate))
        loss = training.cross_entropy(logits, label)
        outputs = {"loss/main": loss, "accuracy/training": F.mean(training.hits(logits, label))}
        if auxiliary is not None:
            outputs["loss/auxiliary"] = training.cross_entropy(auxiliary, label)
            loss = loss + config.train.auxiliary_weight * outputs["loss/auxiliary"]
        outputs["drop_path"] = drop_rate

        inputs = {"image": self.classifier.image, "label": label, "drop_rate": drop_rate}
        solver = training.make_solver(self.classifier.scope, config.train, self.plan)
        self.update = engine.compile(Step("train", inputs, outputs, loss, solver))
        self.batches = training_batches(splits.train, config.train, config.run.seed)

    def advance(self, iteration: int) -> dict[str, Any]:
        train = self.config.train
        drop_rate = train.drop_path * training.schedule_progress(train, self.plan, iteration)
        return self.update(iteration, drop_rate=drop_rate, **self.batches(iteration))

    def evaluate(self, step: int) -> Evaluation:
        scores = {"accuracy/validation": self._accuracy(self.splits.validation)}
        if step < self.plan.steps:
            return Evaluation(scores)
        scores["accuracy/test"] = self._accuracy(self.splits.test)  # only once, at the end
        scores["parameters"] = self.parameter_count
        architecture = self.classifier.architecture
        own_file = folder_of(self.config) / ARCHITECTURE_FILE
        if not own_file.exists():
            write_architecture(architecture, own_file)
        return Evaluation(scores, {"architecture": picture_of(architecture.draw)})

    def facts(self) -> dict[str, Any]:
        return {**self.splits.facts(), "architecture": structure(self.classifier.architecture)}

    def _accuracy(self, part: Split) -> float:
        size = self.config.train.batch_size  # so that no more images than that are in memory
        starts = range(0, part.size, size)
        guesses = [self.classifier.predict(part.images[i : i + size]) for i in starts]
        return float(np.mean(np.concatenate(guesses) == part.labels))
