"""The denoiser D(x, noise level, conditions), where networks, processes and samplers meet."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import nnabla as nn
import nnabla.functions as F
import numpy as np

from diffusion.autoencoders.autoencoder import Codec
from diffusion.networks.network import Network
from diffusion.processes.process import Estimate, NoiseLevel, Process
from nnabla_core import aligned
from nnabla_core.conditions import Condition

_NOT_FOR_THE_NETWORK = ("known", "redo", "other_labels", "other_weights", "other_kept")


class Denoiser:
    """`denoiser(x, level)` builds the estimate of the data in x, by one network evaluation.

    The batch's conditions, guidance, mask and clipping are already inside, so a sampler sees none.
    """

    def __init__(
        self,
        network: Network,
        process: Process,
        inputs: Mapping[str, nn.Variable],
        clip: bool,
        codec: Codec | None = None,
    ) -> None:
        """`inputs` holds the `condition_inputs`, and with guidance the `blend_inputs`.

        For inpainting it holds the images `known`, which the estimate equals wherever `redo` is 0.
        With a `codec`, the estimate is a code, and it is the decoded one that equals them.
        """
        self.estimates: list[Estimate] = []
        """The estimate of each call so far."""
        self._network = network
        self._process = process
        self._inputs = inputs
        self._conditions = {
            name: x for name, x in inputs.items() if name not in _NOT_FOR_THE_NETWORK
        }
        self._clip = clip
        self._codec = codec

    def __call__(self, x: nn.Variable, level: NoiseLevel) -> nn.Variable:
        return self.estimate(x, level).data

    def estimate(self, x: nn.Variable, level: NoiseLevel) -> Estimate:
        """The denoised batch, together with whatever else the process can tell."""
        if "other_labels" in self._inputs:
            estimate = self._blended(x, level)
        else:
            estimate = self._process.denoise(partial(self._network, **self._conditions), x, level)
        unclipped = self._with_known(estimate.data) if "redo" in self._inputs else estimate.data
        data = unclipped
        if self._clip:  # with `where`, NaN stays NaN
            data = F.where(F.greater_scalar(F.abs(data), 1), F.sign(data), data)
        self.estimates.append(estimate._replace(data=data, unclipped=unclipped))
        return self.estimates[-1]

    def _with_known(self, data: nn.Variable) -> nn.Variable:
        """Put the known pixels into an estimate (Wang et al. 2023, equation 13)."""
        redo = self._inputs["redo"]
        known = self._inputs["known"]
        if self._codec is None:
            return F.where(redo, data, known)
        # Only the change goes into the code, since decoding and encoding alone would alter it.
        decoded = F.clip_by_value(self._codec.decoder(data), -1, 1)
        return (
            data + self._codec.encoder(F.where(redo, decoded, known)) - self._codec.encoder(decoded)
        )

    def _blended(self, x: nn.Variable, level: NoiseLevel) -> Estimate:
        """Denoise a copy of the batch under other conditions too, and move toward those."""
        batch = x.shape[0]
        other_labels = self._inputs["other_labels"]
        weights = self._inputs["other_weights"]
        others = range(other_labels.shape[1])

        def copied(value: nn.Variable) -> nn.Variable:
            return F.concatenate(value, *(value for _ in others), axis=0)

        conditions = {name: copied(value) for name, value in self._conditions.items()}
        labels = [self._conditions["label"], *(other_labels[:, k] for k in others)]
        conditions["label"] = F.concatenate(*labels, axis=0)
        kept = [self._inputs["other_kept"][:, k] for k in others]
        for name, own_flag in self._conditions.items():
            if name.startswith("has_"):
                conditions[name] = F.concatenate(own_flag, *(own_flag * k for k in kept), axis=0)
        whole = self._process.denoise(partial(self._network, **conditions), copied(x), level)

        def own(value: Any) -> Any:
            is_per_example = isinstance(value, nn.Variable) and value.shape[0] > batch
            return value[:batch] if is_per_example else value

        def blended(value: nn.Variable) -> nn.Variable:
            total = own(value)
            for k in others:
                other = value[(k + 1) * batch : (k + 2) * batch]
                total = total + aligned(weights[:, k], x) * (other - own(value))
            return total

        return Estimate(
            data=blended(whole.data),
            variance=own(whole.variance),
            score=None if whole.score is None else blended(whole.score),
            diffusion=own(whole.diffusion),
        )


def condition_inputs(
    process: Process, batch: int, conditions: Sequence[Condition]
) -> dict[str, nn.Variable]:
    """Input Variables for what the network sees beside x and t, named as its arguments are."""
    shapes = {name: shape for one in conditions for name, shape in one.input_shapes().items()}
    if process.restoration is not None:
        shapes["degraded"] = process.shape
    return {name: nn.Variable((batch, *shape)) for name, shape in shapes.items()}


def blend_inputs(count: int, others: Sequence[tuple[Any, Any, bool]]) -> dict[str, np.ndarray]:
    """Inputs that move the estimate toward that of each other (label, weight, keeps the rest).

    A label or weight is one value or `count`. Classifier-free guidance (Ho and Salimans 2022)
    of strength g is the label "any" without the other conditions, with the weight 1 - g.
    """
    names = ("other_labels", "other_weights", "other_kept")
    return {
        name: np.stack([np.broadcast_to(value, count) for value in values], axis=1, dtype="f4")
        for name, values in zip(names, zip(*others))
    }
