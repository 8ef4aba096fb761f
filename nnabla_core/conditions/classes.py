"""The class of each picture."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import nnabla as nn
import numpy as np

from nnabla_core.conditions.condition import Condition, Context


class Classes(Condition):
    """A row is a position in facts["classes"]. The position after the last is "any class"."""

    @staticmethod
    def of(classes: Sequence[str], dropout: float = 0.0) -> Classes:
        """The condition `label`, which is always 0 if there are no classes."""
        config = Classes.Config(name="classes", dropout=dropout if classes else 0.0)
        return Classes(config, "label", {"classes": list(classes), "shape": []})

    def read(self, images: Any, config: Any) -> np.ndarray:
        """The labels, or zeros for a model without classes."""
        labels: np.ndarray = images.labels if self.facts["classes"] else np.zeros(len(images), int)
        return labels

    def embed(self, value: nn.Variable) -> Context:
        """Nothing: a network embeds the label itself, in a layer whose rows have class names."""
        return Context()

    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        """The label alone, since a hidden one is "any class"."""
        return {self.name: ()}

    def inputs(self, rows: Any, is_kept: np.ndarray) -> dict[str, Any]:
        """The labels, with "any class" where `is_kept` is false."""
        return {self.name: np.where(is_kept, rows, len(self.facts["classes"]))}
