"""Cross-domain correspondence, for fine-tuning on a handful of images (Ojha et al. 2021).

It has two parts: a penalty that keeps the source's distances between examples (eq. 2 and 3), and
relaxed realism (eq. 4), by which only latents near a few anchors must give a whole real image.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import nnabla as nn
import nnabla.functions as F
import numpy as np
from nnabla.initializer import NormalInitializer
from nnabla.parameter import get_parameter_or_create

from nnabla_core import Scope, UserError, constant, detach
from nnabla_core.config import Fraction, NonNegative, Tunable
from nnabla_gan.gan import Gan, GanBatch, Prior, render
from nnabla_gan.networks import Discrimination, Discriminator
from nnabla_gan.networks.layers import convolution
from nnabla_gan.regularisers.regulariser import Penalty, Regulariser

ANCHOR_STD = 0.05


class Cdc(Regulariser):
    """Distance consistency with the source generator, with anchors and patch heads."""

    class Config(Regulariser.Config):
        """The settings of CDC."""

        weight: Tunable[NonNegative] = 0.0
        """Weight of CDC's distance consistency, which brings anchors and patch heads; 0 is off."""
        anchor_share: Tunable[Fraction] = 0.25
        """The share of each batch that is drawn near the anchors."""

    config: Config

    network = "generator"
    needs_source = True

    def adapted(self, gan: Gan, batch_size: int) -> Gan:
        """The GAN with one anchor for each image, and patch heads on its discriminator."""
        if batch_size < 3:
            raise UserError(
                "CDC compares examples: use a train.batch_size of 3 or more for each part of "
                "train.accumulate."
            )
        rows = min(max(round(self.config.anchor_share * batch_size), 1), batch_size - 1)
        discriminator = WithPatchHeads(gan.discriminator, rows)
        prior = AnchoredPrior(self.state, gan.image_count, rows)
        return replace(gan, discriminator=discriminator, prior=prior)

    def penalty(self, gan: Gan, batch: GanBatch) -> Penalty:
        """Compare the step's images with the source's, from the same latents, mixing and noise."""
        assert gan.source is not None
        if not batch.fakes.features:
            raise UserError("CDC needs a generator whose Rendering has features.")
        source = render(gan.source, batch.fakes.draw)
        return Penalty(distance_consistency(batch.fakes.features, source.features))


class AnchoredPrior(Prior):
    """The first `rows` latents of a batch lie near fixed anchors; the rest are standard normal."""

    def __init__(self, state: Scope, count: int, rows: int) -> None:
        self.state = state
        self.count = count
        self.rows = rows

    def draw(self, batch: int, latent_size: int) -> nn.Variable:
        """An anchored row gets the same latent twice, so that mixing leaves it alone."""
        with self.state:
            shape = (self.count, latent_size)
            anchors = get_parameter_or_create("anchors", shape, NormalInitializer(), False)
        z = super().draw(batch, latent_size)
        centres = F.embed(F.randint(0, self.count, (self.rows,)), anchors)
        near = centres + F.randn(0, ANCHOR_STD, centres.shape)
        return F.concatenate(near, z[self.rows : batch], near, z[batch + self.rows :], axis=0)

    def standard_rows(self, w: nn.Variable) -> nn.Variable:
        """The rows that are not anchored."""
        return w[self.rows :]


class WithPatchHeads(Discriminator):
    """A discriminator that scores the first `rows` images whole, and the others in patches."""

    def __init__(self, inner: Discriminator, rows: int) -> None:
        self.inner = inner
        self.rows = rows
        super().__init__(inner.config, inner.architecture, inner.scope)

    def discriminate(self, image: nn.Variable, label: nn.Variable, batches: int) -> Discrimination:
        """The whole image's logit, then one for each place in the middle feature maps."""
        logits, features = self.inner.discriminate(image, label, batches)
        if not features:
            raise UserError("CDC needs a discriminator whose Discrimination has features.")
        with self.scope / "patch":
            middle = features[1:-1][:4] or features[:1]
            maps = [convolution(str(x.shape[2]), x, width=1, kernel=3) for x in middle]
        patches = [F.reshape(x, (x.shape[0], -1)) for x in maps]
        whole = self.inner.per_image(logits)
        return Discrimination(F.concatenate(whole, *patches, axis=1), features)

    def per_image(self, values: nn.Variable) -> nn.Variable:
        """Column 0 for an anchored row, and the mean of the other columns for the rest."""
        weights = np.zeros(values.shape)
        weights[: self.rows, 0] = 1
        weights[self.rows :, 1:] = 1 / (values.shape[1] - 1)
        return F.sum(values * constant(weights), axis=1, keepdims=True)

    @property
    def group_size(self) -> int:
        """The inner discriminator's group size."""
        return self.inner.group_size

    def first_layers(self, sizes: int) -> tuple[str, ...]:
        """The inner discriminator's first layers."""
        return self.inner.first_layers(sizes)


def distance_consistency(
    adapted: Sequence[nn.Variable], source: Sequence[nn.Variable]
) -> nn.Variable:
    """KL(adapted ‖ source) of each example's similarities to the rest, averaged over layers."""
    divergences = []
    for adapted_maps, source_maps in zip(adapted, source):
        log_p = _log_similarities(adapted_maps)
        log_q = _log_similarities(detach(source_maps))
        divergences.append(F.mean(F.sum(F.exp(log_p) * (log_p - log_q), axis=1)))
    return F.mean(F.stack(*divergences))


def _log_similarities(features: nn.Variable) -> nn.Variable:
    batch = features.shape[0]
    x = F.reshape(features, (1, batch, -1))
    products = F.batch_matmul(x, x, transpose_b=True)[0]
    scale = (F.sum(products * constant(np.eye(batch)), axis=1, keepdims=True) + 1e-8) ** -0.5
    cosines = products * scale * F.transpose(scale, (1, 0))
    return F.log_softmax(cosines - constant(1e4 * np.eye(batch)), axis=1)  # not with itself
