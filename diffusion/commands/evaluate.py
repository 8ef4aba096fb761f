"""The evaluate command: score samples on a pretrained network's features."""

from __future__ import annotations

from itertools import chain
from pathlib import Path
from typing import Any, Optional

from diffusion.commands.sample import LoadConfig
from diffusion.config import DiffusionConfig
from diffusion.data import Examples
from diffusion.model import Diffusion
from diffusion.reading import is_pretrained
from diffusion.sampling.options import SampleOptions, arguments_of
from nnabla_core import DataConfig, UserError, open_checkpoint
from nnabla_core.config import FullPath
from nnabla_core.data import open_data
from nnabla_core.io import check_output
from nnabla_core.scores import ScoreConfig, Scorer, as_stored, model_record, publish


class EvaluateConfig(ScoreConfig, LoadConfig, SampleOptions):
    """The keys of the evaluate command."""

    paired: Optional[FullPath] = None
    """The partners of the pictures at data.path, for a model that was trained with a folder."""


def evaluate(source: str, config: EvaluateConfig) -> None:
    """Score samples that have the classes of the real images they are compared with."""
    model = config.load(source)
    config = model.with_usual_guidance(config)
    if len(model.shape) == 1:
        raise UserError("evaluate scores images. A point model's swd is in its metrics.jsonl.")
    step = None if is_pretrained(source) else open_checkpoint(source, header_only=True).step
    sampler = model.plan(config).sampler.config
    images = open_data(config.data.applied_to(_training_data(source, model, config)))
    scorer = Scorer(
        images, config.features, config.feature_size, config.count, config.seed, model.engine
    )
    if config.out is not None:
        check_output(config.out)

    options = arguments_of(config, SampleOptions)
    given: dict[str, Any] = {}
    if model.recipe.conditions:  # each sample gets those of the real image that it is compared with
        trained = open_checkpoint(source, header_only=True).settings(DiffusionConfig)
        examples = Examples(images, images.labels, images.classes, images.fingerprint)
        examples = examples.with_conditions(
            model.recipe.conditions, _with_partners(trained, config)
        )
        given = examples.conditions_of(scorer.compared)
    restores = model.process.restoration is not None
    traces = model.traces(
        scorer.count,
        labels=scorer.labels(model.classes),
        images=images.subset(scorer.compared) if restores else None,
        **options,
        **given,
    )
    first = next(traces)
    record = scorer.record(as_stored(trace.samples) for trace in chain([first], traces))
    sampling = {
        **options,
        **sampler.model_dump(mode="json", exclude={"name"}),
        "ema": config.ema,
        "ema_width": config.ema_width,
        "precision": config.precision,
        "sampler": sampler.name,
        "evaluations": first.evaluations,
    }
    publish({**record, **model_record(source, step), "sampling": sampling}, config.out)


def _with_partners(trained: DiffusionConfig, config: EvaluateConfig) -> DiffusionConfig:
    """The run's settings, with the partners of the images that are scored."""
    if config.paired is not None:
        return trained.changed({"data.paired": config.paired})
    are_others = config.data.path not in (None, trained.data.path)
    if are_others and isinstance(trained.data.paired, Path):
        raise UserError(
            "These are not the training pictures. Give their partners as paired=FOLDER."
        )
    return trained


def _training_data(source: str, model: Diffusion, config: EvaluateConfig) -> DataConfig:
    if not is_pretrained(source):
        return open_checkpoint(source, header_only=True).settings(DiffusionConfig).data
    if config.data.path is None:
        raise UserError(f"{source} does not say what it was trained on. Give data.path.")
    return DataConfig().changed({"size": model.shape[1:], "channels": model.shape[0]})
