"""Searchers, which propose architectures."""

from enas.searchers.lstm import LstmController
from enas.searchers.searcher import RandomSearch, Searcher
from nnabla_core.config import Registry

SEARCHERS: Registry[Searcher] = Registry(
    "controller", Searcher, {"lstm": LstmController, "random": RandomSearch}
)
"""The built-in searchers: each class, by its short name."""
