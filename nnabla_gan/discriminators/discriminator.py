"""The contract of a discriminator: an image and its label -> logits."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import nnabla as nn
import nnabla.functions as F

from nnabla_core import Scope, UserError
from nnabla_core.config import Variant, VariantConfig
from nnabla_gan.networks.architecture import Architecture


class Discrimination(NamedTuple):
    """What a discriminator returns."""

    logits: nn.Variable
    """(N, 1), or (N, K) with a logit for each of K patches. Positive means real."""
    features: Sequence[nn.Variable] = ()
    """Feature maps, from the largest to the smallest. CDC needs them."""


class Discriminator(Variant):
    """A discriminator. A subclass defines `discriminate`, inside `with self.scope`."""

    def __init__(self, config: VariantConfig, architecture: Architecture, scope: Scope) -> None:
        super().__init__(config)
        self.architecture = architecture
        self.scope = scope
        # A first graph creates the parameters, so that the scope is whole from here on.
        self.discriminate(nn.Variable((1, *architecture.image_shape)), nn.Variable((1,)), 1)

    @abstractmethod
    def discriminate(self, image: nn.Variable, label: nn.Variable, batches: int) -> Discrimination:
        """image (N, channels, height, width), label (N,) -> logits.

        The rows are `batches` batches end to end, such as a real and a generated one.
        A layer that takes statistics over examples must keep those apart.
        """

    @property
    def group_size(self) -> int:
        """How many examples of a batch the network compares with each other; by default 1."""
        return 1

    def per_image(self, values: nn.Variable) -> nn.Variable:
        """Reduce a loss for each logit (N, K) to one for each image (N, 1); by default the mean."""
        if values.shape[1] == 1:
            return values
        return F.mean(values, axis=1, keepdims=True)

    def first_layers(self, sizes: int) -> tuple[str, ...]:
        """The sub-scopes at the largest `sizes` resolutions, which adapt.frozen_sizes freezes."""
        raise UserError(
            f"adapt.frozen_sizes needs {type(self).__name__} to define first_layers. Set it to 0."
        )
