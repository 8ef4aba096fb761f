"""Pass a trained model's weights to a new run, matching classes and the like by name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, TypeVar

import numpy as np

from nnabla_core.config import Experiment, OnResume, differences
from nnabla_core.engine.engine import Engine
from nnabla_core.errors import GraphError, UserError
from nnabla_core.io.progress import say
from nnabla_core.run.checkpoint import Checkpoint, open_checkpoint
from nnabla_core.run.folder import begun_run

_E = TypeVar("_E", bound=Experiment)

_MOST_NAMES_SHOWN = 8


@dataclass(frozen=True)
class NamedAxis:
    """An axis of some weights whose positions stand for named things, such as classes."""

    noun: str
    """What the names are, in the plural: classes, observations or actions."""
    weights: str | Sequence[str]
    """Patterns for the full names of the weights that have this axis, such as `*/label/W`."""
    axis: int
    old: Sequence[Hashable]
    """The name of every position in the source."""
    new: Sequence[Hashable]
    """The name of every position in this run. A name that repeats is matched in order."""
    fill: float | None = None
    """The value at a position whose name is new. By default it keeps its initial value."""

    def applies_to(self, weight: str) -> bool:
        """Whether the weight of this full name has the axis."""
        return matches(weight, [self.weights] if isinstance(self.weights, str) else self.weights)

    def shared_positions(self) -> tuple[list[int], list[int]]:
        """(positions in the source, positions in this run) of the names that both have."""
        old = _positions(self.old)
        new = _positions(self.new)
        shared = [name for name in new if name in old]
        return [old[name] for name in shared], [new[name] for name in shared]


def source_run(config: Experiment) -> Checkpoint | None:
    """The settings and facts of run.init_from, without its weights. None once the run has begun."""
    if config.run.init_from is None or begun_run(config) is not None:
        return None
    return open_checkpoint(config.run.init_from, config.kind, header_only=True)


def with_inherited(config: _E, values: Mapping[str, Any], source: str = "run.init_from") -> _E:
    """The config with the dotted keys that the source's weights decide, such as their networks.

    A key that the user gave otherwise is refused. A key that may change on a resume, such as a
    dropout rate, does not alter what the weights mean, so it keeps the user's value.
    """
    inherited = config.changed(values)
    kept = {}
    for key, own, theirs, on_resume in differences(config, inherited):
        if own is None or not config.was_given(key):
            continue
        if on_resume is OnResume.REFUSED:
            raise UserError(
                f"{key} is {own}, but the model of {source} has {theirs}, and fine-tuning keeps "
                f"its networks. Leave {key} out."
            )
        if theirs is not None:
            kept[key] = own
    return inherited.changed(kept)


def transfer_weights(
    engine: Engine,
    weights: Mapping[str, np.ndarray],
    axes: Sequence[NamedAxis] = (),
    origins: Mapping[str, str | None] | None = None,
    optional: Sequence[str] = (),
) -> None:
    """Give each of the engine's scopes the source's `weights`, which are named `scope/name`.

    `origins` maps a scope to the source's scope that it starts from, or to None to leave it alone.
    By default that is the scope of the same name. Weights with one of the `axes`, and those that
    match an `optional` pattern, may be missing on one side. Any other misfit is refused.
    """
    started = {}
    for scope in engine.scopes():
        origin = (origins or {}).get(scope.name, scope.name)
        if origin is not None:
            prefix = f"{origin}/"
            theirs = {n.removeprefix(prefix): w for n, w in weights.items() if n.startswith(prefix)}
            started[scope] = _fitted(scope.name, theirs, engine.read(scope), axes, optional)
    for scope, values in started.items():
        engine.write(values, scope)
    for line in dict.fromkeys(map(_account, axes)):
        if line:
            say(line)


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Whether a full name fits any of the patterns, in which `*` stands for any text."""
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _fitted(
    scope: str,
    theirs: Mapping[str, np.ndarray],
    fresh: Mapping[str, np.ndarray],
    axes: Sequence[NamedAxis],
    optional: Sequence[str],
) -> dict[str, np.ndarray]:
    """The values that one scope starts with, by local name."""
    values = {}
    for name in sorted(theirs.keys() | fresh.keys()):
        full_name = f"{scope}/{name}"
        named = [axis for axis in axes if axis.applies_to(full_name)]
        if name not in theirs or name not in fresh:
            if not named and not matches(full_name, optional):
                raise _misfit(full_name, theirs.get(name), fresh.get(name))
            if name in fresh:
                values[name] = _blank(fresh[name], named)
        else:
            values[name] = _matched(full_name, theirs[name], fresh[name], named)
    return values


def _blank(fresh: np.ndarray, axes: Sequence[NamedAxis]) -> np.ndarray:
    """A weight's values where the source has none."""
    fills = [axis.fill for axis in axes if axis.fill is not None]
    return np.full_like(fresh, fills[0]) if fills else fresh.copy()


def _matched(
    name: str, theirs: np.ndarray, fresh: np.ndarray, axes: Sequence[NamedAxis]
) -> np.ndarray:
    """A weight of this run's shape, with the source's values wherever the names agree."""
    if not axes:
        if theirs.shape != fresh.shape:
            raise _misfit(name, theirs, fresh)
        return theirs

    expected = list(fresh.shape)
    taken = [np.arange(size) for size in fresh.shape]
    placed = list(taken)
    for axis in axes:
        if len(axis.new) != fresh.shape[axis.axis]:
            raise GraphError(
                f"'{name}' has shape {fresh.shape}, but its NamedAxis {axis.axis} has "
                f"{len(axis.new)} {axis.noun}."
            )
        expected[axis.axis] = len(axis.old)
        taken[axis.axis], placed[axis.axis] = np.array(axis.shared_positions(), int)
    if theirs.shape != tuple(expected):
        raise _misfit(name, theirs, fresh)
    value = _blank(fresh, axes)
    value[np.ix_(*placed)] = theirs[np.ix_(*taken)]
    return value


def _positions(names: Sequence[Hashable]) -> dict[tuple[Hashable, int], int]:
    """The position of each name, keyed by the name and how often it has occurred."""
    seen: Counter[Hashable] = Counter()
    positions = {}
    for position, name in enumerate(names):
        seen[name] += 1
        positions[name, seen[name]] = position
    return positions


def _misfit(name: str, theirs: np.ndarray | None, fresh: np.ndarray | None) -> UserError:
    there, here = ("missing" if value is None else value.shape for value in (theirs, fresh))
    return UserError(
        f"The weights to start from do not fit the model: '{name}' is {there} in the weights and "
        f"{here} in the model. Give this run the same networks, or leave run.init_from out."
    )


def _account(axis: NamedAxis) -> str:
    """What happens to the names on an axis, in a line. It is empty if they are unchanged."""
    if list(axis.old) == list(axis.new):
        return ""
    old = dict.fromkeys(axis.old)
    new = dict.fromkeys(axis.new)
    groups = {
        "kept": [name for name in new if name in old],
        "new": [name for name in new if name not in old],
        "dropped": [name for name in old if name not in new],
    }
    parts = [f"{fate}: {_listed(names)}" for fate, names in groups.items() if names]
    return f"The {axis.noun} are matched by name ({'; '.join(parts)})."


def _listed(names: Sequence[Hashable]) -> str:
    shown = ", ".join(map(str, names[:_MOST_NAMES_SHOWN]))
    more = len(names) - _MOST_NAMES_SHOWN
    return f"{shown} and {more:,} more" if more > 0 else shown
