"""Former home of the config classes."""

from typing import Any

from nnabla_core.config.base import *  # noqa: F403
from nnabla_core.config.experiment import *  # noqa: F403
from nnabla_core.config.types import *  # noqa: F403


def __getattr__(name: str) -> Any:
    if name not in ("DataConfig", "Fit"):
        raise AttributeError(name)
    from nnabla_core.data import config

    return getattr(config, name)
