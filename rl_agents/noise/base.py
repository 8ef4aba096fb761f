"""The contract of exploration noise."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np

from nnabla_core.config import Variant, VariantConfig


class Noise(Variant):
    """Exploration noise for actions in [-1, 1]. The sum is clipped to that range afterwards.

    Keep whatever must outlast a step in `self.state`, an array with a row for each copy of the
    environment. Checkpoints hold it.
    """

    def __init__(self, config: VariantConfig, shape: tuple[int, int]) -> None:
        """`shape` is (copies of the environment, action size)."""
        super().__init__(config)
        self.shape = shape
        self.state = np.zeros(shape)

    @abstractmethod
    def draw(self, random: np.random.Generator) -> np.ndarray:
        """The noise of the next step. Draw only from `random`, so that a resume is exact."""

    def restart(self, copies: list[int]) -> None:
        """Forget the past of the copies whose episodes have ended."""
        self.state[copies] = 0
