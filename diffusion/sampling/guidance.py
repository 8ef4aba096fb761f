"""From the keys of guidance to a denoiser's inputs, and the checks on a guiding model."""

from __future__ import annotations

import nnabla as nn
import numpy as np

from diffusion.autoencoders.autoencoder import Codec
from diffusion.recipe import Recipe
from diffusion.sampling.options import PlanOptions
from diffusion.teacher import Teacher
from nnabla_core import Scope, UserError


def check_guidance(options: PlanOptions, recipe: Recipe) -> None:
    """Refuse keys of guidance that cannot have an effect on this model."""
    if options.guidance == 1:
        for key in ("guide", "guidance_interval"):
            if getattr(options, key) is not None:
                raise UserError(f"{key} has no effect while guidance is 1. Add guidance=2, say.")
    elif options.guide is None and not recipe.can_hide_conditions:
        raise UserError(
            "guidance needs a model trained with labels and label dropout, or with a condition. "
            "Any other model can be guided by a weaker one: add guide=MODEL."
        )


def free_guidance(options: PlanOptions) -> float:
    """The strength of classifier-free guidance: 1, or none, if `guidance` applies to a guide."""
    return options.guidance if options.guide is None else 1.0


def guidance_inputs(options: PlanOptions, count: int) -> dict[str, np.ndarray]:
    """The denoiser's inputs for a guide and for an interval, with `count` rows each."""
    inputs = {}
    if options.guide is not None:
        inputs["guide_weight"] = np.full(count, 1 - options.guidance, np.float32)
    if options.guidance_interval is not None:
        inputs["guidance_interval"] = np.full((count, 2), options.guidance_interval, np.float32)
    return inputs


def check_guide(name: str, guide: Teacher, recipe: Recipe, codec: Codec | None) -> None:
    """Refuse a guide whose estimates do not mean what this model's do."""

    def traits(one: Recipe) -> dict[str, object]:
        return {
            "shape": one.shape,
            "codes": one.make_process().shape,
            "classes": one.labels,
            "conditions": {condition.name: condition.facts for condition in one.conditions},
        }

    ours = traits(recipe)
    for trait, theirs in traits(guide.recipe).items():
        if theirs != ours[trait]:
            raise UserError(
                f"guide={name} has the {trait} {theirs!s:.200}, and this model {ours[trait]!s:.200}"
                ". Give an earlier checkpoint of this run, or a smaller model of the same data."
            )
    if codec is not None:
        with Scope("probe") as encoder:
            codec.autoencoder.encode(nn.Variable((1, *recipe.shape)))
        own = codec.weights()
        for key in encoder.variables():
            other = guide.codec_weights.get(key, np.empty(0))
            if other.shape != own[key].shape or not np.allclose(other, own[key], atol=1e-4):
                raise UserError(
                    f"guide={name} has another encoder, so its codes mean other things."
                )
