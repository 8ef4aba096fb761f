"""This project's side of each workload: the tasks that its commands train. WORKLOAD ENGINE"""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Iterable, Sequence
from functools import partial

import diffusion
from benchmarks.worker import Subject, serve
from diffusion.data import open_examples
from diffusion.training import DiffusionTask
from nnabla_core import Engine, Task, load_config
from nnabla_core.data.images import open_data
from nnabla_core.engine.compiled import Compiled
from nnabla_core.engine.program import Program
from nnabla_gan import GanConfig
from nnabla_gan.training import GanTask
from rl_agents import AgentConfig
from rl_agents.training import AgentTask, open_environments

_REGULARISERS = ["regularisers.r1.weight=1", "regularisers.path_length.weight=2"]
# What the `auto` presets choose for ten minutes on a CPU and some thousands of pictures.
_AUTO_GAN = ["model.latent_size=64", "model.channel_base=512", "model.channel_max=48"]
_AUTO_LATENT = ["latent.codes=96", "auto=false", "run.minutes=null"]
_NOISE = ["data.synthetic=1024", "data.channels=3"]


def stylegan2(engine: Engine, keys: Sequence[str] = ()) -> Subject:
    """Training stylegan2/bench, with these overrides."""
    config = load_config(GanConfig, "stylegan2/bench", keys)
    task = GanTask(open_data(config.data), (), config, engine)
    counted = [] if keys == _REGULARISERS else task.steps_by_level[0]
    return _training(task, ["generator", "discriminator"], counted)


def unet(engine: Engine) -> Subject:
    """Training diffusion/bench."""
    config = load_config(diffusion.DiffusionConfig, "diffusion/bench")
    task = DiffusionTask(open_examples(config.data), config, engine)
    return _training(task, ["network"], [task.step])


def latent(engine: Engine) -> Subject:
    """Training diffusion/auto's flow and decoder."""
    config = load_config(diffusion.DiffusionConfig, "diffusion/auto", [*_AUTO_LATENT, *_NOISE])
    task = DiffusionTask(open_examples(config.data), config, engine)
    return _training(task, ["network", "autoencoder"], [])


def sampling(engine: Engine, batch: int) -> Subject:
    """DDIM steps of a pretrained model."""
    model = diffusion.load("google/ddpm-cifar10-32", engine.name, engine.device)
    return Subject(
        lambda steps: model.sample(batch, sampler="ddim", steps=steps, batch_size=batch),
        model.network.scope.parameter_count(),
    )


def sac(engine: Engine) -> Subject:
    """Training sac/bench on HalfCheetah."""
    config = load_config(AgentConfig, "sac/bench", ["env.id=HalfCheetah-v5"])
    task = AgentTask(open_environments(config), config, engine)
    return _training(task, ["actor", "critic"], [task.agent.update], config.train.random_steps)


def _training(task: Task, scopes: list[str], steps: Iterable[Compiled], idle: int = 0) -> Subject:
    iterations = itertools.count()

    def run(count: int) -> None:
        for iteration in itertools.islice(iterations, count):
            task.advance(iteration)
        task.engine.wait()

    task.start(None)
    run(idle)
    parameters = sum(s.parameter_count() for s in task.engine.scopes() if s.name in scopes)
    state = task.engine.shapes()
    total = sum(flops(program, state) for step in steps for program in step.programs)
    return Subject(run, parameters, total or None)


def flops(program: Program, state: dict[str, tuple[int, ...]]) -> float:
    """Of the products and convolutions, forward and backward, if all were computed directly."""
    shapes = {number: state[name] for name, number in program.state.items()}
    shapes.update({number: program.input_shapes[name] for name, number in program.inputs.items()})
    trained = {program.state[name] for name in program.update.trained} if program.update else set()
    total = 0
    for node in program.nodes:
        shapes.update(zip(node.outputs, node.shapes))
        gradients = [n in trained and not stop for n, stop in zip(node.inputs, node.stopped)]
        trained.update(node.outputs if any(gradients) else ())
        products = ("Convolution", "Deconvolution", "Affine", "BatchMatmul")
        if node.function in products and node.inputs[1] in shapes:  # a blur's filter is constant
            x, w = (shapes[number] for number in node.inputs[:2])
            places = math.prod(x if node.function == "Deconvolution" else node.shapes[0])
            terms = math.prod(w[1:]) if "volution" in node.function else w[-2]
            total += 2 * places * terms * (1 + sum(gradients[:2]))
    return total


if __name__ == "__main__":
    workloads = {
        "stylegan2": partial(stylegan2),
        "stylegan2-lazy": partial(stylegan2, keys=_REGULARISERS),
        "stylegan2-auto": partial(stylegan2, keys=_AUTO_GAN),
        "unet": partial(unet),
        "diffusion-auto": partial(latent),
        "sample-1": partial(sampling, batch=1),
        "sample-16": partial(sampling, batch=16),
        "sac": partial(sac),
    }
    serve(lambda: workloads[sys.argv[1]](Engine(sys.argv[2], "cpu")))
