"""The settings that the key `auto` chooses from the pictures, the device and the time."""

from __future__ import annotations

from nnabla_core.run import Choices
from nnabla_gan.config import GanConfig


def suited_to_the_pictures(config: GanConfig) -> GanConfig:
    """The config with the choices that suit its pictures, for the keys that were not given."""
    choices = Choices(config, config.data)
    choices.choose_size()
    return choices.applied()
