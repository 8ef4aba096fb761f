"""Small models, and networks whose answer is known in closed form for Gaussian data."""

from dataclasses import dataclass, field
from typing import Callable

import nnabla.functions as F
import numpy as np
import pytest

from diffusion import Diffusion, DiffusionConfig
from diffusion.commands import COMMANDS
from diffusion.data import open_examples
from diffusion.recipe import Recipe
from diffusion.training import DiffusionTask
from nnabla_core import Engine, Scope, aligned, constant, load_config, run_command

MEAN, SPREAD = 0.4, 0.5
ENGINES = ["nnabla", pytest.param("xla", marks=pytest.mark.learning)]  # XLA compiles for seconds
SMALL = {"widths": (4, 4), "groups": 2, "middle_attention": False}


def recipe(shape=(2,), design=None, classes=(), **process):
    network = {"name": "mlp", "widths": (4, 4)} if len(shape) == 1 else SMALL
    network = {} if "name" in (design or {}) else network
    config = DiffusionConfig(model={**network, **(design or {})}, process=process)
    return Recipe(
        shape=shape,
        network=config.model,
        process=config.process,
        classes=classes,
        null_class=bool(classes),
    )


def randomise(engine, scope):
    """A new network outputs zero, which would hide most mistakes."""
    random, weights = np.random.default_rng(0), engine.read(scope)
    engine.write(
        {k: v + random.normal(0, 0.15, v.shape) for k, v in sorted(weights.items())}, scope
    )


def random_model(plan, engine_name="nnabla"):
    engine = Engine(engine_name)
    network = plan.make_network(engine.scope("network"))
    randomise(engine, network.scope)
    return Diffusion(engine, network, plan)


def tiny(folder, *overrides, preset="diffusion/tiny"):
    quick = ["run.engine=nnabla", "run.steps=2", "eval.samples=4", "eval.steps=2"]
    return load_config(DiffusionConfig, preset, [f"run.dir={folder}", *quick, *overrides])


def command(name, *arguments):
    """The exit status."""
    return run_command(name, COMMANDS[name], [str(argument) for argument in arguments])


def task(config, engine="nnabla"):
    """A run's task, for tests that need no folder, report or checkpoint."""
    return DiffusionTask(open_examples(config.data), config, Engine(engine, seed=config.run.seed))


@dataclass
class Formula:
    """Stands in for a network."""

    function: Callable
    outputs: int
    labels: int = 0
    scope: Scope = field(default_factory=lambda: Scope("formula"))

    def __call__(self, x, t, label=None, **_):
        return self.function(x, t, label) if self.labels else self.function(x, t)


def formula_model(plan, function, engine=None):
    network = Formula(function, plan.shape[0], len(plan.labels))
    return Diffusion(engine or Engine("nnabla"), network, plan)


def gaussian_output(x, signal, prediction, mean=MEAN):
    """The best prediction for data from N(mean, SPREAD²), where alpha² is `signal`."""
    alpha, sigma = signal**0.5, (1 - signal) ** 0.5
    z = (x - alpha * mean) / (signal * SPREAD**2 + 1 - signal)
    x0, epsilon = mean + alpha * SPREAD**2 * z, sigma * z
    return {"x0": x0, "epsilon": epsilon, "v": alpha * epsilon - sigma * x0}[prediction]


def signal_at(t, plan):
    return F.embed(t, constant(plan.make_process().signal[:, None]))


def exact_discrete(plan):
    return lambda x, t: gaussian_output(x, signal_at(t, plan), plan.process.prediction)


def path_variance(t):
    """Of the straight path from N(0, 1) to N(MEAN, SPREAD²)."""
    return (1 - t) ** 2 + (t * SPREAD) ** 2


def path_score(x, t):
    return (t * MEAN - x) / path_variance(t)


def path_slope(t, sigma=0.0):
    """The path's drift is MEAN + slope (x - t MEAN), under noise of this strength."""
    return (t * SPREAD**2 - (1 - t) - sigma**2 / 2) / path_variance(t)


def exact_continuous(plan):
    objective = plan.process.name

    def network(x, t):
        t = aligned(t, x)
        if objective == "dsm":
            signal = F.exp(-0.1 * (1 - t) - 9.95 * (1 - t) ** 2)
            return gaussian_output(x, signal, "epsilon")
        if objective == "ssm":
            return path_score(x, t)
        if objective == "flow":
            velocity = MEAN + path_slope(t) * (x - t * MEAN)
            return velocity if plan.process.prediction == "velocity" else x + (1 - t) * velocity
        if objective == "edm":  # with sigma_data = SPREAD, F only has to supply the mean
            sigma = F.exp(4 * t)
            return 0 * x + MEAN * sigma / (SPREAD * (sigma**2 + SPREAD**2) ** 0.5)
        sigma = plan.process.sigma * (1 - t * plan.process.anneal) if objective == "sam" else 0.0
        return MEAN + path_slope(t, sigma) * (x / 2 - t * MEAN)  # U, with ∇<U, x> the drift

    return network


def exact_model(engine=None, **process):
    plan = recipe(**process)
    exact = exact_discrete if plan.process.name == "ddpm" else exact_continuous
    return formula_model(plan, exact(plan), engine)
