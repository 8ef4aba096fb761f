"""Moved: import from nnabla_core.config."""

from nnabla_core.config.listing import flattened  # noqa: F401
from nnabla_core.config.schema import C, Config  # noqa: F401
