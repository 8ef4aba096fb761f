"""The keys that name a data set's conditions, and the variants that they call for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Optional, TypeVar, Union

from pydantic import Field

from nnabla_core.conditions.attributes import Attributes
from nnabla_core.conditions.captions import Captions
from nnabla_core.conditions.condition import Condition
from nnabla_core.conditions.paired import Paired
from nnabla_core.config import Experiment, Free, FullPath, Registry
from nnabla_core.data.config import ClassName, DataConfig
from nnabla_core.data.labels import LABEL_COLUMNS, column_named
from nnabla_core.errors import UserError
from nnabla_core.run.checkpoint import Checkpoint

_E = TypeVar("_E", bound=Experiment)
_Partners = Annotated[
    Union[Literal["left", "right", "grey", "small"], FullPath], Field(union_mode="left_to_right")
]

CONDITIONS: Registry[Condition] = Registry(
    "condition", Condition, {"attributes": Attributes, "captions": Captions, "paired": Paired}
)
"""The built-in conditions beside classes. Each has a key of the same name in `data`."""


class AttributedData(DataConfig):
    """A `data` section whose images may have attributes."""

    attributes: tuple[ClassName, ...] = ()
    """Condition on these columns of numbers, in any units; `all` for all but the classes."""

    def keys_for_conditions(self) -> dict[str, Any]:
        """The dotted keys that keep a condition's column from being read as classes too."""
        is_label = column_named(self._columns(), LABEL_COLUMNS) is not None
        return {"data.labels": "none"} if is_label and self.labels is None else {}

    def _columns(self) -> list[str]:
        return list(self.attributes)


class ConditionedData(AttributedData):
    """A `data` section whose images may have attributes, captions and partners."""

    captions: Optional[str] = None
    """Condition on this column of text, or with `txt` on the files beside the pictures."""
    paired: Free[Optional[_Partners]] = None
    """Condition on a second picture: a folder with one of the same name for each; the `left` or
    `right` half of each file; or a `grey` or `small` copy."""

    def keys_for_conditions(self) -> dict[str, Any]:
        """Also, where one half of each file is the partner, the other is the picture."""
        keys = super().keys_for_conditions()
        if self.paired in ("left", "right"):
            keys["data.half"] = "right" if self.paired == "left" else "left"
        return keys

    def _columns(self) -> list[str]:
        return [*self.attributes, self.captions or ""]


def make_conditions(configs: Mapping[str, Any], trained: Checkpoint | None) -> list[Condition]:
    """The conditions of a config, with what a `trained` model has kept of its data."""
    facts = {} if trained is None else trained.facts.get("conditions", {})
    return [CONDITIONS.build(configs[name], name, facts.get(name, {})) for name in sorted(configs)]


def condition_facts(conditions: Sequence[Condition]) -> dict[str, Any]:
    """A task's facts about its conditions: their fingerprints, and what `make_conditions` needs."""
    facts: dict[str, Any] = {f"data.{one.name}": one.fingerprint for one in conditions}
    return {**facts, "conditions": {one.name: one.facts for one in conditions}} if facts else {}


def with_conditions(config: _E) -> _E:
    """The config with a variant under `conditions` for each that its data section names."""
    data: Any = getattr(config, "data")  # noqa: B009
    chosen = getattr(config, "conditions")  # noqa: B009
    changes = data.keys_for_conditions()
    for name in CONDITIONS.built_in:
        if getattr(data, name, None) and name not in chosen:
            changes[f"conditions.{name}"] = name
    for label, one in chosen.items():
        if one.name in CONDITIONS.built_in and not getattr(data, one.name, None):
            raise UserError(f"conditions.{label} needs data.{one.name}, which is not set.")
    return config.changed(changes) if changes else config
