"""Efficient neural architecture search (Pham et al. 2018), and retraining of what it finds."""

import nnabla_core  # noqa: F401  (first, because it imports nnabla quietly)

# isort: split

from enas.commands import retrain, search
from enas.config import RetrainConfig, SearchConfig
from enas.model import Classifier, load
from enas.networks.layers import Mode, ModelConfig, shared_norm
from enas.networks.rollout import Rollout
from enas.searchers import SEARCHERS
from enas.searchers.searcher import Searcher
from enas.spaces import SPACES
from enas.spaces.space import Architecture, Space

__all__ = [
    "SEARCHERS",
    "SPACES",
    "Architecture",
    "Classifier",
    "Mode",
    "ModelConfig",
    "RetrainConfig",
    "Rollout",
    "SearchConfig",
    "Searcher",
    "Space",
    "load",
    "retrain",
    "search",
    "shared_norm",
]
