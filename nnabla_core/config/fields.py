"""Moved: import from nnabla_core.config."""

from nnabla_core.config.listing import keys_of  # noqa: F401
