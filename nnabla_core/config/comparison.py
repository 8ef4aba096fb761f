"""Moved: import from nnabla_core.config."""

from nnabla_core.config.listing import differences, leaves  # noqa: F401
