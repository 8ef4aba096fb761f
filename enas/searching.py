"""The search: children train shared weights, and their accuracy trains the controller."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import nnabla as nn
import nnabla.functions as F
import numpy as np

from enas import training
from enas.architectures import ARCHITECTURE_FILE, write_architecture
from enas.config import SearchConfig
from enas.data import Splits, open_splits, training_batches, whole_batches
from enas.drawing import picture_of
from enas.networks.layers import Mode, classify
from enas.searchers import SEARCHERS
from enas.spaces import SPACES
from enas.spaces.space import Provenance
from nnabla_core import Checkpoint, Engine, Evaluation, Scope, Step, Table, Task, batch_indices, fit
from nnabla_core.data import derived_seed, random_stream
from nnabla_core.io import save_picture, say
from nnabla_core.run import Plan, begun_run, folder_of, source_run, with_inherited


def run_search(config: SearchConfig) -> Path:
    """Search or resume, and return the run's folder."""
    source = source_run(config)
    if source is not None:
        config = with_inherited(config, {"model": source.settings(SearchConfig).model})
    if config.train.uniform_steps is None:
        begun = begun_run(config)
        steps: int | None = int(SPACES[config.model.space].uniform_share * config.run.steps)
        if begun is not None:
            steps = begun.settings(SearchConfig).train.uniform_steps
        config = config.changed({"train.uniform_steps": steps})
    splits = open_splits(config.data, config.split)
    folder = fit(training.completed(config, splits), partial(SearchTask, splits))
    if config.run.save_program is None:
        say(f"Found:    {folder / ARCHITECTURE_FILE}, drawn in architecture.png")
        say(f"Next:     nnabla-lab enas retrain [CONFIG] run.dir={folder}")
    return folder


class SearchTask(Task):
    """A search. An iteration trains one proposed child on one batch."""

    def __init__(self, splits: Splits, config: SearchConfig, engine: Engine) -> None:
        self.splits = splits
        self.config = config
        self.engine = engine
        engine.detach_variables()
        self.plan = Plan(config.run)
        self.space = SPACES.build(config.model.space)

        image = nn.Variable((config.train.batch_size, *splits.train.images.shape[1:]))
        label = nn.Variable((config.train.batch_size,))
        decisions = nn.Variable((len(self.space.options),))
        with engine.scope("shared") as scope:
            features = self.space.shared_network(image, decisions, config.model)
            logits = classify(features, len(splits.classes))
        loss = training.cross_entropy(logits, label)
        hits = training.hits(logits, label)

        inputs = {"image": image, "label": label, "decisions": decisions}
        outputs = {"loss": loss, "shared_weight_accuracy/training": F.mean(hits)}
        solver = training.make_solver(scope, config.train, self.plan, sparse=True)
        self.train_child = engine.compile(Step("child", inputs, outputs, loss, solver))
        self.score_child = engine.compile(Step("score", inputs, {"hits": hits}))
        self.searcher = SEARCHERS.build(config.controller, self.space, engine, config.run.seed)
        self.batches = training_batches(splits.train, config.train, config.run.seed)

    def start(self, source: Checkpoint | None) -> None:
        training.take_weights(self.engine, source, self.splits.classes)

    def advance(self, iteration: int) -> dict[str, Any]:
        random = random_stream(self.config.run.seed, "child", iteration)
        is_warming_up = iteration < (self.config.train.uniform_steps or 0)
        propose = self.space.random_decisions if is_warming_up else self.searcher.propose
        outputs = self.train_child(iteration, decisions=propose(random), **self.batches(iteration))
        if not is_warming_up:
            outputs.update(self.searcher.learn(iteration, self._rewards))
        return outputs

    def evaluate(self, step: int) -> Evaluation:
        count = self.config.eval.candidates
        random = random_stream(self.config.run.seed, "candidates", step)
        proposed = [self.searcher.propose(random) for _ in range(count)]
        by_chance = [self.space.random_decisions(random) for _ in range(count)]
        accuracies = {
            "controller": [self._accuracy(child) for child in proposed],
            "random": [self._accuracy(child) for child in by_chance],
        }

        best = int(np.argmax(np.array(accuracies["controller"]) - self._penalties(proposed)))
        accuracy = round(accuracies["controller"][best], 4)
        origin = Provenance(step=step, shared_weight_accuracy=accuracy)
        labels = {"space": self.config.model.space.name, "search": origin}
        found = self.space.decode(proposed[best]).changed(labels)
        picture = picture_of(found.draw)
        write_architecture(found, folder_of(self.config) / ARCHITECTURE_FILE)
        save_picture(picture, folder_of(self.config) / "architecture.png")

        scores = {f"shared_weight_accuracy/{k}": float(np.mean(v)) for k, v in accuracies.items()}
        return Evaluation(scores, {"architecture": picture}, tables=[_shared_table(accuracies)])

    def facts(self) -> dict[str, Any]:
        return self.splits.facts()

    def _rewards(self, children: np.ndarray, batch_number: int) -> np.ndarray:
        """All the children get the same images, so that their rewards differ by merit alone."""
        part = self.splits.validation
        seed = derived_seed(self.config.run.seed, "rewards")
        rows = batch_indices(part.size, self.config.train.batch_size, seed, batch_number)
        batch = part.batch(rows)
        hits = [self.score_child(decisions=child, **batch)["hits"] for child in children]
        return np.asarray(np.mean(hits, axis=1) - self._penalties(list(children)))

    def _penalties(self, children: Sequence[Sequence[int]]) -> np.ndarray:
        """What each child's multiply-adds cost it, at the widths of the search."""
        weight = self.searcher.config.multiply_add_penalty
        if not weight:
            return np.zeros(len(children))
        image = nn.Variable((1, *self.splits.train.images.shape[1:]))
        counts = []
        for child in children:
            with Scope("counted"):
                maps = self.space.decode(child).network(image, self.config.model, Mode())
            counts.append(multiply_adds(maps[-1]))
        return weight * np.array(counts) / 1e6

    def _accuracy(self, child: Sequence[int]) -> float:
        part = self.splits.validation
        count = min(self.config.eval.images, part.size)
        correct = 0.0
        for batch, counted in whole_batches(part, count, self.config.train.batch_size):
            hits = self.score_child(decisions=child, **batch)["hits"]
            correct += float(np.asarray(hits)[:counted].sum())
        return correct / count


def _shared_table(accuracies: dict[str, list[float]]) -> Table:
    return Table(
        "Validation accuracy with shared weights",
        ["Architectures from", "Count", "Mean", "Best"],
        [[k, str(len(v)), f"{np.mean(v):.2%}", f"{max(v):.2%}"] for k, v in accuracies.items()],
        "These figures rank candidates and are no result. The shared weights favour the "
        "controller's samples, on which they were trained. Only retraining, beside retrained "
        "random architectures, shows whether the search beat chance.",
    )


def multiply_adds(output: nn.Variable) -> int:
    """The multiply-adds of the convolutions and dense layers behind `output`, for one example."""
    counts = []

    def count(function: Any) -> None:
        kind = function.info.type_name
        if kind in ("Convolution", "Affine"):
            weights = function.inputs[1]
            (result,) = function.outputs
            channels = weights.shape[0] if kind == "Convolution" else result.shape[-1]
            counts.append(result.size // result.shape[0] * (weights.size // channels))

    output.visit(count)
    return sum(counts)
