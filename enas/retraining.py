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
from enas.comparison import Retrained, comparison
from enas.config import RetrainConfig, SearchConfig
from enas.data import Split, Splits, open_splits, training_batches
from enas.drawing import picture_of
from enas.model import Classifier
from enas.networks.layers import Mode
from enas.spaces.space import Architecture
from nnabla_core import Checkpoint, Engine, Evaluation, Step, Task, UserError, fit
from nnabla_core.data import random_stream
from nnabla_core.io import say
from nnabla_core.run import (
    Plan,
    begun_run,
    folder_of,
    last_record,
    newest_whole,
    publish_tables,
    source_run,
    with_inherited,
)

_DECIDE_THE_SPLIT = (
    *("data.classes", "data.limit", "data.split", "data.labels"),
    *("split.validation", "split.test", "split.test_path"),
)


def run_retraining(config: RetrainConfig) -> Path:
    """Train or resume, then the random baselines, and return the run's folder."""
    config, architecture = _with_architecture(config)
    begun = begun_run(config)
    earlier = begun or _search_beside(config.architecture)
    if begun is None and earlier is not None:
        config = _on_the_data_of(earlier.settings(SearchConfig), config)
    splits = open_splits(config.data, config.split, earlier.facts["classes"] if earlier else ())
    config = training.completed(config, splits)
    if config.run.save_program is not None:
        return fit(config, partial(RetrainTask, architecture, splits))
    folder = folder_of(config)
    if config.run.init_from is not None and config.baseline.count:
        raise UserError(
            "The random architectures of baseline.count cannot start from the weights of "
            "run.init_from, so the comparison would be unfair. Leave one of them out."
        )
    outcome = _train(architecture, splits, config)

    if config.run.minutes is not None:  # the rivals get as many iterations, however long they take
        steps = last_record(folder)["step"]
        config = config.changed({"run.minutes": None, "run.plan": (), "run.steps": steps})
    baseline = []
    for number in range(1, config.baseline.count + 1):
        say(f"Random architecture {number} of {config.baseline.count}.")
        space = space_of(architecture)
        random = random_stream(config.run.seed, "random architecture", number)
        rival = space.decode(space.random_decisions(random)).changed({"space": architecture.space})
        place = _inside(folder / f"random-{number}")
        changes = {"run.dir": place, "architecture": place / ARCHITECTURE_FILE, "baseline.count": 0}
        baseline.append(_train(rival, splits, config.changed(changes)))

    tables = comparison(outcome, baseline, architecture.search, splits.test.size)
    publish_tables(folder, tables)
    say("\n".join(f"\n{table}" for table in tables))
    return folder


def _with_architecture(config: RetrainConfig) -> tuple[RetrainConfig, Architecture]:
    """Find the architecture: in the file that is given, the search in run.dir, or a checkpoint."""
    named = folder_of(config)
    folder = RetrainConfig.run_folder(named)
    if folder != named:
        config = config.changed({"run.dir": _inside(folder)})
    begun = begun_run(config)
    path = config.architecture
    if begun is not None and path is not None:
        # The checkpoint holds the architecture. Use that if the file is gone, or if only the run's
        # stored config names the file and it lies outside the run's folder.
        is_named = config.was_given("architecture") or path.parent == named.resolve()
        is_gone = path == begun.settings(RetrainConfig).architecture and not path.exists()
        if is_gone or not is_named:
            return config, from_structure(begun.facts["architecture"])

    source = source_run(config)
    if source is not None:
        config = with_inherited(config, {"model": source.settings(RetrainConfig).model})
    if path is None and (named / ARCHITECTURE_FILE).exists():
        path = named
    if path is None:
        trained = begun or source
        if trained is None:
            raise UserError(
                f"There is no search in {named}. Run `nnabla-lab enas search` first, give its "
                "run.dir, or give architecture=FILE."
            )
        return config, from_structure(trained.facts["architecture"])

    path = path / ARCHITECTURE_FILE if path.is_dir() else path
    return config.changed({"architecture": path}), read_architecture(path)


def _inside(sub_folder: Path) -> Path:
    """A run's sub-folder. A link in a downloaded run could lead anywhere, so it is refused."""
    if sub_folder.is_symlink():
        raise UserError(f"{sub_folder} is a link. Remove it, or give its target as run.dir.")
    return sub_folder


def _search_beside(architecture: Path | None) -> Checkpoint | None:
    """The header of the search whose folder holds this architecture file, if there is one."""
    newest = newest_whole(architecture.parent, header_only=True) if architecture else None
    return newest if newest is not None and newest.kind == SearchConfig.kind else None


def _on_the_data_of(search: SearchConfig, config: RetrainConfig) -> RetrainConfig:
    """Unless retraining has other images, it takes the search's data and split keys.

    So the retrained network is tested on images that the search never saw.
    """
    if config.data.path not in (None, search.data.path):
        return config
    keys = _data_keys(search)
    if config.data.path == search.data.path:  # its other data keys were meant for these files
        keys = {key: keys[key] for key in _DECIDE_THE_SPLIT}
    not_given = {key: value for key, value in keys.items() if not config.was_given(key)}
    inherited = config.changed({**not_given, "data.path": search.data.path})
    if inherited != config:
        say("The data and split keys that were not given are those of the search.")
    if inherited.split.test_path is None:
        ours = _data_keys(inherited)
        for key in _DECIDE_THE_SPLIT:
            if ours[key] != keys[key]:
                raise UserError(
                    f"{key} differs from the search's, {keys[key]}, so the test images could be "
                    f"ones that the search trained on. Leave {key} out, or give split.test_path."
                )
    return inherited


def _data_keys(config: SearchConfig | RetrainConfig) -> dict[str, Any]:
    keys = {f"data.{name}": value for name, value in config.data}
    return {**keys, **{f"split.{name}": value for name, value in config.split}}


def _train(architecture: Architecture, splits: Splits, config: RetrainConfig) -> Retrained:
    last = last_record(fit(config, partial(RetrainTask, architecture, splits)))
    if "accuracy/test" not in last:
        raise UserError(
            f"The run in {folder_of(config)} stopped at step {last.get('step')}, past "
            f"run.steps={config.run.steps}. Raise run.steps to finish it."
        )
    return Retrained(int(last["parameters"]), last["accuracy/validation"], last["accuracy/test"])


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

    def start(self, source: Checkpoint | None) -> None:
        training.take_weights(self.engine, source, self.splits.classes)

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
