"""The contract of a search space, and of the architectures in it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Optional

import nnabla as nn
import numpy as np

from enas.networks.layers import Mode, ModelConfig
from enas.networks.rollout import Rollout
from nnabla_core import Config
from nnabla_core.config import Fraction, Natural, Variant


class Provenance(Config):
    """When a search chose an architecture, and why."""

    step: Natural
    shared_weight_accuracy: Fraction
    """On validation images, with the search's weights. It only ranks the candidates."""


class Architecture(Config):
    """One network of a space. Its fields are the keys of architecture.yaml."""

    space: str = ""
    """The name of the space, which the search fills in."""
    search: Optional[Provenance] = None

    @abstractmethod
    def network(self, image: nn.Variable, model: ModelConfig, mode: Mode) -> list[nn.Variable]:
        """Build this network alone, with weights of its own: the feature maps of each layer."""

    def space_keys(self) -> dict[str, Any]:
        """The space's settings for random architectures of this one's size, as its baseline."""
        return {}

    def draw(self, figure: Any) -> None:
        """Draw the architecture on a Matplotlib figure. By default its fields are listed."""
        fields = self.model_dump(mode="json", exclude={"search"})
        text = "\n".join(f"{name}: {value}" for name, value in fields.items())
        figure.set_size_inches(8, 3)
        figure.text(0.03, 0.95, text, va="top", wrap=True, parse_math=False)


class Space(Variant):
    """A set of architectures, each named by a row of decisions, and one network for them all."""

    architecture: ClassVar[type[Architecture]]
    """The class of what `decode` returns."""
    uniform_share: ClassVar[float] = 0.0
    """The default train.uniform_steps, as a share of run.steps."""

    @property
    @abstractmethod
    def options(self) -> tuple[int, ...]:
        """How many options each decision has."""

    @abstractmethod
    def shared_network(
        self, image: nn.Variable, decisions: nn.Variable, model: ModelConfig
    ) -> nn.Variable:
        """The last feature maps of whichever child `decisions` holds, with shared weights."""

    @abstractmethod
    def decode(self, decisions: Sequence[int]) -> Architecture:
        """The architecture that a row of decisions stands for."""

    def decide(self, rollout: Rollout) -> None:
        """Make every decision with the controller's LSTM. By default each reads the one before."""
        previous = rollout.start
        for index, count in enumerate(self.options):
            rollout.read(previous)
            with nn.parameter_scope(f"decision{index}"):
                previous = rollout.operation(count)

    def random_decisions(self, random: np.random.Generator) -> list[int]:
        """A row of decisions. Every architecture of the space is equally likely."""
        return list(random.integers(np.array(self.options)).tolist())
