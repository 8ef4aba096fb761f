"""Named sets of parameters, and the F.assign sinks that move one toward another."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack
from typing import Any, Protocol

import nnabla as nn
import nnabla.functions as F
import numpy as np

from nnabla_core.errors import GraphError

BUILDING = threading.RLock()
"""nnabla has one current scope for the whole process, so threads take turns to build."""


class Owner(Protocol):
    """What a scope needs from the engine that it was added to."""

    def building(self) -> AbstractContextManager[Any]:
        """Inside, initial weights come from the engine's seed, and functions suit its device."""

    def refresh(self, variables: Iterable[nn.Variable]) -> None:
        """Make sure that these variables hold the engine's present numbers."""


class Scope:
    """The parameters and buffers of one model.

    Inside `with scope:`, nnabla's parametric functions create and find their variables here.
    Each root scope has its own store, so equal names in two models never collide.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._store: dict[str, Any] = {}
        self._entered: list[ExitStack] = []
        self._parent: Scope | None = None
        self._owner: Owner | None = None

    def __repr__(self) -> str:
        return f"Scope({self.name!r})"

    def __enter__(self) -> Scope:
        owner = self._find_owner()
        with ExitStack() as stack:
            stack.enter_context(BUILDING if owner is None else owner.building())
            stack.enter_context(nn.parameter_scope("", self._store))
            self._entered.append(stack.pop_all())
        return self

    def __exit__(self, *error: Any) -> None:
        self._entered.pop().__exit__(*error)

    def __truediv__(self, name: str) -> Scope:
        """The part of this scope under `name`."""
        child = Scope(f"{self.name}/{name}")
        child._parent = self
        with self, nn.parameter_scope(name) as store:
            child._store = store
        return child

    def variables(self) -> dict[str, nn.Variable]:
        """Parameters and buffers, by local name."""
        return dict(_walk(self._store, ""))

    def parameters(self) -> dict[str, nn.Variable]:
        """What a solver may train, by local name."""
        return {name: v for name, v in self.variables().items() if v.need_grad}

    def parameter_count(self) -> int:
        """How many numbers a solver may train."""
        return sum(variable.size for variable in self.parameters().values())

    def buffer(self, name: str, value: Any) -> nn.Variable:
        """State that only assigns change. `value` sets its shape and, once, its contents."""
        initial = np.array(value, np.float32)
        with self:
            return nn.parameter.get_parameter_or_create(name, initial.shape, initial, False)

    def clone(self, name: str) -> Scope:
        """A new scope with a copy of this one's variables, as they are now."""
        if not self.variables():
            raise GraphError(f"{self} is empty: build its network before cloning it.")
        copy = Scope(name)
        self.copy_missing_to(copy)
        return copy

    def copy_missing_to(self, target: Scope) -> None:
        """Give `target` a copy of each variable that it lacks."""
        present = target.variables()
        variables = {name: v for name, v in self.variables().items() if name not in present}
        owner = self._find_owner()
        if owner is not None:
            owner.refresh(variables.values())
        with target:
            for local, v in variables.items():
                contents = np.array(v.data.get_data("r"))
                nn.parameter.get_parameter_or_create(local, v.shape, contents, v.need_grad)

    def _find_owner(self) -> Owner | None:
        if self._owner is None and self._parent is not None:
            return self._parent._find_owner()
        return self._owner


def set_owner(scope: Scope, owner: Owner) -> None:
    """Tell a scope which engine it was added to."""
    scope._owner = owner


def _walk(store: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, nn.Variable]]:
    for name, item in store.items():
        if isinstance(item, dict):
            yield from _walk(item, f"{prefix}{name}/")
        else:
            yield prefix + name, item


def pair(first: Scope, second: Scope) -> list[tuple[nn.Variable, nn.Variable]]:
    """The variables of two scopes, matched by local name. Names and shapes must all agree."""
    left = first.variables()
    right = second.variables()
    if not left and not right:
        raise GraphError(f"{first} and {second} are empty: build their networks first.")
    for name in sorted(left.keys() | right.keys()):
        shapes = [side[name].shape if name in side else "missing" for side in (left, right)]
        if shapes[0] != shapes[1]:
            raise GraphError(f"'{name}' is {shapes[0]} in {first} but {shapes[1]} in {second}.")
    return [(left[name], right[name]) for name in left]


def assign_all(pairs: Iterable[tuple[nn.Variable, nn.Variable]]) -> nn.Variable:
    """A sink that gives each (variable, new value) its new value, all at the same moment."""
    copies = [(variable, F.identity(value)) for variable, value in pairs]
    # nnabla runs left to right, so every read comes before the first write.
    return F.sink(*(value for _, value in copies), *(F.assign(*both) for both in copies))


def move_toward(target: Scope, source: Scope, rate: float | nn.Variable) -> nn.Variable:
    """A sink that moves `target` the fraction `rate` of the way to `source`.

    A small rate makes an EMA or a soft target update, and 1 an exact copy.
    Buffers are always copied: an average of running averages would lag twice.
    """
    keep = 1.0 - rate

    def moved(old: nn.Variable, new: nn.Variable) -> nn.Variable:
        if not new.need_grad:
            return new
        scalar = F.reshape(keep, (1,) * old.ndim) if isinstance(keep, nn.Variable) else keep
        return new + (old - new) * scalar

    return assign_all((old, moved(old, new)) for old, new in pair(target, source))
