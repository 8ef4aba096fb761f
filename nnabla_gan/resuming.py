"""Fit a checkpoint's state to a run whose regularisers or augmentation have changed."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from nnabla_core import Checkpoint, Engine, UserError
from nnabla_gan.config import GanConfig
from nnabla_gan.regularisers import REGULARISERS

_NETWORKS = ("generator/", "generator_ema/", "discriminator/")


def resumed_state(
    checkpoint: Checkpoint, config: GanConfig, engine: Engine
) -> Mapping[str, np.ndarray]:
    """The checkpoint's state, less that of parts now off, plus fresh state for parts now on."""
    stored = checkpoint.settings(GanConfig)
    switched_on = _active(config) - _active(stored)
    switched = _active(config) ^ _active(stored)
    augmentation_changed = stored.augment.mode != config.augment.mode
    new_p = augmentation_changed or stored.augment.p != config.augment.p
    if stored.regularisers == config.regularisers and not new_p:
        return checkpoint.state

    for label in switched_on:
        if REGULARISERS[config.regularisers[label]].needs_source:
            raise _refusal(label, "it needs the generator that the run started from")
    fresh = engine.read()
    if any(name.startswith(_NETWORKS) for name in fresh.keys() ^ checkpoint.state.keys()):
        needs_source = [n for n in switched if REGULARISERS[stored.regularisers[n]].needs_source]
        raise _refusal(min(needs_source or switched), "it has layers of its own in the networks")

    state = {name: checkpoint.state.get(name, value) for name, value in fresh.items()}
    if new_p and config.augment.mode != "off":
        state["training/augment_p"] = fresh["training/augment_p"]
    return state


def _active(config: GanConfig) -> set[str]:
    return {label for label, term in config.regularisers.items() if dict(term)["weight"]}


def _refusal(label: str, reason: str) -> UserError:
    return UserError(
        f"regularisers.{label}.weight may change on a resume, but not from or to 0: {reason}. "
        "Put it back, or start a new run from this one with run.init_from."
    )
