"""A network of its own for one architecture."""

from __future__ import annotations

import os
from typing import Any

import nnabla as nn
import numpy as np

from enas.architectures import Architecture, Macro, from_structure
from enas.config import RetrainConfig
from enas.networks import macro, micro
from enas.networks.layers import Mode, auxiliary_head, classify
from nnabla_core import Engine, Step, UserError, open_checkpoint
from nnabla_core.data.batches import map_batches
from nnabla_core.pictures import to_unit_range

SCOPE = "network"


class Classifier:
    def __init__(
        self,
        architecture: Architecture,
        classes: tuple[str, ...],
        config: RetrainConfig,
        engine: Engine,
    ) -> None:
        self.architecture, self.classes, self.config = architecture, classes, config
        self.scope, data = engine.scope(SCOPE), config.data
        self.image = nn.Variable((config.train.batch_size, data.channels, data.size, data.size))
        logits, _ = self.heads(Mode())
        self._predict = engine.compile(Step("predict", {"image": self.image}, {"logits": logits}))

    def heads(self, mode: Mode) -> tuple[nn.Variable, nn.Variable | None]:
        """The logits for `self.image`; in training, those of any auxiliary head too."""
        architecture, model, classes = self.architecture, self.config.model, len(self.classes)
        with self.scope:
            if isinstance(architecture, Macro):
                maps = macro.standalone(self.image, architecture, model, mode)
            else:
                maps = micro.standalone(self.image, architecture, model, mode)
            logits = classify(maps[-1], classes)
            if mode.drop_rate is None or not self.config.train.auxiliary_weight:
                return logits, None
            return logits, auxiliary_head(maps[2 * (len(maps) - 1) // 3], classes, mode)

    def logits(self, images: Any) -> np.ndarray:
        """uint8 (N, C, H, W), as `open_images` gives them -> (N, classes)."""
        images, (size, *shape) = np.asarray(images), self.image.shape
        if images.dtype != np.uint8 or list(images.shape[1:]) != shape:
            raise UserError(
                f"The images are {images.dtype} {images.shape}; give uint8 {('N', *shape)}."
            )
        if not len(images):
            return np.zeros((0, len(self.classes)), np.float32)
        return map_batches(lambda x: self._predict(image=to_unit_range(x))["logits"], images, size)

    def predict(self, images: Any) -> np.ndarray:
        """For each image, a position in `classes`."""
        return np.asarray(self.logits(images).argmax(axis=1))


def load(run: str | os.PathLike[str], engine: str = "auto", device: str = "auto") -> Classifier:
    """A retrained network, from its run's folder or a checkpoint file."""
    checkpoint, runner = open_checkpoint(run, RetrainConfig.kind), Engine(engine, device)
    architecture = from_structure(checkpoint.facts["architecture"])
    classes, config = tuple(checkpoint.facts["classes"]), checkpoint.settings(RetrainConfig)
    classifier = Classifier(architecture, classes, config, runner)
    weights = {k: v for k, v in checkpoint.weights(SCOPE).items() if not k.startswith("auxiliary/")}
    runner.write(weights, classifier.scope)
    return classifier
