"""Small networks and their phases, for the tests of training."""

import numpy as np

from nnabla_core import Engine
from nnabla_gan import GanConfig
from nnabla_gan.discriminator import Discriminator
from nnabla_gan.generator import Generator
from nnabla_gan.phases import Phases
from tests.support import assert_close, assert_same_state, fixed_draws

SMALL = {
    "data.size": 8,
    "model.latent_size": 6,
    "model.channel_max": 5,
    "train.batch_size": 4,
    "train.mixing": 0.9,
    "train.path_length_weight": 2,
    "train.r1_gamma": 1,
}
REAL = np.random.default_rng(0).uniform(-1, 1, (4, 3, 8, 8))
LABEL = np.array([0, 2, 1, 2])


def build(engine_name, changes=None):
    """Phases with every parameter away from its initial value, so that each one matters."""
    config, engine = GanConfig().changed({**SMALL, **(changes or {})}), Engine(engine_name)
    architecture = config.architecture(channels=3, classes=3)
    G = Generator(architecture, engine.scope("G"))
    source = Generator(architecture, engine.add(G.scope.clone("source")))
    D = Discriminator(architecture, engine.scope("D"), patches=config.adapt.cdc_weight > 0)
    random = np.random.default_rng(1)
    for variable in [*G.scope.parameters().values(), *D.scope.parameters().values()]:
        variable.d += 0.3 * random.normal(size=variable.shape)
    return engine, Phases(G, D, engine.scope("training"), config, source, images=3)


def run_phase(engine_name, phase, changes=None):
    """(outputs, state before, state after, the random draws)."""
    engine, phases = build(engine_name, changes)
    with fixed_draws() as draws:
        compiled = engine.compile(getattr(phases, phase)())
    # From zero, Adam's first move is the gradient's sign, which rounding can flip.
    before = {n: v + ("solver/var/" in n) for n, v in engine.read().items()}
    engine.write(before)
    inputs = {"real": REAL, "label": LABEL}
    outputs = compiled(0, **{name: inputs[name] for name in compiled.shapes})
    return outputs, before, engine.read(), draws


def value(variable):
    variable.forward()
    return variable.d.astype(np.float64)


def assert_engines_agree(phase, changes=None):
    outputs, before, after, _ = run_phase("nnabla", phase, changes)
    xla_outputs, xla_before, xla_after, _ = run_phase("xla", phase, changes)
    assert_same_state(before, xla_before)
    for name in outputs:
        assert_close(xla_outputs[name], outputs[name], 1e-4, name)
    for name in after:
        # solver/mean holds the gradient, since beta1 is 0.
        assert_close(xla_after[name], after[name], 1e-3 if "solver/" in name else 1e-5, name)
