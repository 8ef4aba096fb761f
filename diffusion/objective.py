"""A process's losses as a graph, and their values on examples that are not trained on."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Callable, NamedTuple

import nnabla as nn
import numpy as np

from diffusion.autoencoders.autoencoder import Codec
from diffusion.data import Examples
from diffusion.networks.bound import BoundNetwork
from diffusion.networks.network import Network
from diffusion.processes.process import Process
from diffusion.recipe import Recipe
from nnabla_core import Engine, GraphError, Step, assign_all, batch_indices, detach
from nnabla_core.conditions import Classes, training_inputs
from nnabla_core.data import random_stream


class LossGraph(NamedTuple):
    """The parts of a Step that a process decides."""

    inputs: dict[str, nn.Variable]
    losses: dict[str, nn.Variable]
    assigns: list[nn.Variable]


@dataclass(frozen=True)
class Objective:
    """What a run minimises: a process's losses, for a network and its average."""

    recipe: Recipe
    process: Process
    network: Network
    average: Network
    codec: Codec | None
    label_dropout: float

    def graph(self, rows: int, training: bool, takes_codes: bool = False) -> LossGraph:
        """Build the losses of a batch of `rows` examples.

        Without `training`, the network has its averaged weights and no dropout, while the process's
        own variables are still the latest. With `takes_codes`, the input "data" is already encoded.
        """
        process = self.process
        images = nn.Variable((rows, *self.recipe.shape))
        given = nn.Variable((rows, *process.shape)) if takes_codes else images
        data = given if takes_codes or self.codec is None else detach(self.codec.encoder(images))
        conditions = self.recipe.condition_inputs(rows)
        inputs = {"data": given, **conditions, "progress": nn.Variable(())}
        if takes_codes and process.needs_images:
            inputs["images"] = images
        known = {**conditions, "progress": inputs["progress"].reshape((1,))}
        if process.needs_images:
            known["images"] = images

        network = self.network if training else self.average
        process.assigned = []
        with process.scope:
            bound = BoundNetwork(network, conditions, training, self.average)
            losses = process.losses(bound, data, known)
        if not isinstance(losses, Mapping) or "loss" not in losses:
            raise GraphError(f'{type(process).__name__}.losses must return {{"loss": a scalar}}.')
        return LossGraph(inputs, losses, [assign_all(process.assigned)] if process.assigned else [])

    def batch(
        self,
        examples: Examples,
        chosen: np.ndarray,
        is_mirrored: np.ndarray,
        random: np.random.Generator,
        codes: np.ndarray | None = None,
    ) -> dict[str, np.ndarray]:
        """The arrays for the inputs of `graph`, except "progress", from the `chosen` examples.

        `codes` is a frozen autoencoder's cache. Its rows then replace the images as "data".
        """
        labels = Classes.of(self.recipe.classes, self.label_dropout)
        rows = examples.labels if self.recipe.classes else np.broadcast_to(0, len(examples))
        batch = training_inputs({labels: rows, **examples.conditions}, chosen, is_mirrored, random)
        if codes is not None:
            batch["data"] = np.array(codes[chosen, is_mirrored.astype(int)], np.float32)
        if codes is None or self.process.needs_images:
            images = examples[chosen]
            images[is_mirrored] = images[is_mirrored][..., ::-1]
            batch["data" if codes is None else "images"] = images
        if self.process.restoration is not None:
            batch["degraded"] = self.process.restoration.degrade(batch["data"])
        return batch


class HeldOutLoss:
    """The losses of the averaged weights on held-out examples, and on as many training examples.

    Both get the same noise at every evaluation, so a widening gap is overfitting.
    """

    def __init__(
        self, engine: Engine, objective: Objective, held_out: Examples, seen: Examples, rows: int
    ) -> None:
        self._engine = engine
        self._objective = objective
        self._sets = {"held_out": held_out, "seen": seen}
        self._rows = rows
        self._batches = max(len(held_out) // rows, 1)

    def __call__(self, progress: float) -> dict[str, float]:
        scores = {}
        for name, examples in self._sets.items():
            results = [self._losses(examples, index, progress) for index in range(self._batches)]
            for key in results[0]:
                scores[f"{name}/{key}"] = float(np.mean([result[key] for result in results]))
        return scores

    def _losses(self, examples: Examples, index: int, progress: float) -> Mapping[str, Any]:
        chosen = batch_indices(len(examples), self._rows, seed=0, iteration=index)
        random = random_stream(0, "held-out loss", index)
        batch = self._objective.batch(examples, chosen, np.zeros(self._rows, bool), random)
        return self._step(index, **batch, progress=progress)

    @cached_property
    def _step(self) -> Callable[..., Mapping[str, Any]]:
        with self._engine.building():
            graph = self._objective.graph(self._rows, training=False)
        return self._engine.compile(Step("held-out loss", graph.inputs, graph.losses))
