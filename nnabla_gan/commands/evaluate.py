"""The evaluate command: score a generator."""

from __future__ import annotations

from typing import Any

from nnabla_core import Engine, open_checkpoint
from nnabla_core.config import Natural
from nnabla_core.data import open_data
from nnabla_core.io import check_output, say
from nnabla_core.scores import (
    RESIZE_FILTER,
    FeatureNetwork,
    ScoreConfig,
    Scorer,
    as_stored,
    publish,
)
from nnabla_gan.config import GanConfig
from nnabla_gan.model import StyleGan, from_checkpoint
from nnabla_gan.tools.perceptual_path_length import PATH_STEP, perceptual_path_length
from nnabla_gan.tools.projection import perceptual_size
from nnabla_gan.unused_keys import warn_unused


class EvaluateConfig(ScoreConfig):
    """The keys of the evaluate command."""

    psi: float = 1.0
    """Truncation of the samples."""
    ema: bool = True
    """Use the averaged generator, not the latest weights."""
    paths: Natural = 200
    """Paths in the perceptual path length; 0 leaves it out."""
    perceptual: str = "timm/resnet18.a1_in1k"
    """The ResNet or VGG that measures the paths: a Hugging Face name or a folder."""


def evaluate(run: str, config: EvaluateConfig) -> None:
    """Print the scores, with all that is needed to repeat them."""
    checkpoint = open_checkpoint(run, GanConfig.kind)
    model = from_checkpoint(checkpoint, Engine(config.engine, config.device), config.ema)
    say(f"Engine: {model.engine.description}.")
    images = open_data(config.data.applied_to(checkpoint.settings(GanConfig).data))
    if config.out is not None:
        check_output(config.out)
    scorer = Scorer(
        images, config.features, config.feature_size, config.count, config.seed, model.engine
    )
    record: dict[str, Any] = {"step": checkpoint.step, "psi": config.psi, "ema": config.ema}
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
