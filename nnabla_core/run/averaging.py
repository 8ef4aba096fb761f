"""The exponential moving average (EMA) of a network's weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Optional, TypeVar

import nnabla as nn

from nnabla_core.config import Config, Experiment, NonNegative, Positive, Tunable
from nnabla_core.config.merge import Layer, Origin, by_key
from nnabla_core.config.schema import C
from nnabla_core.engine.engine import Engine
from nnabla_core.graph.scope import Scope, move_toward
from nnabla_core.graph.step import Step
from nnabla_core.optimizers.schedules import ema_rate
from nnabla_core.run.folder import begun_run

_E = TypeVar("_E", bound=Experiment)


class EmaConfig(Config):
    """The keys of a `WeightAverage`, as a base class of a trainer's train section."""

    ema_half_life: Tunable[Positive] = 10_000
    """Half-life of the averaged weights, in examples. If you give it, ema_ramp becomes null."""
    ema_ramp: Tunable[Optional[NonNegative]] = 0.05
    """The half-life is at most this share of the examples seen so far. With null or 0 it holds
    from the start; null leaves the initial weights out of the average, and 0 keeps them in."""


def with_given_half_life(config: _E) -> _E:
    """The config without the EMA's ramp, if the user gave train.ema_half_life and no ramp.

    The ramp would overrule that half-life for most or all of the run.
    """
    begun = begun_run(config)
    train: Any = dict(config)["train"]
    if begun is None:
        is_alone = train.was_given("ema_half_life") and not train.was_given("ema_ramp")
    else:
        stored = dict(begun.settings(type(config)))["train"]
        is_alone = train.ema_half_life != stored.ema_half_life and train.ema_ramp == stored.ema_ramp
    return config.changed({"train.ema_ramp": None}) if is_alone and train.ema_ramp else config


def without_repeated_ramp(config: C, layers: Sequence[Layer]) -> C:
    """`with_given_half_life` for a new run whose ramp comes from another run's config.yaml.

    That file gives every key, so only the `layers` tell whether the user asked for its ramp.
    """
    train = dict(config).get("train")
    if not isinstance(train, EmaConfig) or not train.ema_ramp:
        return config
    sections = by_key(layer.setting() for layer in layers if layer.origin is Origin.USER)
    given = by_key(sections.get("train", []))
    is_alone = "ema_half_life" in given and "ema_ramp" not in given
    return config.changed({"train.ema_ramp": None}) if is_alone else config


class WeightAverage:
    """An EMA of the weights in `source`, kept in a new scope of the engine called `name`.

    Compile `step` after the steps that train, and give it `inputs(iteration)`.
    """

    def __init__(
        self, engine: Engine, source: Scope, name: str, config: EmaConfig, batch_size: int
    ) -> None:
        self.scope = engine.add(source.clone(name))
        rate = nn.Variable(())
        self.step = Step("ema", {"ema_rate": rate}, assigns=[move_toward(self.scope, source, rate)])
        self._half_life = config.ema_half_life / batch_size  # in iterations
        self._ramp = config.ema_ramp

    def inputs(self, iteration: int) -> dict[str, float]:
        """The inputs of `step` at this iteration."""
        return {"ema_rate": ema_rate(iteration, self._half_life, self._ramp)}
