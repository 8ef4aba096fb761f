"""Moved: import from nnabla_core.config."""

from nnabla_core.config.schema import *  # noqa: F403  # noqa: F401
