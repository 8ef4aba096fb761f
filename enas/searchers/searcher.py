"""The contract of a searcher, and the simplest one."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Callable

import numpy as np

from enas.spaces.space import Space
from nnabla_core import Engine
from nnabla_core.config import NonNegative, Tunable, Variant, VariantConfig

Rewards = Callable[[np.ndarray, int], np.ndarray]
"""(children as rows of decisions, which batch of validation images) -> each child's reward."""


class Searcher(Variant):
    """Proposes the children that train the shared weights, and may learn from their rewards.

    Any state belongs in a scope of the engine, so that a resume is exact.
    """

    class Config(VariantConfig):
        multiply_add_penalty: Tunable[NonNegative] = 0.0
        """A child's reward is its accuracy, less this for each million multiply-adds."""

    config: Config

    def __init__(self, config: Config, space: Space, engine: Engine, seed: int) -> None:
        super().__init__(config)
        self.space = space
        self.engine = engine
        self.seed = seed

    @abstractmethod
    def propose(self, random: np.random.Generator) -> Sequence[int]:
        """One child's row of decisions."""

    def learn(self, iteration: int, rewards: Rewards) -> dict[str, Any]:
        """Called after each iteration of the shared weights. Returns scalars to log."""
        return {}


class RandomSearch(Searcher):
    """Uniformly random children (Li and Talwalkar 2019): the baseline for any controller."""

    def propose(self, random: np.random.Generator) -> Sequence[int]:
        return self.space.random_decisions(random)
