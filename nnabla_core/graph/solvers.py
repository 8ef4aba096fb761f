"""These names now live in nnabla_core.optimizers."""

from nnabla_core.optimizers.schedules import Schedule, cosine_decay, ema_rate, warm_up
from nnabla_core.optimizers.solver import Adam, Momentum

__all__ = ["Adam", "Momentum", "Schedule", "cosine_decay", "ema_rate", "warm_up"]
