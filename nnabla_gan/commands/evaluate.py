"""The evaluate command: score a generator, and measure its perceptual path length."""

from __future__ import annotations

import math
from typing import Annotated, Any

import nnabla as nn
import numpy as np
from pydantic import Field

from nnabla_core import Engine, open_checkpoint
from nnabla_core.config import MOST_SAMPLES
from nnabla_core.data import open_data, random_stream
from nnabla_core.io import check_output, progress, say
from nnabla_core.run import Inference
from nnabla_core.scores import (
    RESIZE_FILTER,
    FeatureNetwork,
    ScoreConfig,
    Scorer,
    as_stored,
    model_record,
    perceptual_distance,
    publish,
)
from nnabla_gan.commands.common import perceptual_size, training_data
from nnabla_gan.config import GanConfig, warn_unused
from nnabla_gan.model import StyleGan, from_checkpoint

PATH_STEP = 1e-4


class EvaluateConfig(ScoreConfig):
    """The keys of the evaluate command."""

    psi: float = 1.0
    """Truncation of the samples."""
    ema: bool = True
    """Use the averaged generator, not the latest weights."""
    paths: Annotated[int, Field(ge=0, le=MOST_SAMPLES)] = 200
    """Paths in the perceptual path length; 0 leaves it out."""
    perceptual: str = "timm/resnet18.a1_in1k"
    """The ResNet or VGG that measures the paths: a Hugging Face name or a folder."""


def evaluate(run: str, config: EvaluateConfig) -> None:
    """Print the scores, with all that is needed to repeat them."""
    checkpoint = open_checkpoint(run, GanConfig.kind)
    model = from_checkpoint(checkpoint, Engine(config.engine, config.device), config.ema)
    say(f"Engine: {model.engine.description}.")
    images = open_data(config.data.applied_to(training_data(checkpoint, config.data.path)))
    if config.out is not None:
        check_output(config.out)
    scorer = Scorer(
        images, config.features, config.feature_size, config.count, config.seed, model.engine
    )
    record: dict[str, Any] = model_record(run, checkpoint.step)
    record.update(psi=config.psi, ema=config.ema)
    if config.paths:
        record["perceptual_path_length"] = _path_length_record(model, config)
    else:
        warn_unused(config, ["perceptual"], "while paths is 0")
    z = model.latents(scorer.count, config.seed)
    batches = model.batches(z, config.psi, scorer.labels(model.classes))
    publish({**scorer.record(map(as_stored, batches)), **record}, config.out)


def _path_length_record(model: StyleGan, config: EvaluateConfig) -> dict[str, Any]:
    size = perceptual_size(model)
    network = FeatureNetwork(config.perceptual, size, model.engine.scope("perceptual"))
    return {
        "score": perceptual_path_length(model, network, config.paths, config.seed),
        "extractor": config.perceptual,
        "feature_size": size,
        "resize_filter": RESIZE_FILTER,
        "paths": config.paths,
        "step_length": PATH_STEP,
    }


def perceptual_path_length(
    model: StyleGan, network: FeatureNetwork, paths: int, seed: int
) -> float:
    """The mean squared perceptual speed along lines in W (Karras et al. 2019, eq. 3).

    The 1% at each extreme is left out.
    """

    def distance(a: nn.Variable, b: nn.Variable) -> dict[str, nn.Variable]:
        return {"distance": perceptual_distance(network.directions(a), network.directions(b))}

    batch = model.batch_size
    shape = model.architecture.image_shape
    measure = Inference(model.engine, "distance", distance, {"a": shape, "b": shape}, batch)
    random = random_stream(seed, "paths")
    speeds = []
    for _ in progress(range(0, paths, batch), "Path length", math.ceil(paths / batch)):
        labels = None
        if model.classes:
            labels = [model.classes[i] for i in random.integers(len(model.classes), size=batch)]
        z = random.standard_normal((2, batch, model.latent_size))
        start = model.styles(z[0], labels=labels)
        end = model.styles(z[1], labels=labels)
        t = random.random((batch, 1, 1))
        a = model.render(start + t * (end - start))
        b = model.render(start + (t + PATH_STEP) * (end - start))
        speeds.append(measure(a=a, b=b)["distance"] / PATH_STEP**2)
    ordered = np.sort(np.concatenate(speeds)[:paths])
    outliers = paths // 100
    return float(ordered[outliers : paths - outliers].mean())
