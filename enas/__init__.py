"""Efficient neural architecture search (Pham et al. 2018), and retraining of what it finds."""

import nnabla_core  # noqa: F401  (first, because it imports nnabla quietly)

# isort: split

from enas.classifier import Classifier, load
from enas.config import RetrainConfig, SearchConfig
from enas.retraining import retrain
from enas.searching import search

__all__ = ["Classifier", "RetrainConfig", "SearchConfig", "load", "retrain", "search"]
