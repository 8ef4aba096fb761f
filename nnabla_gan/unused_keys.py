"""Warnings for keys that were given, but that the other settings leave without effect."""

from __future__ import annotations

from collections.abc import Iterable

from nnabla_core import Config
from nnabla_core.io import warn
from nnabla_gan.config import GanConfig


def warn_unused(config: Config, keys: Iterable[str], when: str) -> None:
    """Warn about those of `keys` that the user gave. `when` ends "KEY has no effect ..."."""
    for key in keys:
        if config.was_given(key):
            warn(f"{key} has no effect {when}.")


def warn_unused_in_training(config: GanConfig) -> None:
    """Warn about keys of a part that is switched off."""
    for label, regulariser in config.regularisers.items():
        if getattr(regulariser, "weight", None) == 0:
            prefix = f"regularisers.{label}"
            warn_unused(config, _changed(regulariser, prefix), f"while {prefix}.weight is 0")

    mode = config.augment.mode
    if mode != "adaptive":
        keys = _changed(config.augment, "augment")
        used = ("augment.mode", "augment.p", "augment.transforms") if mode == "fixed" else ()
        warn_unused(config, [key for key in keys if key not in used], f"with augment.mode={mode}")

    if config.growth.start_size is None:
        warn_unused(config, _changed(config.growth, "growth"), "without growth.start_size")

    model = config.model
    if model.generator_widths and model.discriminator_widths and config.run.init_from is None:
        keys = [key for key in _changed(model, "model") if key.startswith("model.channel_")]
        warn_unused(config, keys, "beside generator_widths and discriminator_widths")


def _changed(section: Config, prefix: str) -> list[str]:
    """Keys away from their defaults. A run's config.yaml gives every key, most without intent."""
    fields = type(section).model_fields
    return [
        f"{prefix}.{name}"
        for name, value in section
        if name not in ("name", "weight") and value != fields[name].default
    ]
