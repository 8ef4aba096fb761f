"""Scores of generated images, and the pretrained networks behind them."""

from nnabla_core.scores.evaluator import ImageEvalConfig, ImageEvaluator
from nnabla_core.scores.networks.moments import moment_loss, running_distance
from nnabla_core.scores.networks.network import RESIZE_FILTER, FeatureNetwork, perceptual_distance
from nnabla_core.scores.scorer import (
    ScoreConfig,
    Scorer,
    TrainingScores,
    as_stored,
    model_record,
    publish,
)
from nnabla_core.scores.swd import patch_descriptors, sliced_wasserstein

__all__ = [
    "RESIZE_FILTER",
    "FeatureNetwork",
    "ImageEvalConfig",
    "ImageEvaluator",
    "ScoreConfig",
    "Scorer",
    "TrainingScores",
    "as_stored",
    "model_record",
    "moment_loss",
    "patch_descriptors",
    "perceptual_distance",
    "publish",
    "running_distance",
    "sliced_wasserstein",
]
