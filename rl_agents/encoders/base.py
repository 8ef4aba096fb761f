"""The contract of an encoder."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence

import nnabla as nn
import nnabla.functions as F
import numpy as np

from nnabla_core import Scope
from nnabla_core.config import Variant, VariantConfig
from nnabla_core.graph import joined
from rl_agents.environments.observations import Observation, Part
from rl_agents.networks.normaliser import Normaliser


class Encoder(Variant):
    """Turns the parts of an observation into the features that the actor and critics share.

    Create parameters inside `self.scope`. The loss of the critics named `critic` trains them.
    """

    def __init__(
        self, config: VariantConfig, scope: Scope, parts: Sequence[Part], statistics: Scope | None
    ) -> None:
        """`statistics` is where the normaliser keeps its state, if model.normalise is set."""
        super().__init__(config)
        self.scope = scope
        self.parts = parts
        self.vector_parts = [part for part in parts if self.is_vector(part)]
        self.vector_size = sum(math.prod(part.network_shape) for part in self.vector_parts)
        self.normaliser = None
        if statistics is not None and self.vector_parts:
            self.normaliser = Normaliser(statistics, self.vector_size)

    @abstractmethod
    def __call__(self, observation: Mapping[str, nn.Variable]) -> nn.Variable:
        """Each part by name, as (batch, *network_shape) in its own units -> (batch, features)."""

    def is_vector(self, part: Part) -> bool:
        """Whether `vector` includes this part. By default it includes all."""
        return True

    def vector(self, observation: Mapping[str, nn.Variable]) -> nn.Variable:
        """Those parts, flattened, joined and, with model.normalise, standardised."""
        vector = self._joined(observation)
        return vector if self.normaliser is None else self.normaliser(vector)

    def augmented(self, observation: Observation, random: np.random.Generator) -> Observation:
        """The arrays (updates, batch, ...) that an update sees. By default they are unchanged."""
        return observation

    def observe(self, observation: Mapping[str, nn.Variable]) -> list[nn.Variable]:
        """The assigns to run on each observation that the training sees."""
        if self.normaliser is None:
            return []
        return [self.normaliser.update(self._joined(observation))]

    def inputs(self, batch_size: int) -> dict[str, nn.Variable]:
        """A new variable for each part, by name."""
        return {part.name: nn.Variable((batch_size, *part.network_shape)) for part in self.parts}

    def exported(self) -> tuple[dict[str, nn.Variable], nn.Variable]:
        """The inputs of an exported policy, by name, and the features made of them."""
        inputs = self.inputs(1)
        return inputs, self(inputs)

    def _joined(self, observation: Mapping[str, nn.Variable]) -> nn.Variable:
        pieces = [observation[part.name] for part in self.vector_parts]
        return joined([x if x.ndim == 2 else F.reshape(x, (x.shape[0], -1)) for x in pieces])
