"""The steps of one training iteration."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import nnabla as nn
import nnabla.functions as F

from nnabla_core import Adam, Scope, Step, detach, move_toward, watch
from nnabla_gan import losses
from nnabla_gan.adaptation import Anchors, ElasticWeights, distance_consistency
from nnabla_gan.augmentation import Augmenter
from nnabla_gan.config import GanConfig
from nnabla_gan.discriminator import Discriminator
from nnabla_gan.generator import Generator

DLATENT_AVG_DECAY = 0.995


class Draw(NamedTuple):
    """All that is random in a batch of generated images."""

    z: nn.Variable
    """Two latents for each image: all the first ones, then all the second."""
    label: nn.Variable
    cutoff: nn.Variable
    noise: list[nn.Variable]


class Fakes(NamedTuple):
    w: nn.Variable
    ws: nn.Variable
    image: nn.Variable
    features: list[nn.Variable]


def generate(G: Generator, draw: Draw) -> Fakes:
    batch = draw.label.shape[0]
    w = G.mapping(draw.z, F.concatenate(draw.label, draw.label, axis=0))
    ws = G.mix(w[:batch], w[batch:], draw.cutoff)
    return Fakes(w[:batch], ws, *G.synthesis(ws, draw.noise))


class Phases:
    """Builds each step. A network's main step and its regulariser share one solver.

    CDC and EWC need `source`, a frozen generator; CDC also needs the number of `images`.
    """

    def __init__(
        self,
        G: Generator,
        D: Discriminator,
        state: Scope,
        config: GanConfig,
        source: Generator | None = None,
        images: int = 0,
    ) -> None:
        train, adapt = config.train, config.adapt
        self.G, self.D, self.source, self.train, self.adapt = G, D, source, train, adapt
        self.path_length_mean = state.buffer("path_length_mean", [0.0])
        self.real = nn.Variable((train.part_size, *G.architecture.image_shape))
        self.label = nn.Variable((train.part_size,))
        self.augment = None if config.augment.mode == "off" else Augmenter(config.augment, state)
        self.anchors = self.elastic = None
        if adapt.cdc_weight:
            rows = min(max(round(adapt.anchor_share * train.part_size), 1), train.part_size - 1)
            self.anchors = Anchors(state, images, G.architecture.latent_size, rows)
        if adapt.ewc_weight and source is not None:
            self.elastic = ElasticWeights(G.scope, source.scope, state)
        lazy_g = train.path_length_every if train.path_length_weight else None
        lazy_d = train.r1_every if train.r1_gamma else None
        frozen = D.first_layers(adapt.frozen_sizes)
        self.g_solver = self._adam(G.scope, train.generator_rate, lazy_g)
        self.d_solver = self._adam(D.scope, train.discriminator_rate, lazy_d, frozen)

    def all(self) -> list[Step]:
        """In the order in which they run."""
        steps = [self.generator()]
        if self.train.path_length_weight:
            steps.append(self.path_length())
        steps.append(self.discriminator())
        if self.train.r1_gamma:
            steps.append(self.r1())
        return [replace(step, parts=self.train.accumulate) for step in steps]

    def generator(self) -> Step:
        draw = self._draw(self.label, self.anchors)
        fakes = generate(self.G, draw)
        loss = F.mean(self._per_image(losses.wants_real(self._judge(fakes.image, self.label))))
        terms = {"loss/generator": loss}
        if self.anchors is not None and self.source is not None:
            theirs = generate(self.source, draw).features
            terms["penalty/cdc"] = distance_consistency(fakes.features, theirs)
            loss = loss + self.adapt.cdc_weight * terms["penalty/cdc"]
        if self.elastic is not None:
            terms["penalty/ewc"] = self.elastic.penalty()
            loss = loss + self.adapt.ewc_weight * terms["penalty/ewc"]
        free = fakes.w if self.anchors is None else fakes.w[self.anchors.rows :]
        mean_w = F.mean(free, axis=0, keepdims=True)
        average = mean_w + DLATENT_AVG_DECAY * (self.G.dlatent_avg - mean_w)
        assigns = [F.assign(self.G.dlatent_avg, average)]
        return Step("generator", {"label": self.label}, terms, loss, self.g_solver, assigns)

    def path_length(self) -> Step:
        every = self.train.path_length_every
        fakes = generate(self.G, self._draw(self.label[: max(self.train.part_size // 2, 1)]))
        lengths = losses.path_lengths(fakes.image, fakes.ws, F.randn(shape=fakes.image.shape))
        penalty, mean = losses.path_length_penalty(lengths, self.path_length_mean)
        return Step(
            "path_length",
            inputs={"label": self.label},
            outputs={"penalty/path_length": penalty, "path_length_mean": mean[0]},
            loss=penalty * (self.train.path_length_weight * every),
            solver=self.g_solver,
            assigns=[F.assign(self.path_length_mean, mean)],
            every=every,
        )

    def discriminator(self) -> Step:
        batch = self.train.part_size
        fake = detach(generate(self.G, self._draw(self.label, self.anchors)).image)
        images = F.concatenate(self.real, fake, axis=0)
        logits = self._judge(images, F.concatenate(self.label, self.label, axis=0), batches=2)
        on_real, on_fake = logits[:batch], logits[batch:]
        loss = F.mean(self._per_image(losses.wants_real(on_real) + losses.wants_fake(on_fake)))
        outputs = {
            "loss/discriminator": loss,
            "logit/real": F.mean(self._per_image(on_real)),
            "logit/fake": F.mean(self._per_image(on_fake)),
            "real_sign": F.mean(self._per_image(F.sign(on_real))),
        }
        assigns = []
        if self.augment is not None:
            outputs["augment_p"] = self.augment.p[0]
            assigns = self.augment.steer(outputs["real_sign"], self.train.batch_size)
        inputs = {"real": self.real, "label": self.label}
        return Step("discriminator", inputs, outputs, loss, self.d_solver, assigns)

    def r1(self) -> Step:
        real = watch(self.real)
        penalty = losses.r1_penalty(self._per_image(self._judge(real, self.label)), real)
        return Step(
            "r1",
            inputs={"real": self.real, "label": self.label},
            outputs={"penalty/r1": penalty},
            loss=penalty * (self.train.r1_gamma * self.train.r1_every),
            solver=self.d_solver,
            every=self.train.r1_every,
        )

    def fisher(self, elastic: ElasticWeights) -> Step:
        """Adds one example to EWC's estimate. The others give D a group to compare it with."""
        label = self.label[: self.G.architecture.stddev_group]
        image = generate(self.G, self._draw(label)).image
        if label.shape[0] > 1:
            image = F.concatenate(image[:1], detach(image[1:]), axis=0)
        loss = losses.wants_real(self.D(image, label)[:1, :1])
        update = elastic.accumulate(loss, self.adapt.fisher_examples)
        return Step("fisher", {"label": self.label}, assigns=[update])

    def _draw(self, label: nn.Variable, anchors: Anchors | None = None) -> Draw:
        batch, architecture = label.shape[0], self.G.architecture
        layers = architecture.style_layers
        z = F.randn(shape=(2 * batch, architecture.latent_size))
        if anchors is not None:  # the same latent twice, so that mixing leaves these rows alone
            near, rows = anchors.draw(), anchors.rows
            z = F.concatenate(near, z[rows:batch], near, z[batch + rows :], axis=0)
        mixed = F.less_scalar(F.rand(shape=(batch,)), self.train.mixing)
        cutoff = F.where(mixed, F.randint(1, layers, (batch,)), F.constant(layers, (batch,)))
        return Draw(z, label, cutoff, self.G.random_noise(batch))

    def _judge(self, images: nn.Variable, label: nn.Variable, batches: int = 1) -> nn.Variable:
        return self.D(images if self.augment is None else self.augment(images), label, batches)

    def _per_image(self, values: nn.Variable) -> nn.Variable:
        """From a value for each logit to one for each image."""
        if self.anchors is None:
            return values
        return F.sum(values * self.anchors.weights(*values.shape), axis=1, keepdims=True)

    def _adam(
        self, scope: Scope, rate: float, lazy_interval: int | None, frozen: tuple[str, ...] = ()
    ) -> Adam:
        """A lazy regulariser adds one update in every k, so time runs k / (k + 1) as fast."""
        c = lazy_interval / (lazy_interval + 1) if lazy_interval else 1.0
        beta1, beta2 = self.train.beta1**c, self.train.beta2**c
        return Adam(scope, rate * c, frozen=frozen, beta1=beta1, beta2=beta2)


def ema_step(average: Generator, G: Generator) -> Step:
    rate = nn.Variable(())
    return Step("ema", {"ema_rate": rate}, assigns=[move_toward(average.scope, G.scope, rate)])
