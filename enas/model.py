"""A classifier with one architecture and weights of its own."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import nnabla as nn
import numpy as np

from enas.architectures import from_structure
from enas.config import RetrainConfig
from enas.networks.layers import Mode, auxiliary_head, classify
from enas.spaces.space import Architecture
from nnabla_core import Engine, Trained, UserError, open_checkpoint
from nnabla_core.io import to_unit_range
from nnabla_core.run import Inference

SCOPE = "network"


class Classifier(Trained):
    """A retrained network, ready to classify images."""

    def __init__(
        self,
        architecture: Architecture,
        classes: tuple[str, ...],
        config: RetrainConfig,
        engine: Engine,
    ) -> None:
        self.architecture = architecture
        self.classes = classes
        self.config = config
        self.engine = engine
        self.scope = engine.scope(SCOPE)
        shape = (config.data.channels or 3, config.data.height, config.data.width)
        self.image = nn.Variable((config.train.batch_size, *shape))
        self._predict = Inference(
            engine,
            "predict",
            lambda image: {"logits": self.heads(Mode(), image)[0]},
            {"image": shape},
            config.train.batch_size,
        )

    def heads(
        self, mode: Mode, image: nn.Variable | None = None
    ) -> tuple[nn.Variable, nn.Variable | None]:
        """Build the logits of `image`, or of `self.image`; in training, the auxiliary ones too."""
        classes = len(self.classes)
        image = self.image if image is None else image
        with self.scope:
            maps = self.architecture.network(image, self.config.model, mode)
            logits = classify(maps[-1], classes)
            if mode.drop_rate is None or not self.config.train.auxiliary_weight:
                return logits, None
            two_thirds_up = maps[2 * (len(maps) - 1) // 3]
            return logits, auxiliary_head(two_thirds_up, classes, mode)

    def logits(self, images: Any) -> np.ndarray:
        """The logits (N, classes) of uint8 images (N, C, H, W), as `open_images` gives them."""
        images = np.asarray(images)
        shape = self.image.shape[1:]
        if images.dtype != np.uint8 or images.shape[1:] != shape:
            raise UserError(
                f"The images are {images.dtype} {images.shape}; give uint8 {('N', *shape)}."
            )
        return self._predict(image=to_unit_range(images))["logits"]

    def predict(self, images: Any) -> np.ndarray:
        """For each image, a position in `classes`."""
        return np.asarray(self.logits(images).argmax(axis=1))


def load(
    run: str | os.PathLike[str],
    engine: str = "auto",
    device: str = "auto",
    precision: str = "float32",
) -> Classifier:
    """A retrained network, from its folder, the search's folder around it, or a checkpoint file."""
    checkpoint = open_checkpoint(
        RetrainConfig.run_folder(Path(run).expanduser()), RetrainConfig.kind
    )
    classifier = Classifier(
        from_structure(checkpoint.facts["architecture"]),
        tuple(checkpoint.facts["classes"]),
        checkpoint.settings(RetrainConfig),
        Engine(engine, device, sampling_precision=precision),
    )
    weights = checkpoint.weights(SCOPE)
    used = {name: value for name, value in weights.items() if not name.startswith("auxiliary/")}
    classifier.engine.write(used, classifier.scope)
    classifier.engine.detach_variables()
    return classifier
