"""Config, the base class of all settings."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationInfo, model_validator

C = TypeVar("C", bound="Config")

RESOLVED = "resolved"
"""The validation context of values whose keys have been sorted into their sections already."""
FORMER_VALUES = "_former_values"
"""Where a config keeps the values that it offers under the names of an earlier release."""


class Config(BaseModel):
    """Frozen, checked settings. The docstring under each field is its help text."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    former_names: ClassVar[Mapping[str, str]] = {}
    """Old key -> its name today, both dotted from this section. The old one keeps working."""
    former_defaults: ClassVar[Mapping[str, Any]] = {}
    """A newer key -> its value for a stored run that lacks it, where the default would differ."""
    # The modules that the methods below import are themselves built on this class.

    def changed(self: C, changes: Mapping[str, Any]) -> C:
        """A checked copy with other values, as in `changed({"run.steps": 5})`."""
        from nnabla_core.config.building import build
        from nnabla_core.config.layers import Layer, Origin

        layers = [Layer(self, Origin.STORED), Layer(changes, Origin.USER, "changed")]
        return build(type(self), layers)

    def was_given(self, key: str) -> bool:
        """Whether this dotted key was set explicitly, and not by a default or a preset."""
        name, _, rest = key.partition(".")
        if name not in self.model_fields_set:
            return False
        value = getattr(self, name)
        if rest and isinstance(value, Mapping):  # several variants, by label
            label, _, rest = rest.partition(".")
            if label not in value:
                return False
            value = value[label]
        return not rest or value.was_given(rest)

    @model_validator(mode="before")
    @classmethod
    def _resolve(cls, values: Any, info: ValidationInfo) -> Any:
        """Let the constructor take variants' names and former keys, as a file may."""
        from nnabla_core.config.building import constructor_values

        if info.context == RESOLVED or not isinstance(values, dict):
            return values
        return constructor_values(cls, values)

    @model_validator(mode="after")
    def _offer_former_keys(self: C) -> C:
        from nnabla_core.config.former import attach_former_values

        attach_former_values(self)
        return self

    if not TYPE_CHECKING:  # or the type checker would accept any attribute

        def __getattr__(self, name: str) -> Any:
            if name in type(self).former_names:
                return attrgetter(type(self).former_names[name])(self)
            if name in self.__dict__.get(FORMER_VALUES, ()):
                return self.__dict__[FORMER_VALUES][name]
            return super().__getattr__(name)


def flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The leaves of nested mappings, as (dotted key, value)."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
