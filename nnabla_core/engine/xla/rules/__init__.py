"""One short rule for each nnabla function. Importing this package fills the table."""

from nnabla_core.engine.xla.rules import (  # noqa: F401
    augmentation,
    control,
    convolutions,
    correlations,
    detection,
    draws,
    elementwise,
    gradients,
    indexing,
    losses,
    matrices,
    normalisation,
    pooling,
    quantisation,
    recurrent,
    reductions,
    resizing,
    shapes,
    signals,
    sorting,
    statistics,
    warping,
)
from nnabla_core.engine.xla.rules.lookup import find_rule, refusal
from nnabla_core.engine.xla.rules.table import RULES, Call

__all__ = ["RULES", "Call", "find_rule", "refusal"]
