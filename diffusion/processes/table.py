"""The contract between a solver and the sample loop."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Union

import numpy as np

Column = Union[np.ndarray, float]


@dataclass(frozen=True)
class Table:
    """One row of coefficients for each evaluation of the field f, which does this:

    x0 = x0_from_x * x + x0_from_field * f(x, t), clipped if `clip`
    x <- keep * x + field * f + estimate * x0 + previous * (the last row's x0) + noise * z

    With a learned variance, z is scaled by exp(log_range * share), share running from 0 to 1.
    """

    times: np.ndarray
    """The time of each row, and then the time at which the last one ends."""
    x0_from_x: Column
    x0_from_field: Column
    keep: Column = 1.0
    field: Column = 0.0
    estimate: Column = 0.0
    previous: Column = 0.0
    noise: Column = 0.0
    log_range: Column = 0.0
    clip: bool = False

    def __len__(self) -> int:
        return len(self.times) - 1

    def rows(self) -> np.ndarray:
        """(evaluations, COLUMNS)"""
        columns = [np.broadcast_to(getattr(self, name), len(self)) for name in COLUMNS[:-2]]
        limit = np.full(len(self), 1.0 if self.clip else np.finfo(np.float32).max)
        return np.stack([*columns, limit, self.times[1:]], axis=1)


COLUMNS = (*(field.name for field in fields(Table)[1:-1]), "limit", "next_time")
