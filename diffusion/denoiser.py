"""The denoiser D(x, noise level, conditions), where networks, processes and samplers meet."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import nnabla as nn
import nnabla.functions as F
import numpy as np

from diffusion.autoencoders.autoencoder import Codec
from diffusion.networks.bound import BoundNetwork
from diffusion.networks.network import Network
from diffusion.processes.process import Estimate, NoiseLevel, Process
from nnabla_core import aligned

_NOT_FOR_THE_NETWORK = (
    *("known", "redo", "other_labels", "other_weights", "other_kept"),
    *("guide_weight", "guidance_interval"),
)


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
        guide: Any = None,
    ) -> None:
        """`inputs` holds the network's conditions, and with guidance the `blend_inputs`.

        For inpainting it holds the images `known`, which the estimate equals wherever `redo` is 0.
        With a `codec`, the estimate is a code, and it is the decoded one that equals them.
        `guide` is the Teacher of autoguidance. The input `guide_weight` is then 1 - guidance.
        """
        self.estimates: list[Estimate] = []
        """The estimate of each call so far."""
        self.conditions = {
            name: x for name, x in inputs.items() if name not in _NOT_FOR_THE_NETWORK
        }
        """The batch's conditions, as `Teacher.denoiser` takes them."""
        self._network = network
        self._process = process
        self._inputs = inputs
        self._clip = clip
        self._codec = codec
        self._guide = guide

    def __call__(
        self, x: nn.Variable, level: NoiseLevel, end: NoiseLevel | None = None
    ) -> nn.Variable:
        return self.estimate(x, level, end).data

    def estimate(
        self, x: nn.Variable, level: NoiseLevel, end: NoiseLevel | None = None
    ) -> Estimate:
        """The denoised batch, together with whatever else the process can tell.

        Given the `end` of the move, `data` is what `Process.jump` gives: the point toward which
        one `euler_step` makes the whole move.
        """
        estimate = self._blended(self._network, self._process, x, level, end)
        if self._guide is not None:  # Karras et al. (2024), equation 3
            network = self._guide.network(self.conditions).network
            weak = self._blended(network, self._guide.process, x, level, end)
            weight = aligned(self._inputs["guide_weight"], x) * self._is_guided(x, level)
            estimate = _moved(estimate, weak, weight)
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

    def _blended(
        self,
        network: Network,
        process: Process,
        x: nn.Variable,
        level: NoiseLevel,
        end: NoiseLevel | None,
    ) -> Estimate:
        """The estimate with classifier-free guidance and class blending, as `blend_inputs` asks.

        One evaluation takes the batch together with a copy of it for each other label.
        """
        if "other_labels" not in self._inputs:
            return _denoised(process, BoundNetwork(network, self.conditions), x, level, end)
        batch = x.shape[0]
        other_labels = self._inputs["other_labels"]
        others = range(other_labels.shape[1])

        def copied(value: nn.Variable) -> nn.Variable:
            return F.concatenate(value, *(value for _ in others), axis=0)

        def copied_level(one: Any) -> Any:
            is_shared = one is None or one.sigma.size == 1
            return one if is_shared else NoiseLevel(*map(copied, one))

        conditions = {name: copied(value) for name, value in self.conditions.items()}
        labels = [self.conditions["label"], *(other_labels[:, k] for k in others)]
        conditions["label"] = F.concatenate(*labels, axis=0)
        kept = [self._inputs["other_kept"][:, k] for k in others]
        for name, own_flag in self.conditions.items():
            if name.startswith("has_"):
                conditions[name] = F.concatenate(own_flag, *(own_flag * k for k in kept), axis=0)
        bound = BoundNetwork(network, conditions)
        whole = _denoised(process, bound, copied(x), copied_level(level), copied_level(end))

        def part(index: int) -> Estimate:
            rows = slice(index * batch, (index + 1) * batch)
            fields: list[Any] = list(whole)
            return Estimate._make(v[rows] if _rows_of(v) > batch else v for v in fields)

        estimate = part(0)
        for k in others:
            # The interval is for guidance, which drops the other conditions. A blend keeps them.
            is_blend = aligned(kept[k], x)
            is_on = is_blend + (1 - is_blend) * self._is_guided(x, level)
            weight = aligned(self._inputs["other_weights"][:, k], x) * is_on
            estimate = _moved(estimate, part(k + 1), weight)
        return estimate

    def _is_guided(self, x: nn.Variable, level: NoiseLevel) -> nn.Variable | float:
        """1 where sigma / alpha is in the guidance's interval (Kynkäänniemi et al. 2024), or 0."""
        if "guidance_interval" not in self._inputs:
            return 1.0
        low, high = (aligned(self._inputs["guidance_interval"][:, k], x) for k in range(2))
        is_above = F.greater_scalar(level.sigma - low * level.alpha, 0)
        return is_above * F.less_equal_scalar(level.sigma - high * level.alpha, 0)


def _denoised(
    process: Process,
    network: BoundNetwork,
    x: nn.Variable,
    level: NoiseLevel,
    end: NoiseLevel | None,
) -> Estimate:
    with process.scope:
        if end is None:
            return process.denoise(network, x, level)
        return process.jump(network, x, level, end)


def _rows_of(value: Any) -> int:
    return value.shape[0] if isinstance(value, nn.Variable) else 0


def _moved(own: Estimate, other: Estimate, weight: nn.Variable) -> Estimate:
    """own + weight * (other - own). Guidance of strength g has the weight 1 - g."""
    score = own.score
    if score is not None and other.score is not None:
        score = score + weight * (other.score - score)
    data = own.data + weight * (other.data - own.data)
    return own._replace(data=data, score=score, parts=(own.data, other.data))


def guided(network: BoundNetwork, guidance: float) -> dict[str, nn.Variable]:
    """A denoiser's inputs: the network's conditions, with a fixed classifier-free guidance."""
    if guidance == 1:
        return dict(network.conditions)
    hidden = F.reshape(network.unconditional().conditions["label"], (-1, 1))
    return {
        **network.conditions,
        "other_labels": hidden,
        "other_weights": F.constant(1 - guidance, hidden.shape),
        "other_kept": F.constant(0, hidden.shape),
    }


def blend_inputs(count: int, others: Sequence[tuple[Any, Any, bool]]) -> dict[str, np.ndarray]:
    """A denoiser's inputs for mixing its estimate with those under other labels, one by one.

    Each of `others` is (the label, its weight in the mix, whether other conditions stay visible).
    A label or weight is one value or `count`. Classifier-free guidance (Ho and Salimans 2022)
    of strength g is the label "any" without the other conditions, with the weight 1 - g.
    """
    names = ("other_labels", "other_weights", "other_kept")
    return {
        name: np.stack([np.broadcast_to(value, count) for value in values], axis=1, dtype="f4")
        for name, values in zip(names, zip(*others))
    }
