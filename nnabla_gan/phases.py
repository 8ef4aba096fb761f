"""The steps of one training iteration."""

from __future__ import annotations

import nnabla as nn
import nnabla.functions as F

from nnabla_core import Adam, Scope, Step, detach, move_toward, watch
from nnabla_gan import losses
from nnabla_gan.config import TrainConfig
from nnabla_gan.discriminator import Discriminator
from nnabla_gan.generator import Generator

DLATENT_AVG_DECAY = 0.995


class Phases:
    """Builds each step. A network's main step and its regulariser share one solver."""

    def __init__(self, G: Generator, D: Discriminator, state: Scope, config: TrainConfig) -> None:
        self.G, self.D, self.config = G, D, config
        self.path_length_mean = state.buffer("path_length_mean", [0.0])
        self.real = nn.Variable((config.batch_size, *G.architecture.image_shape))
        self.label = nn.Variable((config.batch_size,))
        lazy_g = config.path_length_every if config.path_length_weight else None
        lazy_d = config.r1_every if config.r1_gamma else None
        self.g_solver = self._adam(G.scope, config.generator_rate, lazy_g)
        self.d_solver = self._adam(D.scope, config.discriminator_rate, lazy_d)

    def all(self) -> list[Step]:
        """In the order in which they run."""
        steps = [self.generator()]
        if self.config.path_length_weight:
            steps.append(self.path_length())
        steps.append(self.discriminator())
        if self.config.r1_gamma:
            steps.append(self.r1())
        return steps

    def generator(self) -> Step:
        w, _, fake = self._generate(self.label)
        loss = losses.generator_loss(self.D(fake, self.label))
        mean_w = F.mean(w, axis=0, keepdims=True)
        average = mean_w + DLATENT_AVG_DECAY * (self.G.dlatent_avg - mean_w)
        return Step(
            "generator",
            inputs={"label": self.label},
            outputs={"loss/generator": loss},
            loss=loss,
            solver=self.g_solver,
            assigns=[F.assign(self.G.dlatent_avg, average)],
        )

    def path_length(self) -> Step:
        every = self.config.path_length_every
        _, ws, fake = self._generate(self.label[: max(self.config.batch_size // 2, 1)])
        lengths = losses.path_lengths(fake, ws, probe=F.randn(shape=fake.shape))
        penalty, mean = losses.path_length_penalty(lengths, self.path_length_mean)
        return Step(
            "path_length",
            inputs={"label": self.label},
            outputs={"penalty/path_length": penalty, "path_length_mean": mean[0]},
            loss=penalty * (self.config.path_length_weight * every),
            solver=self.g_solver,
            assigns=[F.assign(self.path_length_mean, mean)],
            every=every,
        )

    def discriminator(self) -> Step:
        _, _, fake = self._generate(self.label)
        images = F.concatenate(self.real, detach(fake), axis=0)
        logits = self.D(images, F.concatenate(self.label, self.label, axis=0), batches=2)
        real_logits, fake_logits = logits[: fake.shape[0]], logits[fake.shape[0] :]
        loss = losses.discriminator_loss(real_logits, fake_logits)
        return Step(
            "discriminator",
            inputs={"real": self.real, "label": self.label},
            outputs={
                "loss/discriminator": loss,
                "logit/real": F.mean(real_logits),
                "logit/fake": F.mean(fake_logits),
            },
            loss=loss,
            solver=self.d_solver,
        )

    def r1(self) -> Step:
        real = watch(self.real)
        penalty = losses.r1_penalty(self.D(real, self.label), real)
        return Step(
            "r1",
            inputs={"real": self.real, "label": self.label},
            outputs={"penalty/r1": penalty},
            loss=penalty * (self.config.r1_gamma * self.config.r1_every),
            solver=self.d_solver,
            every=self.config.r1_every,
        )

    def _generate(self, label: nn.Variable) -> tuple[nn.Variable, nn.Variable, nn.Variable]:
        """(w, the mixed ws, images) from new latents and new noise."""
        G, batch = self.G, label.shape[0]
        layers = G.architecture.style_layers
        z = F.randn(shape=(2 * batch, G.architecture.latent_size))
        w = G.mapping(z, F.concatenate(label, label, axis=0))
        mixed = F.less_scalar(F.rand(shape=(batch,)), self.config.mixing)
        cutoff = F.where(mixed, F.randint(1, layers, (batch,)), F.constant(layers, (batch,)))
        ws = G.mix(w[:batch], w[batch:], cutoff)
        return w[:batch], ws, G.synthesis(ws, G.random_noise(batch)).image

    def _adam(self, scope: Scope, rate: float, lazy_interval: int | None) -> Adam:
        """A lazy regulariser adds one update in every k, so time runs k / (k + 1) as fast."""
        c = lazy_interval / (lazy_interval + 1) if lazy_interval else 1.0
        return Adam(scope, rate * c, beta1=self.config.beta1**c, beta2=self.config.beta2**c)


def ema_step(average: Generator, G: Generator) -> Step:
    rate = nn.Variable(())
    return Step("ema", {"ema_rate": rate}, assigns=[move_toward(average.scope, G.scope, rate)])
