"""The search: children train shared weights, and their accuracy trains the controller."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import nnabla as nn
import nnabla.functions as F
import numpy as np

from enas import recipe
from enas.architectures import Provenance, write_architecture
from enas.config import SearchConfig
from enas.controller import Controller
from enas.drawing import draw
from enas.networks.layers import classify
from enas.spaces import random_decisions, space_for
from enas.splits import Splits, open_splits
from nnabla_core import Engine, Evaluation, Step, Task, batch_indices, fit
from nnabla_core.pictures import save_picture
from nnabla_core.progress import say
from nnabla_core.run.folder import folder_of
from nnabla_core.run.results import Table
from nnabla_core.seeds import derived_seed, random_stream

FOUND = "architecture.yaml"


def search(config: SearchConfig) -> Path:
    """Search or resume, and return the path of the architecture file."""
    splits = open_splits(config.data, config.split)
    folder = fit(recipe.resolved(config, splits), partial(SearchTask, splits))
    if config.run.save_program is None:
        say(f"Found:    {folder / FOUND}, drawn in architecture.png")
        say(f"Next:     python -m enas retrain [CONFIG] run.dir={folder}")
    return folder / FOUND


class SearchTask(Task):
    """An iteration trains one sampled child on one batch."""

    def __init__(self, splits: Splits, config: SearchConfig, engine: Engine) -> None:
        self.splits, self.config, self.engine = splits, config, engine
        self.space = space_for(config.model)
        size = config.train.batch_size
        image = nn.Variable((size, *splits.train.images.shape[1:]))
        label, decisions = nn.Variable((size,)), nn.Variable((len(self.space.options),))
        with engine.scope("shared") as scope:
            features = self.space.features(image, decisions, config.model)
            logits = classify(features, len(splits.classes))
        inputs = {"image": image, "label": label, "decisions": decisions}
        loss, hits = recipe.cross_entropy(logits, label), recipe.hits(logits, label)
        outputs = {"loss": loss, "shared_weight_accuracy/training": F.mean(hits)}
        solver = recipe.solver(scope, config.train, sparse=True)
        self.train_child = engine.compile(Step("child", inputs, outputs, loss, solver))
        self.score_child = engine.compile(Step("score", inputs, {"hits": hits}))
        self.controller = Controller(self.space, config.controller, engine)
        self.batches = recipe.training_batches(splits.train, config)

    def advance(self, iteration: int) -> dict[str, Any]:
        seed, rounds = self.config.run.seed, self.config.controller
        child = self.controller.sample(random_stream(seed, "child", iteration))[0]
        outputs = self.train_child(iteration, decisions=child, **self.batches(iteration))
        if (iteration + 1) % rounds.every == 0:
            first = iteration // rounds.every * rounds.updates
            for update in range(first, first + rounds.updates):
                outputs.update(self._reinforce(update))
        return outputs

    def evaluate(self, step: int) -> Evaluation:
        count = self.config.eval.candidates
        random = random_stream(self.config.run.seed, "candidates", step)
        sampled = [self.controller.sample(random)[0] for _ in range(count)]
        ours = [self._accuracy(child) for child in sampled]
        chance = [self._accuracy(random_decisions(self.space, random)) for _ in range(count)]

        origin = Provenance(step=step, shared_weight_accuracy=round(max(ours), 4))
        best = self.space.decode(sampled[np.argmax(ours)]).changed({"search": origin})
        picture = draw(best)
        write_architecture(best, folder_of(self.config) / FOUND)
        save_picture(picture, folder_of(self.config) / "architecture.png")
        groups = {"controller": ours, "random": chance}
        scores = {f"shared_weight_accuracy/{k}": float(np.mean(v)) for k, v in groups.items()}
        return Evaluation(scores, {"architecture": picture}, tables=[_shared_table(groups)])

    def facts(self) -> dict[str, Any]:
        return self.splits.facts()

    def _reinforce(self, update: int) -> dict[str, Any]:
        """All the children get the same images, so that their rewards differ by merit alone."""
        seed, part = self.config.run.seed, self.splits.validation
        children = self.controller.sample(random_stream(seed, "controller", update))
        size = self.config.train.batch_size
        batch = part.batch(batch_indices(part.size, size, derived_seed(seed, "rewards"), update))
        hits = [self.score_child(decisions=child, **batch)["hits"] for child in children]
        return self.controller.update(children, np.mean(hits, axis=1))

    def _accuracy(self, child: Sequence[int]) -> float:
        part = self.splits.validation
        count = min(self.config.eval.images, part.size)
        batches = recipe.whole_batches(part, count, self.config.train.batch_size)
        hits = [(self.score_child(decisions=child, **batch)["hits"], new) for batch, new in batches]
        return float(sum(np.asarray(some)[:new].sum() for some, new in hits) / count)


def _shared_table(groups: dict[str, list[float]]) -> Table:
    return Table(
        "Validation accuracy with shared weights",
        ["Architectures from", "Count", "Mean", "Best"],
        [[k, str(len(v)), f"{np.mean(v):.2%}", f"{max(v):.2%}"] for k, v in groups.items()],
        "These figures rank candidates and are no result. The shared weights favour the "
        "controller's samples, on which they were trained. Only retraining, beside retrained "
        "random architectures, shows whether the search beat chance.",
    )
