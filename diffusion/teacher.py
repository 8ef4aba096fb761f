"""A trained model inside another model's graphs: a teacher to distil, or a guide to sample with."""

from __future__ import annotations

import os
from collections.abc import Mapping

import nnabla as nn

from diffusion.denoiser import Denoiser, guided
from diffusion.networks.bound import BoundNetwork
from diffusion.reading import read_model
from nnabla_core import Engine, UserError


class Teacher:
    """A run, a checkpoint or a diffusers model, frozen in an engine and in none of its checkpoints.

    Its `process` and `recipe` are those that it was trained with.
    """

    def __init__(self, engine: Engine, model: str | os.PathLike[str]) -> None:
        self.recipe, weights, self.codec_weights = read_model(model)
        scope = engine.frozen_scope()
        for name, weight in weights.items():
            scope.buffer(name, weight)
        self._network = self.recipe.make_network(scope)
        missing = scope.variables().keys() - weights.keys()
        if missing:
            raise UserError(f"{model} lacks the weight '{min(missing)}'.")
        self.process = self.recipe.make_process(scope)

    def network(self, conditions: Mapping[str, nn.Variable]) -> BoundNetwork:
        """The teacher's network, for a batch with these conditions."""
        own = self.recipe.condition_inputs(1)
        missing = own.keys() - conditions.keys()
        if missing:
            raise UserError(f"The teacher needs '{min(missing)}', which this model does not have.")
        return BoundNetwork(self._network, {name: conditions[name] for name in own})

    def denoiser(self, conditions: Mapping[str, nn.Variable], guidance: float = 1.0) -> Denoiser:
        """The teacher's denoiser, which clips if its own sampling would."""
        inputs = guided(self.network(conditions), guidance)
        return Denoiser(self._network, self.process, inputs, self.recipe.clip)
