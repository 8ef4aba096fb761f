"""The exponential moving average (EMA) of a network's weights."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Optional

import nnabla as nn

from nnabla_core.config import Config, NonNegative, Positive, Tunable
from nnabla_core.config.merge import Layer, Origin, build, by_key
from nnabla_core.config.schema import C
from nnabla_core.engine.engine import Engine
from nnabla_core.graph.scope import Scope, move_toward
from nnabla_core.graph.step import Step
from nnabla_core.optimizers.schedules import ema_rate


class EmaConfig(Config):
    """The keys of a `WeightAverage`, as a base class of a trainer's train section."""

    ema_half_life: Tunable[Positive] = 10_000
    """Half-life of the averaged weights, in examples. If you give it, ema_ramp becomes null."""
    ema_ramp: Tunable[Optional[NonNegative]] = 0.05
    """The half-life is at most this share of the examples seen so far. With null or 0 it holds
    from the start; null leaves the initial weights out of the average, and 0 keeps them in."""


def with_given_half_life(config: C) -> C:
    """The config without the EMA's ramp, if the user gave train.ema_half_life and no ramp.

    The ramp would overrule that half-life for most or all of the run.
    """
    is_alone = config.was_given("train.ema_half_life") and not config.was_given("train.ema_ramp")
    return _without_ramp(config) if is_alone else config


def without_stored_ramp(config: C, layers: Sequence[Layer], stored: Sequence[Layer]) -> C:
    """The rule of `with_given_half_life`, where a run's files give the ramp as they give every key.

    Only the requested `layers` tell whether the user asked for that ramp. A resumed run, which has
    `stored` layers, loses its ramp only when its half-life changes.
    """
    train = dict(config).get("train")
    if not isinstance(train, EmaConfig):
        return config
    sections = by_key(layer.setting() for layer in layers if layer.origin is Origin.USER)
    given = by_key(sections.get("train", []))
    if "ema_ramp" in given:
        return config
    if not stored:
        return _without_ramp(config) if "ema_half_life" in given else config
    saved = dict(build(type(config), stored[:1]))["train"]  # as of the checkpoint
    is_alone = train.ema_half_life != saved.ema_half_life and train.ema_ramp == saved.ema_ramp
    return _without_ramp(config) if is_alone else config


def _without_ramp(config: C) -> C:
    has_ramp = dict(config)["train"].ema_ramp
    return config.changed({"train.ema_ramp": None}) if has_ramp else config


class WeightAverage:
    """An EMA of the weights in `source`, kept in a new scope of the engine called `name`.

    Compile `step` after the steps that train, and give it `inputs(iteration)`.
    """

    def __init__(
        self, engine: Engine, source: Scope, name: str, config: EmaConfig, batch_size: int
    ) -> None:
        self.scope = engine.add(source.clone(name))
        self._source = source
        self._half_life = config.ema_half_life / batch_size  # in iterations
        self._ramp = config.ema_ramp

    @cached_property
    def step(self) -> Step:
        """The step that moves the average. It covers the variables that the source has by now."""
        self._source.copy_missing_to(self.scope)
        rate = nn.Variable(())
        moved = move_toward(self.scope, self._source, rate)
        return Step("ema", {"ema_rate": rate}, assigns=[moved])

    def inputs(self, iteration: int) -> dict[str, float]:
        """The inputs of `step` at this iteration."""
        return {"ema_rate": ema_rate(iteration, self._half_life, self._ramp)}
