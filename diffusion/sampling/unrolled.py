"""All the moves of a sampler as one graph, for an export."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from functools import partial

import nnabla as nn
import nnabla.functions as F
import numpy as np

from diffusion.denoiser import Denoiser, guided
from diffusion.model import Diffusion
from diffusion.networks.bound import BoundNetwork
from diffusion.sampling.guidance import free_guidance, guidance_inputs
from diffusion.sampling.options import PlanOptions, SamplingPlan
from nnabla_core import UserError, constant

_MOST_MOVES = 100


def whole_sampler(
    model: Diffusion,
    plan: SamplingPlan,
    options: PlanOptions,
    noise: nn.Variable,
    inputs: Mapping[str, nn.Variable],
) -> nn.Variable:
    """The graph of `model.sample(noise=...)`, given the network's other inputs."""
    if len(plan) > _MOST_MOVES:
        raise UserError(f"A file holds up to {_MOST_MOVES} moves, not {len(plan)}. Lower steps.")
    inputs = guided(BoundNetwork(model.network, inputs), free_guidance(options))
    for name, value in guidance_inputs(options, noise.shape[0]).items():
        inputs[name] = constant(value)
    guide = model.guide(options, plan)
    denoiser = Denoiser(model.network, model.process, inputs, plan.clip, guide=guide)
    plan.sampler.prepare(model.engine)

    if model.process.restoration is None:
        x = math.hypot(plan.schedule.alpha[0], plan.schedule.sigma[0]) * noise
    else:
        x = inputs["degraded"] + constant(model.process.restoration.spread) * noise
    memory: dict[str, nn.Variable] = defaultdict(partial(F.constant, 0, x.shape))
    for index, numbers in enumerate(plan.move_numbers()):
        variables = [constant(np.full((1,) * x.ndim, number)) for number in numbers]
        transition = plan.transition(variables, x.shape, memory.__getitem__)
        move = plan.sampler.last_move if index == len(plan) - 1 else plan.sampler.move
        x = move(denoiser, x, transition)
        if transition.noise_inputs:
            raise UserError(
                f"sampler={plan.sampler.config.name} draws noise on its way, and a file cannot. "
                "Choose a deterministic one, such as dpm-solver or heun."
            )
        memory.update(transition.remembered)
    return x if model.codec is None else model.codec.decoder(x)
