"""Lists of seeds with ranges, such as 1,5,10-20."""

from __future__ import annotations

import re
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from nnabla_core.config.types import Seed

_MOST_IN_A_RANGE = 1_000_000


def _expanded(value: Any) -> list[Any]:
    if isinstance(value, str):
        value = value.split(",")
    elif not isinstance(value, (list, tuple, range, np.ndarray)):
        value = [value]
    return [seed for item in value for seed in _seeds_of(item)]


def _seeds_of(item: Any) -> Any:
    if not isinstance(item, str):
        return [item]
    match = re.fullmatch(r"\s*(\d+)\s*(?:-\s*(\d+)\s*)?", item)
    if match is None:
        raise ValueError(f"'{item}' is neither a seed nor a range such as 10-20")
    seeds = range(int(match[1]), int(match[2] or match[1]) + 1)
    if not 0 < seeds.stop - seeds.start <= _MOST_IN_A_RANGE:
        raise ValueError(f"the range {item} must rise, and hold at most {_MOST_IN_A_RANGE:,} seeds")
    return seeds


Seeds = Annotated[tuple[Seed, ...], Field(min_length=1), BeforeValidator(_expanded)]
"""One seed or more, in the order given. A range such as 10-20 includes both its ends."""
