"""The two networks in training: how they generate a batch, and how they score one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import nnabla as nn
import nnabla.functions as F
import numpy as np

from nnabla_core import aligned, constant
from nnabla_gan.augmentation import Augmenter
from nnabla_gan.networks import Discriminator, Generator


class Prior:
    """The distribution of z in training: standard normal."""

    def draw(self, batch: int, latent_size: int) -> nn.Variable:
        """Two latents for each image, for mixing: all the first ones, then all the second."""
        return F.randn(shape=(2 * batch, latent_size))

    def standard_rows(self, w: nn.Variable) -> nn.Variable:
        """The rows of a batch whose z was standard normal. Only they count toward the average w."""
        return w


class Draw(NamedTuple):
    """All that is random in a batch of generated images."""

    z: nn.Variable
    """(2N, latent_size), as `Prior.draw` gives it."""
    label: nn.Variable
    cutoff: nn.Variable
    """(N,): the first layer that takes the second latent."""
    noise: list[nn.Variable]


class Fakes(NamedTuple):
    """A batch of generated images, and what they were made from."""

    draw: Draw
    w: nn.Variable
    """(N, w_size), from each image's first latent."""
    ws: nn.Variable
    """(N, style_layers, w_size), after mixing."""
    image: nn.Variable
    features: Sequence[nn.Variable]


class GanBatch(NamedTuple):
    """What one training step works on."""

    real: nn.Variable
    """(N, channels, height, width) in [-1, 1]."""
    label: nn.Variable
    """(N, *label_shape), of the real images and of the generated ones."""
    fakes: Fakes
    """Generated images, which cost nothing in a step that does not use them."""


@dataclass(frozen=True)
class Gan:
    """The generator and the discriminator in training, as a regulariser sees them."""

    generator: Generator
    discriminator: Discriminator
    mixing: float
    """Probability that an image is made from two latents."""
    augment: Augmenter | None = None
    source: Generator | None = None
    """In fine-tuning, the generator as it was at the start, if a regulariser needs it."""
    image_count: int = 0
    """Images in the training set."""
    prior: Prior = field(default_factory=Prior)

    def generate(self, label: nn.Variable, prior: Prior | None = None) -> Fakes:
        """A new image for each label, with style mixing and random noise."""
        G = self.generator
        batch = label.shape[0]
        z = (prior or self.prior).draw(batch, G.architecture.latent_size)
        cutoff = self._cutoff(batch)
        noise = [F.randn(shape=(batch, 1, *shape)) for shape in G.noise_shapes]
        return render(G, Draw(z, label, cutoff, noise))

    def logits(self, images: nn.Variable, label: nn.Variable, batches: int = 1) -> nn.Variable:
        """The discriminator's logits (N, K) for images, after any augmentation."""
        if self.augment is not None:
            images = self.augment(images)
        return self.discriminator.discriminate(images, label, batches).logits

    def mean(self, values: nn.Variable) -> nn.Variable:
        """The batch's mean of a value for each logit, (N, K) -> ()."""
        return F.mean(self.discriminator.per_image(values))

    def _cutoff(self, batch: int) -> nn.Variable:
        layers = self.generator.active_layers
        unmixed = F.constant(layers, (batch,))
        if layers == 1:
            return unmixed
        is_mixed = F.less_scalar(F.rand(shape=(batch,)), self.mixing)
        return F.where(is_mixed, F.randint(1, layers, (batch,)), unmixed)


def render(G: Generator, draw: Draw) -> Fakes:
    """The images that a generator makes from a draw."""
    batch = draw.label.shape[0]
    w = G.mapping(draw.z, F.concatenate(draw.label, draw.label, axis=0))
    layer = constant(np.arange(G.style_layers)[None, :, None])
    below = F.less(layer, aligned(draw.cutoff, layer)).apply(need_grad=False)
    ws = G.per_layer(w[:batch]) * below + G.per_layer(w[batch:]) * (1 - below)
    ws.need_grad = True  # for `grad`, even if the mapping has no parameters
    return Fakes(draw, w[:batch], ws, *G.synthesis(ws, draw.noise))
