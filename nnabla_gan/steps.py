"""The steps of one training iteration: the adversarial loss, and any regularisers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import nnabla as nn
import nnabla.functions as F

from nnabla_core import Step, detach
from nnabla_core.optimizers import Solver, time_scaled
from nnabla_core.run import Plan
from nnabla_gan.config import TrainConfig
from nnabla_gan.gan import Gan, GanBatch
from nnabla_gan.losses import LOSSES, AdversarialLoss
from nnabla_gan.regularisers import Player, Regulariser

DLATENT_AVG_DECAY = 0.995


def generator_step(gan: Gan, game: AdversarialLoss, batch: GanBatch, solver: Solver) -> Step:
    """G minimises its loss, and the average w follows the batch's."""
    loss = gan.mean(game.of_generator(gan, batch))
    mean_w = F.mean(gan.prior.standard_rows(batch.fakes.w), axis=0, keepdims=True)
    average = gan.generator.dlatent_avg
    assigns = [F.assign(average, mean_w + DLATENT_AVG_DECAY * (average - mean_w))]
    return Step("generator", _inputs(batch), {"loss/generator": loss}, loss, solver, assigns)


def discriminator_step(
    gan: Gan, game: AdversarialLoss, batch: GanBatch, solver: Solver, batch_size: int
) -> Step:
    """D minimises its loss, in one pass over the real and the generated images."""
    count = batch.label.shape[0]
    images = F.concatenate(batch.real, batch.fakes.image, axis=0)
    logits = gan.logits(images, F.concatenate(batch.label, batch.label, axis=0), batches=2)
    on_real = logits[:count]
    on_fake = logits[count:]
    loss = gan.mean(game.of_discriminator(on_real, on_fake))
    outputs = {
        "loss/discriminator": loss,
        "logit/real": gan.mean(on_real),
        "logit/fake": gan.mean(on_fake),
        "real_sign": gan.mean(F.sign(on_real)),
    }
    assigns = []
    if gan.augment is not None:
        outputs["augment_p"] = gan.augment.p[0]
        assigns = gan.augment.adjust(outputs["real_sign"], batch_size)
    return Step("discriminator", _inputs(batch), outputs, loss, solver, assigns)


def make_solvers(
    gan: Gan,
    regularisers: Mapping[str, Regulariser],
    train: TrainConfig,
    plan: Plan,
    frozen: tuple[str, ...],
) -> dict[Player, Solver]:
    """Each network's solver, which all its steps share. `frozen` are sub-scopes of D."""
    g_rate = plan.cooled(train.generator_learning_rate, train.cool_down)
    d_rate = plan.cooled(train.discriminator_learning_rate, train.cool_down)
    g_solver = Solver(gan.generator.scope, g_rate, optimizer=train.optimizer)
    d_solver = Solver(gan.discriminator.scope, d_rate, frozen=frozen, optimizer=train.optimizer)
    return {
        "generator": _adjusted_for_lazy_terms(g_solver, _terms_of("generator", regularisers)),
        "discriminator": _adjusted_for_lazy_terms(
            d_solver, _terms_of("discriminator", regularisers)
        ),
    }


def training_steps(
    gan: Gan,
    regularisers: Mapping[str, Regulariser],
    train: TrainConfig,
    solvers: Mapping[Player, Solver],
) -> list[Step]:
    """All the steps, in the order in which they run."""
    g_batch = _new_batch(gan, train.part_size, "generator")
    d_batch = _new_batch(gan, train.part_size, "discriminator")
    game = LOSSES.build(train.loss)
    g_step = generator_step(gan, game, g_batch, solvers["generator"])
    d_step = discriminator_step(gan, game, d_batch, solvers["discriminator"], train.batch_size)
    steps = [
        *_with_regularisers(g_step, gan, g_batch, _terms_of("generator", regularisers)),
        *_with_regularisers(d_step, gan, d_batch, _terms_of("discriminator", regularisers)),
    ]
    if train.lazy_steps_update == "all":
        steps = [_updating_all(step) if step.name in regularisers else step for step in steps]
    steps = [replace(step, parts=train.accumulate, recompute=train.recompute) for step in steps]
    return steps if gan.augment is None else [*gan.augment.steps(train.batch_size), *steps]


def _terms_of(network: Player, regularisers: Mapping[str, Regulariser]) -> dict[str, Regulariser]:
    return {name: term for name, term in regularisers.items() if term.network == network}


def _with_regularisers(
    main: Step, gan: Gan, main_batch: GanBatch, regularisers: Mapping[str, Regulariser]
) -> list[Step]:
    """A network's main step with the terms that join it, then a step for each lazy term."""
    size = main_batch.label.shape[0]
    lazy_steps = []
    for name, regulariser in regularisers.items():
        weight = regulariser.config.weight
        every = regulariser.config.every
        batch = main_batch if every is None else _new_batch(gan, size, regulariser.network)
        penalty = regulariser.penalty(gan, batch)
        outputs = {f"penalty/{name}": penalty.value, **penalty.outputs}
        if every is None:
            main = replace(
                main,
                loss=main.loss + weight * penalty.value,
                outputs={**main.outputs, **outputs},
                assigns=[*main.assigns, *penalty.assigns],
            )
        else:  # it runs once in `every` iterations, so it counts that many times
            loss = penalty.value * (weight * every)
            step = Step(name, _inputs(batch), outputs, loss, main.solver, penalty.assigns, every)
            lazy_steps.append(step)
    return [main, *lazy_steps]


def _updating_all(step: Step) -> Step:
    """The step, with a gradient of 0 for the parameters that its loss does not reach."""
    assert step.loss is not None and step.solver is not None
    total = sum(F.sum(parameter) for parameter in step.solver.parameters().values())
    return replace(step, loss=step.loss + 0 * total)


def _adjusted_for_lazy_terms(solver: Solver, regularisers: Mapping[str, Regulariser]) -> Solver:
    """Make up for the updates that lazy terms add (Karras et al. 2020, appendix B).

    With one term at interval k, the rate is multiplied by c = k / (k + 1), and decays raised to c.
    """
    intervals = [term.config.every for term in regularisers.values() if term.config.every]
    c = 1 / (1 + sum(1 / interval for interval in intervals))
    return replace(
        solver,
        learning_rate=lambda iteration: solver.rate_at(iteration) * c,
        optimizer=time_scaled(solver.optimizer, c),
    )


def _new_batch(gan: Gan, size: int, network: Player) -> GanBatch:
    label = nn.Variable((size, *gan.generator.architecture.label_shape))
    fakes = gan.generate(label)
    if network == "discriminator":
        fakes = fakes._replace(image=detach(fakes.image))
    return GanBatch(nn.Variable((size, *gan.generator.architecture.image_shape)), label, fakes)


def _inputs(batch: GanBatch) -> dict[str, nn.Variable]:
    return {"real": batch.real, "label": batch.label}
