"""Make learning independent of the units of observations and rewards.

Graphs are float32, which has the range for any scale, but too few digits for a value far from zero.
So such a value loses a fixed origin in float64, before any graph sees it. All else is in the graph.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import nnabla as nn
import nnabla.functions as F
import numpy as np

from nnabla_core import Scope, UserError, assign_all
from nnabla_core.io import say
from rl_agents.environments.observations import Observation, Part
from rl_agents.networks import clip

EngineState = Mapping[str, np.ndarray]
"""An engine's arrays, by full name."""

_ORDINARY = 100.0  # networks cope with sizes within this factor of 1
_FAR = 1e4  # spreads from zero, beyond which float32 rounds a value by about 0.1% of its spread
_ENOUGH = 100  # observations. Fewer show too little of the spread, so only extremes count
_LARGEST_SPREAD = 1e17  # its square must fit in float32, and so must that of its inverse
_ROUNDING = 1e-13  # what a simulator's float64 leaves of a constant, relative to its numbers
_CLIP = 10.0


class Normaliser:
    """Standardises the joined parts of an observation by their running mean and variance.

    It passes an entry on unchanged unless `calibrated` has made that active.
    """

    def __init__(self, scope: Scope, parts: Sequence[Part]) -> None:
        self._prefix = f"{scope.name}/"
        self._parts = parts
        self._ends = np.cumsum([math.prod(part.network_shape) for part in parts])
        size = self._ends[-1]
        self._active = scope.buffer("active", np.zeros((1, size)))
        self._mean = scope.buffer("mean", np.zeros((1, size)))
        self._variance = scope.buffer("variance", np.ones((1, size)))
        self._epsilon = scope.buffer("epsilon", np.zeros((1, size)))  # 0 until calibrated
        # In float32 the count stops growing at 2^24, and the moments become a very slow EMA.
        self._count = scope.buffer("count", [[0]])
        scope.buffer("origin", np.zeros((2, size)))  # a float64, as the sum of two float32

    def __call__(self, vectors: nn.Variable) -> nn.Variable:
        """(batch, size), standardised and clipped."""
        standard = (vectors - self._mean) * (self._variance + self._epsilon) ** -0.5
        return self._active * clip(standard, -_CLIP, _CLIP) + (1 - self._active) * vectors

    def update(self, vectors: nn.Variable) -> nn.Variable:
        """An assign that merges a batch into the moments (Chan, Golub and LeVeque 1979)."""
        deviations = vectors - self._mean
        shift = F.mean(deviations, axis=0, keepdims=True)
        batch_variance = F.mean((deviations - shift) ** 2, axis=0, keepdims=True)
        added = self._active * vectors.shape[0]
        count = self._count + F.max(added, axis=1, keepdims=True)
        share = added / F.maximum_scalar(count, 1)
        mean = self._mean + share * shift
        variance = (1 - share) * (self._variance + share * shift * shift) + share * batch_variance
        return assign_all([(self._mean, mean), (self._variance, variance), (self._count, count)])

    def calibrated(self, seen: Observation, state: EngineState, always: bool) -> EngineState:
        """The state that suits a batch of observations, in the entries that have none yet.

        They become active if `always`, if others are, or if one is not of an ordinary size.
        """
        old = {name.removeprefix(self._prefix): array for name, array in state.items()}
        is_new = (old["epsilon"][0] == 0) | (not old["count"].any())
        if not is_new.any():
            return {}
        pieces = [seen[part.name].reshape(len(seen[part.name]), -1) for part in self._parts]
        vectors = np.concatenate(pieces, axis=1, dtype=np.float64)
        is_wide = np.concatenate([[not np.can_cast(x.dtype, "f4")] * x.shape[1] for x in pieces])
        deviations = vectors - vectors[0]  # exactly 0 for a constant entry
        mean = vectors[0] + deviations.mean(axis=0)
        variance = deviations.var(axis=0)

        # Changes below the floor are rounding. An entry that has not moved by more is taken to be
        # no coarser than its own value or the other entries.
        coarsest = min(variance.max() ** 0.5 or 1, 1)
        floor = max(_ROUNDING * coarsest, 0.1 / _LARGEST_SPREAD)
        has_moved = np.sqrt(variance) > np.maximum(floor, _ROUNDING * np.abs(mean))
        guess = np.where(np.abs(mean) <= floor, 1, np.minimum(np.abs(mean), coarsest))
        spread = np.where(has_moved, np.sqrt(variance), guess)
        if spread.max() > _LARGEST_SPREAD:
            raise UserError(
                f"{self._entry_name(spread.argmax())} varies by {spread.max():.2g}, and the limit "
                f"is {_LARGEST_SPREAD:g}. Give it in a larger unit."
            )
        oddness = np.max([spread, 1 / spread, np.abs(mean) / spread], axis=0)
        values: dict[str, Any] = {"epsilon": np.maximum(floor, _rare_jumps(vectors)) ** 2}
        count = {f"{self._prefix}count": np.maximum(old["count"], len(vectors))}

        def merged() -> EngineState:
            return {
                self._prefix + k: np.where(is_new, x, old[k]) for k, x in values.items()
            } | count

        if not (always or old["active"].any()):
            worst = (oddness * is_new).argmax()
            if oddness[worst] <= (_ORDINARY if len(vectors) >= _ENOUGH else _FAR):
                return merged()
            say(
                f"Standardising observations (model.normalise=auto): {self._entry_name(worst)} "
                f"is about {mean[worst]:.6g} ± {variance[worst] ** 0.5:.2g}."
            )

        wanted = np.where(is_wide & (np.abs(mean) > _FAR * spread), mean, 0)
        coarse = wanted.astype(np.float32)
        origin = np.array([coarse, wanted - coarse], np.float32)
        centre = mean - origin.sum(axis=0, dtype=np.float64)
        values.update(active=1, origin=origin, mean=centre, variance=variance)
        return merged()

    def origins(self, state: EngineState) -> Observation:
        """The float64 origin of each part that lies far from zero, by name."""
        joined = state[f"{self._prefix}origin"].sum(axis=0, dtype=np.float64)
        origins = zip(self._parts, np.split(joined, self._ends[:-1]))
        return {part.name: x.reshape(part.network_shape) for part, x in origins if x.any()}

    def _entry_name(self, index: int | np.integer) -> str:
        which = int(np.searchsorted(self._ends, index, side="right"))
        first = self._ends[which - 1] if which else 0
        return f"{self._parts[which].name}[{index - first}]"


def _rare_jumps(vectors: np.ndarray) -> np.ndarray:
    """How far each entry that is mostly constant departs from that value; 0 for the others.

    Such an entry is a flag or a contact. Divided by its small spread, it would drown the rest.
    """
    jumps = np.abs(vectors - np.median(vectors, axis=0))
    return np.where(np.median(jumps, axis=0) == 0, jumps.max(axis=0), 0)


class RewardUnit:
    """The size that rewards are divided by, taken from the first batch that has any reward.

    It then stays, so that the critics' targets do, unless a reward would exceed 100 units.
    """

    def __init__(self, scope: Scope) -> None:
        self._unit = scope.buffer("unit", [[0]])  # 0 until a reward has been seen

    def __call__(self) -> nn.Variable:
        """The unit, as (1, 1)."""
        return self._unit + F.equal_scalar(self._unit, 0)

    def update(self, rewards: nn.Variable, keep_ordinary: bool) -> nn.Variable:
        """An assign for a batch (batch, 1). With `keep_ordinary`, such rewards get the unit 1."""
        sizes = F.abs(rewards)
        # Zeros are left out, so that a sparse reward counts for its own size.
        rewarded = F.sum(F.greater_scalar(sizes, 0), axis=0, keepdims=True)
        typical = F.sum(sizes, axis=0, keepdims=True) / F.maximum_scalar(rewarded, 1)
        if keep_ordinary:
            is_ordinary = F.equal(typical, clip(typical, 1 / _ORDINARY, _ORDINARY))
            typical = is_ordinary + (1 - is_ordinary) * typical
        unit = self._unit + F.equal_scalar(self._unit, 0) * typical
        least = F.max(sizes, axis=0, keepdims=True) / _ORDINARY
        return assign_all([(self._unit, F.maximum2(unit, least))])
