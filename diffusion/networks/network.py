"""The contract of a network: a graph from a noisy batch, its time and its conditions."""

from __future__ import annotations

import inspect
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Optional

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np

from nnabla_core import GraphError, Scope, UserError, aligned, constant
from nnabla_core.conditions import Condition, Context, learned_vector
from nnabla_core.config import Free, NonNegative, Variant, VariantConfig

NO_CONTEXT = Context()
_PICTURE_WIDTH = 128
_FOLDED_CHANNELS = 32
_TIMES_WIDTH = 32
_TIME_FREQUENCIES = np.geomspace(1, 1e-3, 12)


class NetworkConfig(VariantConfig):
    """The keys that the `model` section has for any network. A network's Config subclasses it."""

    conditional: Optional[bool] = None
    """Condition on class labels. By default, when generating images of two classes or more."""
    pretrained: Optional[str] = None
    """Fine-tune this diffusers model, a Hugging Face name or a folder. It decides the
    architecture, the process, and the images' size and channels."""
    guidance: Free[NonNegative] = 1.0
    """The usual guidance of a fine-tuned model, away from model.pretrained. Unless it is 1,
    sampling reads that model too, and takes twice as long."""

    def image_keys(self) -> list[str]:
        """The keys that are set and mean nothing for points."""
        return []

    def attends(self) -> bool:
        """Whether the network has a use for the tokens of its `context`."""
        return False

    def for_points(self) -> NetworkConfig:
        """The settings to use when the data are points, not images."""
        return self

    def problem(self, shape: tuple[int, ...]) -> str | None:
        """Why this network cannot be built for examples of this shape, or None if it can."""
        return None


class Network(Variant):
    """A network for any process. Implement `forward`."""

    Config = NetworkConfig
    conditions: Sequence[Condition] = ()
    """The model's conditions beside its classes."""
    null_label: int | None = None
    """The label that means "any class", if the model knows one."""
    times = 1
    """The number of time inputs, from `Process.times`."""

    def __init__(
        self, config: Any, scope: Scope, outputs: int, labels: int = 0, time_scale: float = 1.0
    ) -> None:
        """`outputs` is the number of output channels, and `labels` that of class labels, or 0."""
        super().__init__(config)
        self.scope = scope
        self.outputs = outputs
        self.labels = labels
        self.time_scale = time_scale
        self.exposed: list[nn.Variable] = []
        """The inner features of the latest call."""

    @abstractmethod
    def forward(
        self, x: nn.Variable, t: nn.Variable, label: nn.Variable, training: bool
    ) -> nn.Variable:
        """Build the output, shaped like x but with `self.outputs` channels.

        x is (B, C, H, W) or (B, D). t and label are (B,). Parameters go into the network's scope.
        With a further argument `context`, it gets the conditions' vector and tokens there.
        Otherwise the vector is among x's channels, as a paired picture always is.
        Any times beside t are embedded at the end of that vector.
        """

    def expose(self, h: nn.Variable) -> None:
        """Call this in `forward` after each block, so that a loss can use its activations h."""
        self.exposed.append(h)

    def unused_keys(self) -> dict[str, str]:
        """The config's keys that have no effect in this setup, each with the reason."""
        return {}

    def __call__(
        self,
        x: nn.Variable,
        t: nn.Variable,
        label: nn.Variable,
        degraded: nn.Variable | None = None,
        training: bool = False,
        more_times: Sequence[nn.Variable] = (),
        **inputs: nn.Variable,
    ) -> nn.Variable:
        self._check_times(x, [t, *more_times])
        if degraded is not None:
            x = F.concatenate(x, degraded, axis=1)
        with self.scope:
            context = Context.of([condition.context(inputs) for condition in self.conditions])
            x, context = _with_channels(x, context)
            if more_times:
                times = [time * self.time_scale for time in (t, *more_times)]
                context = Context.of([context, Context(_embedded_times(times))])
            self.exposed = []
            arguments = (t * self.time_scale, label, training)
            if "context" in inspect.signature(self.forward).parameters:
                return self.forward(x, *arguments, context=context)  # type: ignore[call-arg]
            if context.vector is not None:
                planes = F.broadcast(aligned(context.vector, x), context.vector.shape + x.shape[2:])
                x = F.concatenate(x, planes, axis=1)
            return self.forward(x, *arguments)

    def _check_times(self, x: nn.Variable, times: Sequence[nn.Variable]) -> None:
        if len(times) != self.times:
            raise GraphError(
                f"The network was called with {len(times)} times, and its process declares "
                f"`times = {self.times}`. Make them agree."
            )
        for time in times:
            if getattr(time, "shape", None) != x.shape[:1]:
                raise GraphError(
                    f"Each time must be a Variable of shape {x.shape[:1]}, not {time}. "
                    "for_each(value, x) repeats a single value."
                )


def _embedded_times(times: Sequence[nn.Variable]) -> nn.Variable:
    """One learned vector (B, D) of several times (B,), in which they can interact."""
    angles = [F.reshape(t, (-1, 1)) * constant(_TIME_FREQUENCIES[None]) for t in times]
    waves = F.concatenate(*(wave(a) for a in angles for wave in (F.cos, F.sin)), axis=1)
    with nn.parameter_scope("times"):
        return learned_vector(waves, _TIMES_WIDTH)


def _with_channels(x: nn.Variable, context: Context) -> tuple[nn.Variable, Context]:
    """Move the context's channels into x, or into the vector if x is a vector itself."""
    vector, tokens, channels = context
    if channels is None:
        return x, context
    with nn.parameter_scope("channels"):
        if x.ndim == 2:
            parts = [Context(vector, tokens), Context(learned_vector(channels, _PICTURE_WIDTH))]
            return x, Context.of(parts)
        cell, left_over = np.divmod(channels.shape[2:], x.shape[2:])
        if left_over.any():
            raise UserError(f"A condition of {channels.shape[2:]} does not tile {x.shape[2:]}.")
        if cell.max() > 1:  # x is an autoencoder's smaller grid
            channels = PF.convolution(
                channels, _FOLDED_CHANNELS, cell.tolist(), stride=cell.tolist()
            )
    return F.concatenate(x, channels, axis=1), Context(vector, tokens)
