"""The contract of an autoencoder, in whose codes a process can work in place of pixels.

A `Codec` gives an autoencoder its variables, and applies it to arrays.
"""

from __future__ import annotations

import threading
from abc import abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

import nnabla as nn
import numpy as np

from nnabla_core import Engine
from nnabla_core.config import Variant
from nnabla_core.run import Inference

AUTOENCODER = "autoencoder"
_BATCH_SIZE = 50


class Autoencoder(Variant):
    """Turns images into codes and back, and is trained in the same iterations as the network.

    Its methods are called inside its own parameter scope.
    """

    is_identity: ClassVar[bool] = False

    def __init__(self, config: Any, shape: tuple[int, ...]) -> None:
        """`shape` is that of one image, (C, H, W)."""
        super().__init__(config)
        self.shape = shape

    @property
    @abstractmethod
    def code_shape(self) -> tuple[int, ...]:
        """(D,) or (C, H, W) of one code."""

    @abstractmethod
    def encode(self, images: nn.Variable) -> nn.Variable:
        """The codes of a batch, with a spread of about 1."""

    @abstractmethod
    def decode(self, codes: nn.Variable) -> nn.Variable:
        """The images of a batch of codes, from about -1 to 1."""

    @abstractmethod
    def loss(self, images: nn.Variable) -> nn.Variable:
        """The scalar that trains its parameters on a batch.

        Variables that only the loss creates are in checkpoints, and not in a loaded model.
        """

    def initial_values(self, images: np.ndarray) -> Mapping[str, np.ndarray]:
        """Values for any of its variables, from some training images, when a new run starts."""
        return {}


class NoAutoencoder(Autoencoder):
    """No autoencoder: the process works on the pixels or points themselves."""

    is_identity = True

    @property
    def code_shape(self) -> tuple[int, ...]:
        """The shape of an example."""
        return self.shape

    def encode(self, images: nn.Variable) -> nn.Variable:
        """The images themselves."""
        return images

    def decode(self, codes: nn.Variable) -> nn.Variable:
        """The codes themselves."""
        return codes

    def loss(self, images: nn.Variable) -> nn.Variable:
        """There is nothing to train, so this is never called."""
        raise NotImplementedError


class Codec:
    """An autoencoder with its variables, which are in the engine's scope "autoencoder"."""

    def __init__(self, engine: Engine, autoencoder: Autoencoder) -> None:
        self.autoencoder = autoencoder
        self.scope = engine.scope(AUTOENCODER)
        self.decoder(self.encoder(nn.Variable((1, *autoencoder.shape))))  # creates the variables
        self._engine = engine
        self._lock = threading.Lock()
        inference = partial(Inference, engine, batch_size=_BATCH_SIZE, shrink=True)
        images = {"x": autoencoder.shape}
        codes = {"x": autoencoder.code_shape}
        self._encode = inference("encode", lambda x: {"code": self.encoder(x)}, images)
        self._decode = inference("decode", lambda x: {"image": self.decoder(x)}, codes)

    def encoder(self, images: nn.Variable) -> nn.Variable:
        """The graph from images to codes."""
        with self.scope:
            return self.autoencoder.encode(images)

    def decoder(self, codes: nn.Variable) -> nn.Variable:
        """The graph from codes to images."""
        with self.scope:
            return self.autoencoder.decode(codes)

    def loss(self, images: nn.Variable) -> nn.Variable:
        """The graph of the autoencoder's loss."""
        with self.scope:
            return self.autoencoder.loss(images)

    def load(self, weights: Mapping[str, np.ndarray]) -> None:
        """Take a run's weights, less the variables that only the loss creates."""
        needed = self.scope.variables()
        self._engine.write({name: weights[name] for name in weights if name in needed}, self.scope)

    def encode(self, images: np.ndarray) -> np.ndarray:
        """The codes of any number of images."""
        with self._lock:
            return self._encode(x=images)["code"]

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """The images of any number of codes."""
        with self._lock:
            return self._decode(x=codes)["image"]
