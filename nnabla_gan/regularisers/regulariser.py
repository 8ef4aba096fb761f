"""The contract of a regulariser: which network it trains, how often, and its penalty."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Callable, ClassVar, Literal, Optional

import nnabla as nn
import numpy as np

from nnabla_core import Engine, Scope
from nnabla_core.config import Count, NonNegative, Tunable, Variant, VariantConfig
from nnabla_gan.gan import Gan, GanBatch

Player = Literal["generator", "discriminator"]
"""One of the two networks, by name."""


@dataclass(frozen=True)
class Penalty:
    """What a regulariser adds to a training step."""

    value: nn.Variable
    """A scalar, before the weight. It is logged as penalty/NAME."""
    assigns: Sequence[nn.Variable] = ()
    """F.assign results that move the regulariser's own state, after the update."""
    outputs: Mapping[str, nn.Variable] = field(default_factory=dict)
    """More scalars to log."""


class Regulariser(Variant):
    """A term of one network's loss. A subclass sets `network` and defines `penalty`."""

    class Config(VariantConfig):
        """The keys that every regulariser has. A subclass's Config extends this one."""

        weight: Tunable[NonNegative] = 1.0
        """Weight of the penalty; 0 switches it off."""
        every: Tunable[Optional[Count]] = None
        """Take a step of its own at this interval. By default it joins its network's main step."""

    config: Config

    network: ClassVar[Player]
    """The network that the penalty trains."""
    needs_source: ClassVar[bool] = False
    """Whether it reads `gan.source`, and so works only in fine-tuning."""
    inherited_state: ClassVar[tuple[str, ...]] = ()
    """Names of buffers that a fine-tuned run takes over from its source."""

    def __init__(self, config: Config, state: Scope) -> None:
        """`state.buffer(name, value)` makes state that checkpoints keep. Regularisers share it."""
        super().__init__(config)
        self.state = state

    @abstractmethod
    def penalty(self, gan: Gan, batch: GanBatch) -> Penalty:
        """Build the penalty's graph."""

    def adapted(self, gan: Gan, batch_size: int) -> Gan:
        """The GAN that all steps train, for a method that also changes the prior or a network."""
        return gan

    def start(self, gan: Gan, engine: Engine, labels: Callable[[int], np.ndarray]) -> None:
        """Work before a new run's first iteration. `labels(i)` gives the labels of batch i."""
        return None
