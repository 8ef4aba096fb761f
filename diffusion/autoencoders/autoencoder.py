"""The contract of an autoencoder, in whose codes a process can work in place of pixels.

A `Codec` gives an autoencoder its variables, and applies it to arrays.
"""

from __future__ import annotations

import math
import threading
import zlib
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, ClassVar

import nnabla as nn
import numpy as np

from nnabla_core import Engine, ImageSet
from nnabla_core.config import Variant
from nnabla_core.data import cached_rows
from nnabla_core.io import to_unit_range
from nnabla_core.run import Inference

AUTOENCODER = "autoencoder"
_MOST_IMAGES = 50
_MOST_PIXELS = 2**19  # in a batch


class Autoencoder(Variant):
    """Turns images into codes and back, and is trained in the same iterations as the network.

    Its methods are called inside its own parameter scope.
    """

    is_identity: ClassVar[bool] = False
    is_frozen: ClassVar[bool] = False
    """Whether it is never trained. Then the codes are computed once, and cached."""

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
        self.batch_size = min(
            math.ceil(_MOST_PIXELS / math.prod(autoencoder.shape[1:])), _MOST_IMAGES
        )
        inference = partial(Inference, engine, batch_size=self.batch_size, shrink=True)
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

    def weights(self) -> dict[str, np.ndarray]:
        """The values of the autoencoder's variables, as `load` takes them."""
        return self._engine.read(self.scope)

    def load(self, weights: Mapping[str, np.ndarray]) -> None:
        """Take a run's weights, less the variables that only the loss creates."""
        needed = weights if self.autoencoder.is_frozen else self.scope.variables()
        self._engine.write({name: weights[name] for name in weights if name in needed}, self.scope)

    def encode(self, images: np.ndarray) -> np.ndarray:
        """The codes of any number of images."""
        with self._lock:
            return self._encode(x=images)["code"]

    def cached_codes(self, images: ImageSet, with_mirror_images: bool) -> np.ndarray:
        """A memory map (N, 1 or 2, *code_shape): each image's code, and its mirror image's."""
        directions = (1, -1) if with_mirror_images else (1,)

        def codes() -> Iterator[np.ndarray]:
            for start in range(0, len(images), self.batch_size):
                batch = to_unit_range(images[start : start + self.batch_size])
                yield from np.stack([self.encode(batch[..., ::way]) for way in directions], axis=1)

        weights = sorted(self._engine.read(self.scope).items())
        checksums = [zlib.crc32(weight.tobytes()) for _, weight in weights]
        key = [images.fingerprint, self.autoencoder.config.model_dump_json(), checksums]
        shape = (len(images), len(directions), *self.autoencoder.code_shape)
        return cached_rows("Encoding the images", key, shape, codes())

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """The images of any number of codes."""
        with self._lock:
            return self._decode(x=codes)["image"]
