"""The encoder that only flattens."""

from __future__ import annotations

from collections.abc import Mapping

import nnabla as nn

from rl_agents.encoders.base import Encoder


class Flat(Encoder):
    """All parts as one vector, in the order of `gymnasium.spaces.flatten`."""

    def __call__(self, observation: Mapping[str, nn.Variable]) -> nn.Variable:
        """The features are the observation itself."""
        return self.vector(observation)

    def exported(self) -> tuple[dict[str, nn.Variable], nn.Variable]:
        """The file has one input, whose rows are flattened observations."""
        flat = nn.Variable((1, self.vector_size))
        return {"observation": flat}, flat if self.normaliser is None else self.normaliser(flat)
