"""Random search with shared weights (Li and Talwalkar 2019), the baseline for any controller."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from enas.searchers.searcher import Searcher


class RandomSearch(Searcher):
    """Trains uniformly random children. The best of eval.candidates is what it finds."""

    def propose(self, random: np.random.Generator) -> Sequence[int]:
        return self.space.random_decisions(random)
