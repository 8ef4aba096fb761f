"""Moved: import from nnabla_core.config."""

from nnabla_core.config.load import from_arguments, stored_config  # noqa: F401
