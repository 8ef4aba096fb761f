"""Small networks and their steps, for the tests of training."""

from dataclasses import replace

import numpy as np

from nnabla_core import Engine, constant
from nnabla_core.run import Plan
from nnabla_gan import Gan, GanConfig
from nnabla_gan.augmentation import Augmenter
from nnabla_gan.growth import at_level
from nnabla_gan.networks import DISCRIMINATORS, GENERATORS
from nnabla_gan.regularisers import REGULARISERS
from nnabla_gan.steps import make_solvers, training_steps
from tests.support import assert_close, assert_same_state, fixed_draws

SMALL = {
    "data.size": 8,
    "model.latent_size": 6,
    "model.channel_max": 5,
    "train.batch_size": 4,
    "train.mixing": 0.9,
    "regularisers.path_length.weight": 2,
    "regularisers.r1.weight": 1,
}
REAL = np.random.default_rng(0).uniform(-1, 1, (4, 3, 8, 8))
LABEL = np.array([0, 2, 1, 2])


def build(engine_name, changes=None, lod=None):
    """(engine, gan, steps by name). Each parameter is off its initial value, so that it matters."""
    config, engine = GanConfig().changed(SMALL).changed(changes or {}), Engine(engine_name)
    architecture = config.architecture(channels=3, classes=3)
    G = GENERATORS.build(config.generator, architecture, engine.scope("G"))
    source = GENERATORS.build(config.generator, architecture, engine.add(G.scope.clone("source")))
    D = DISCRIMINATORS.build(config.discriminator, architecture, engine.scope("D"))
    state = engine.scope("training")
    augment = None if config.augment.mode == "off" else Augmenter(config.augment, state)
    if lod is not None:
        G.lod.d = D.lod.d = lod
        G, D = at_level(G, int(lod)), at_level(D, int(lod))
    gan = Gan(G, D, config.train.mixing, augment, source, image_count=3)
    terms = {n: REGULARISERS.build(c, state) for n, c in config.regularisers.items() if c.weight}
    for term in terms.values():
        gan = term.adapted(gan, 4)
    random = np.random.default_rng(1)
    for variable in [*G.scope.parameters().values(), *D.scope.parameters().values()]:
        variable.d += 0.3 * random.normal(size=variable.shape)
    solvers = make_solvers(gan, terms, config.train, Plan(config.run), frozen=())
    steps = training_steps(gan, terms, config.train, solvers)
    return engine, gan, {step.name: step for step in steps}


def logits(gan, images, label=LABEL, batches=1):
    """Of the discriminator alone, with no augmentation."""
    return replace(gan, augment=None).logits(images, constant(label), batches)


def run_step(engine_name, name, changes=None, lod=None):
    """(outputs, state before, state after, the random draws)."""
    with fixed_draws() as draws:
        engine, _, steps = build(engine_name, changes, lod)
    compiled = engine.compile(steps[name])
    # From zero, Adam's first move is the gradient's sign, which rounding can flip.
    before = {n: v + ("solver/var/" in n) for n, v in engine.read().items()}
    engine.write(before)
    real = np.resize(REAL, compiled.shapes["real"])
    outputs = compiled(0, real=real, label=LABEL)
    return outputs, before, engine.read(), draws


def value(variable):
    variable.forward()
    return variable.d.astype(np.float64)


def assert_engines_agree(step, changes=None, lod=None, cancelling=()):
    """The gradients named `cancelling` are almost 0, so they count against the largest of all."""
    outputs, before, after, _ = run_step("nnabla", step, changes, lod)
    xla_outputs, xla_before, xla_after, _ = run_step("xla", step, changes, lod)
    assert_same_state(before, xla_before)
    for name in outputs:
        assert_close(xla_outputs[name], outputs[name], 1e-4, name)
    # solver/mean holds the gradient, since beta1 is 0.
    largest = max(np.abs(after[name]).max() for name in after if "solver/mean/" in name)
    for name in after:
        if "solver/mean/" in name and name.endswith(cancelling):
            assert np.abs(xla_after[name] - after[name]).max() < 1e-4 * largest, name
        else:
            assert_close(xla_after[name], after[name], 1e-3 if "solver/" in name else 1e-5, name)
