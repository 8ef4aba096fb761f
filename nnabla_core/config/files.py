"""Moved: import from nnabla_core.config."""

from nnabla_core.config.load import PRESETS, preset_names  # noqa: F401
