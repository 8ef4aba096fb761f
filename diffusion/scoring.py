"""Score samples on a pretrained network's features."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from diffusion.config import DiffusionConfig
from diffusion.loading import is_pretrained, load
from diffusion.model import Diffusion, SampleOptions
from nnabla_core import DataConfig, UserError, open_checkpoint
from nnabla_core.data.images import open_data
from nnabla_core.files import check_writable
from nnabla_core.metrics.scorer import ScoreConfig, Scorer, as_stored, publish
from nnabla_core.pictures import to_unit_range
from nnabla_core.progress import say


class EvaluateConfig(ScoreConfig, SampleOptions):
    ema: bool = True
    """Use the averaged weights, not the latest."""


def evaluate(source: str, config: EvaluateConfig) -> None:
    if config.out is not None:
        check_writable(config.out, is_file=True)
    model = load(source, config.engine, config.device, config.ema)
    say(f"Engine: {model.engine.description}.")
    if len(model.shape) == 1:
        raise UserError("evaluate scores images. A point model's swd is in its metrics.jsonl.")
    images = open_data(config.data.applied_to(_training_data(source, model, config)))
    scorer = Scorer(
        images, config.features, config.feature_size, config.count, config.seed, model.engine
    )
    options = config.model_dump(include=set(SampleOptions.model_fields))
    record = scorer.record(samples_to_score(model, scorer, options))
    sampling = {**options, "evaluations": len(model.table(config)), "ema": config.ema}
    publish({**record, "sampling": sampling}, config.out)


def samples_to_score(
    model: Diffusion, scorer: Scorer, options: Mapping[str, Any]
) -> Iterator[np.ndarray]:
    """With the compared images' classes; a model that restores pictures restores those."""
    given = to_unit_range(scorer.images[scorer.compared]) if model.process.path.restores else None
    for trace in model.traces(
        scorer.count, None, scorer.labels(model.classes), None, given, **options
    ):
        yield as_stored(trace.samples)


def _training_data(source: str, model: Diffusion, config: EvaluateConfig) -> DataConfig:
    if not is_pretrained(source):
        return open_checkpoint(source, header_only=True).settings(DiffusionConfig).data
    if config.data.path is None:
        raise UserError(f"{source} does not say what it was trained on. Give data.path.")
    return DataConfig().changed({"size": model.shape[1], "channels": model.shape[0]})
