"""Moved: import from nnabla_core.config."""

from nnabla_core.config.listing import dump_config  # noqa: F401
from nnabla_core.config.load import Overrides  # noqa: F401
from nnabla_core.run.resuming import load_config  # noqa: F401
