"""An autoencoder as functions of arrays, on the way into and out of the sample loop."""

from __future__ import annotations

import threading
from collections.abc import Mapping

import nnabla as nn
import numpy as np

from diffusion.autoencoders.autoencoder import Autoencoder
from nnabla_core import Engine
from nnabla_core.run import Inference

AUTOENCODER = "autoencoder"
_BATCH_SIZE = 50


class Codec:
    """An autoencoder with its variables, which are in the engine's scope "autoencoder"."""

    def __init__(self, engine: Engine, autoencoder: Autoencoder) -> None:
        self.autoencoder = autoencoder
        self.scope = engine.scope(AUTOENCODER)
        self.decoder(self.encoder(nn.Variable((1, *autoencoder.shape))))  # creates the variables
        self._engine = engine
        self._lock = threading.Lock()
        self._encode = Inference(
            engine,
            "encode",
            lambda image: {"code": self.encoder(image)},
            {"image": autoencoder.shape},
            _BATCH_SIZE,
            shrink=True,
        )
        self._decode = Inference(
            engine,
            "decode",
            lambda code: {"image": self.decoder(code)},
            {"code": autoencoder.code_shape},
            _BATCH_SIZE,
            shrink=True,
        )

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
            return self._encode(image=images)["code"]

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """The images of any number of codes."""
        with self._lock:
            return self._decode(code=codes)["image"]
