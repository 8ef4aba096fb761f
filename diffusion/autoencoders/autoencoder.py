"""The contract of an autoencoder, in whose codes a process can work in place of pixels."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import nnabla as nn
import numpy as np

from nnabla_core.config import Variant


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
