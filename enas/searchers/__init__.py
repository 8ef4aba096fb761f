"""Searchers, which propose architectures: the contract, and a file for each."""

from enas.searchers.lstm import LstmController
from enas.searchers.random_search import RandomSearch
from enas.searchers.searcher import Searcher
from nnabla_core.config import Registry

SEARCHERS: Registry[Searcher] = Registry(
    "controller", Searcher, {"lstm": LstmController, "random": RandomSearch}
)
"""The built-in searchers: each class, by its short name."""
