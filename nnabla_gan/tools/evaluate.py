"""Score a generator."""

from __future__ import annotations

from typing import Any

import nnabla as nn
import numpy as np

from nnabla_core import Engine, Step, open_checkpoint
from nnabla_core.config.models import Natural
from nnabla_core.data.images import open_data
from nnabla_core.features.network import RESIZE_FILTER, FeatureNetwork, perceptual_distance
from nnabla_core.files import check_writable
from nnabla_core.metrics.scorer import ScoreConfig, Scorer, as_stored, publish
from nnabla_core.progress import progress, say
from nnabla_core.seeds import random_stream
from nnabla_gan.config import GanConfig
from nnabla_gan.model import StyleGan, from_checkpoint
from nnabla_gan.tools.project import perceptual_size

PATH_STEP = 1e-4


class EvaluateConfig(ScoreConfig):
    psi: float = 1.0
    """Truncation of the samples."""
    ema: bool = True
    """Use the averaged generator, not the latest weights."""
    paths: Natural = 200
    """Paths in the perceptual path length; 0 leaves it out."""
    perceptual: str = "timm/resnet18.a1_in1k"
    """The ResNet or VGG that measures the paths: a Hugging Face name or a folder."""


def evaluate(run: str, config: EvaluateConfig) -> None:
    if config.out is not None:
        check_writable(config.out, is_file=True)
    checkpoint = open_checkpoint(run, GanConfig.kind)
    model = from_checkpoint(checkpoint, Engine(config.engine, config.device), config.ema)
    say(f"Engine: {model.engine.description}.")
    images = open_data(config.data.applied_to(checkpoint.settings(GanConfig).data))
    scorer = Scorer(
        images, config.features, config.feature_size, config.count, config.seed, model.engine
    )
    record: dict[str, Any] = {"step": checkpoint.step, "psi": config.psi, "ema": config.ema}
    if config.paths:
        size = perceptual_size(model)
        network = FeatureNetwork(config.perceptual, size, model.engine.scope("perceptual"))
        record["perceptual_path_length"] = {
            "score": perceptual_path_length(model, network, config.paths, config.seed),
            "extractor": config.perceptual,
            "feature_size": size,
            "resize_filter": RESIZE_FILTER,
            "paths": config.paths,
            "step_length": PATH_STEP,
        }
    z, labels = model.latents(scorer.count, config.seed), scorer.labels(model.classes)
    publish(
        {**scorer.record(map(as_stored, model.batches(z, config.psi, labels))), **record},
        config.out,
    )


def perceptual_path_length(
    model: StyleGan, network: FeatureNetwork, paths: int, seed: int
) -> float:
    """The squared perceptual speed along lines in W (Karras et al. 2019), less 1% at each end."""
    random, batch = random_stream(seed, "paths"), model.batch_size
    pair = {name: nn.Variable((batch, *model.architecture.image_shape)) for name in ("a", "b")}
    distance = perceptual_distance(*map(network.directions, pair.values()))
    measure = model.engine.compile(Step("distance", pair, {"distance": distance}))
    speeds = []
    for _ in progress(range(0, paths, batch), "Path length", -(-paths // batch)):
        labels = random.integers(len(model.classes), size=batch) if model.classes else None
        z = random.standard_normal((2, batch, model.latent_size))
        start, end = (model.styles(one, labels=labels) for one in z)
        t = random.random((batch, 1, 1))
        a, b = (model.render(start + at * (end - start)) for at in (t, t + PATH_STEP))
        speeds.append(np.asarray(measure(a=a, b=b)["distance"]) / PATH_STEP**2)
    ordered, cut = np.sort(np.concatenate(speeds)[:paths]), paths // 100
    return float(ordered[cut : paths - cut].mean())
