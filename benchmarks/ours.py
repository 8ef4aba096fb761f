"""This project's side of each workload: what its commands run. WORKLOAD PRECISION"""

from __future__ import annotations

import io
import itertools
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Callable

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np
from PIL import Image

import diffusion
import nnabla_gan
from benchmarks.accelerate import scripts
from benchmarks.worker import Subject, serve
from diffusion.data import open_examples
from diffusion.training import DiffusionTask
from enas import SearchConfig
from enas.data import open_splits
from enas.searching import SearchTask
from enas.training import completed
from nnabla_core import Engine, Step, Task, load_config, open_images
from nnabla_core.data.images import open_data
from nnabla_core.optimizers import Solver
from nnabla_core.scores import FeatureNetwork
from nnabla_gan.commands.project import ProjectConfig, optimise
from nnabla_gan.training import GanTask
from rl_agents import AgentConfig
from rl_agents.training import AgentTask, open_environments

_REGULARISERS = ["regularisers.r1.weight=1", "regularisers.path_length.weight=2"]
# What the `auto` presets choose for ten minutes on a CPU and some thousands of pictures.
_AUTO_GAN = ["model.latent_size=64", "model.channel_base=512", "model.channel_max=48"]
_AS_GIVEN = ["auto=false", "run.minutes=null", "run.steps=100000"]
_NOISE = ["data.synthetic=1024", "data.channels=3"]
_AUTO_LATENT = ["latent.codes=96", *_AS_GIVEN, *_NOISE]
_UNET_64 = ["data.size=64", "model.widths=[48,80,160]", "model.groups=16", "train.batch_size=6"]
_ATTENTION = ["model.attention=[2]", "model.middle_attention=true", "model.head_size=32"]
_FILES = 200_000


def stylegan2(precision: str, keys: Sequence[str] = ()) -> Subject:
    """Training stylegan2/bench, with these overrides."""
    config = load_config(nnabla_gan.GanConfig, "stylegan2/bench", keys)
    task = GanTask(open_data(config.data), (), config, _engine(precision))
    return _training(task, ["generator", "discriminator"])


def denoiser(precision: str, preset: str = "diffusion/bench", keys: Sequence[str] = ()) -> Subject:
    """Training a diffusion preset, with these overrides."""
    config = load_config(diffusion.DiffusionConfig, preset, keys)
    task = DiffusionTask(open_examples(config.data), config, _engine(precision))
    return _training(task, ["network", "autoencoder"])


def sampling(precision: str, batch: int) -> Subject:
    """DDIM steps of a pretrained model."""
    model = diffusion.load("google/ddpm-cifar10-32", "xla", "cpu", precision=precision)
    return Subject(
        lambda steps: model.sample(batch, sampler="ddim", steps=steps, batch_size=batch),
        model.network.scope.parameter_count(),
    )


def sac(precision: str, preset: str = "sac/bench", keys: Sequence[str] = ()) -> Subject:
    """Training an agent on HalfCheetah."""
    config = load_config(AgentConfig, preset, ["env.id=HalfCheetah-v5", *keys])
    task = AgentTask(open_environments(config), config, _engine(precision))
    return _training(task, ["actor", "critic"], config.train.random_steps)


def search(precision: str) -> Subject:
    """Searching with enas/fashion-micro."""
    config = load_config(SearchConfig, "enas/fashion-micro")
    splits = open_splits(config.data, config.split)
    return _training(SearchTask(splits, completed(config, splits), _engine(precision)), ["shared"])


def muon(precision: str) -> Subject:
    """Muon on 16 matrices of 384 by 384, with a loss that costs next to nothing."""
    engine = _engine(precision)
    x = nn.Variable((8, 384))
    with engine.scope("network") as scope:
        outputs = [PF.affine(x, 384, with_bias=False, name=str(i)) for i in range(16)]
    loss = F.add_n(*(F.mean(y**2) for y in outputs))
    solver = Solver(scope, 0.001, optimizer="muon")
    engine.detach_variables()
    step = engine.compile(Step("muon", {"x": x}, {}, loss, solver))
    batch = np.random.randn(*x.shape).astype(np.float32)
    return _repeated(engine, lambda: step(x=batch), scope.parameter_count())


def dinov2(precision: str) -> Subject:
    """The features of 8 pictures of 224 pixels, as a score takes them."""
    engine = Engine("xla", "cpu", sampling_precision=precision)
    x = nn.Variable((8, 3, 224, 224))
    features = FeatureNetwork("facebook/dinov2-small", 224, engine.scope("features")).embedding(x)
    engine.detach_variables()
    step = engine.compile(Step("features", {"x": x}, {"features": features}))
    batch = np.random.randn(*x.shape).astype(np.float32)
    return _repeated(engine, lambda: step(x=batch), 0)


def projection(_: str) -> Subject:
    """Projecting one picture into the generator of stylegan2/bench, from start to end."""
    folder = tempfile.TemporaryDirectory()
    nnabla_gan.train("stylegan2/bench", {"run.dir": folder.name, "run.steps": 1})

    def run(count: int) -> None:
        for _ in range(count):
            config = ProjectConfig(image=Path("unused"), steps=100)
            optimise(nnabla_gan.load(folder.name), np.zeros((1, 3, 32, 32), np.float32), config)

    return Subject(run, 0)


def files(_: str) -> Subject:
    """Opening a folder of PNG files. The first time decodes them, and the others find the cache."""
    folder = tempfile.TemporaryDirectory()
    content = io.BytesIO()
    Image.fromarray(np.random.randint(256, size=(32, 32, 3), dtype=np.uint8)).save(content, "png")
    for number in range(_FILES):
        Path(folder.name, f"{number}.png").write_bytes(content.getvalue())
    return Subject(lambda count: [open_images(folder.name, size=32) for _ in range(count)], 0)


def _engine(precision: str) -> Engine:
    return Engine("xla", "cpu", precision=precision)


def _training(task: Task, scopes: list[str], idle: int = 0) -> Subject:
    iterations = itertools.count()
    task.start(None)
    parameters = sum(s.parameter_count() for s in task.engine.scopes() if s.name in scopes)
    subject = _repeated(task.engine, lambda: task.advance(next(iterations)), parameters)
    subject.run(idle)
    return subject


def _repeated(engine: Engine, iterate: Callable[[], object], parameters: int) -> Subject:
    def run(count: int) -> None:
        for _ in range(count):
            iterate()
        engine.wait()

    return Subject(run, parameters)


WORKLOADS: dict[str, Callable[[str], Subject]] = {
    "stylegan2": stylegan2,
    "stylegan2-lazy": partial(stylegan2, keys=_REGULARISERS),
    "stylegan2-auto": partial(stylegan2, keys=_AUTO_GAN),
    "unet": denoiser,
    "unet-64": partial(denoiser, keys=[*_UNET_64, *_ATTENTION]),
    "sample-1": partial(sampling, batch=1),
    "sample-16": partial(sampling, batch=16),
    "resnet20": lambda precision: scripts.subject("resnet20", "accelerate"),
    "sac": sac,
    "sac-auto": partial(
        sac, preset="auto", keys=[*_AS_GIVEN, "algorithm=sac", "algorithm.delay=2"]
    ),
    "transformer": partial(denoiser, preset="diffusion/transformer", keys=_NOISE),
    "muon": muon,
    "dinov2": dinov2,
    "diffusion-auto": partial(denoiser, preset="diffusion/auto", keys=_AUTO_LATENT),
    "enas": search,
    "projection": projection,
    "files": files,
}

if __name__ == "__main__":
    serve(lambda: WORKLOADS[sys.argv[1]](sys.argv[2]))
