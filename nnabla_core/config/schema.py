"""Config, the base class of all settings, and the types that its keys are declared with."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from enum import Enum
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from nnabla_core.config.merge import Layer, Origin, build
from nnabla_core.io.samples import MOST_SAMPLES
from nnabla_core.io.video import MAX_FRAMES

C = TypeVar("C", bound="Config")
_T = TypeVar("_T")


class Config(BaseModel):
    """Frozen, checked settings. The docstring under each field is its help text."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    def changed(self: C, changes: Mapping[str, Any]) -> C:
        """A checked copy with other values, as in `changed({"run.steps": 5})`.

        It imports no module, since the values may come from a run's files.
        """
        layers = [Layer(self, Origin.PROGRAM), Layer(changes, Origin.PROGRAM, "changed")]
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


class OnResume(Enum):
    """What a change to a key means for a run that has begun."""

    FREE = "free"
    TUNABLE = "tunable"
    REFUSED = "refused"


def _as_path(value: Any) -> Any:
    """A `Run` or a trained model stands for its folder."""
    return Path(value) if isinstance(value, os.PathLike) else value


def _as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _full_path(path: Path) -> Path:
    try:
        path = path.expanduser()
        if path.is_symlink() and path.is_file():  # its own name says what kind of file it is
            return Path(os.path.realpath(path.parent), path.name)
        return path.resolve()
    except (RuntimeError, OSError) as error:  # an unknown ~user, a loop of links, a long name
        raise ValueError(str(error)) from error


Free = Annotated[_T, OnResume.FREE]
"""Marks a key or section that does not alter the training, as in `Free[Count]`."""
Tunable = Annotated[_T, OnResume.TUNABLE]
"""Marks a key or section that may change on a resume. The change is recorded."""
FullPath = Annotated[Path, BeforeValidator(_as_path), AfterValidator(_full_path)]
"""A path, made absolute, with `~` expanded."""
ModelName = Annotated[str, BeforeValidator(_as_text)]
"""A path or a Hugging Face name. A `Run` or a trained model stands for its folder."""
Count = Annotated[int, Field(ge=1, lt=2**31)]
"""A whole number from 1."""
Natural = Annotated[int, Field(ge=0, lt=2**31)]
"""A whole number from 0."""
SampleCount = Annotated[int, Field(ge=1, le=MOST_SAMPLES)]
"""A number of samples, up to a million."""
BatchSize = Annotated[int, Field(ge=1, le=65_536)]
"""A number of examples that are held at once, up to 65,536."""
FrameCount = Annotated[int, Field(ge=1, le=MAX_FRAMES)]
"""A number of frames in a film, up to 10,000."""
Seed = Annotated[int, Field(ge=0, lt=2**32)]
"""A seed of 32 bits."""
Positive = Annotated[float, Field(gt=0)]
"""A number above 0."""
NonNegative = Annotated[float, Field(ge=0)]
"""A number from 0."""
Fraction = Annotated[float, Field(ge=0, le=1)]
"""A number from 0 to 1."""
Decay = Annotated[float, Field(ge=0, lt=1)]
"""A number from 0 up to, but not including, 1."""


def _expanded(value: Any) -> list[Any]:
    if isinstance(value, str):
        value = value.split(",")
    elif not isinstance(value, (list, tuple, range, np.ndarray)):
        value = [value]
    groups = [_seeds_of(item) for item in islice(value, MOST_SAMPLES + 1)]
    if sum(map(len, groups)) > MOST_SAMPLES:
        raise ValueError(f"give at most {MOST_SAMPLES:,} seeds")
    return [seed for group in groups for seed in group]


def _seeds_of(item: Any) -> Any:
    if not isinstance(item, str):
        return [item]
    match = re.fullmatch(r"\s*(\d+)\s*(?:-\s*(\d+)\s*)?", item)
    if match is None:
        raise ValueError(f"'{item}' is neither a seed nor a range such as 10-20")
    seeds = range(int(match[1]), int(match[2] or match[1]) + 1)
    if not 0 < seeds.stop - seeds.start <= MOST_SAMPLES:
        raise ValueError(f"the range {item} must rise, and hold at most {MOST_SAMPLES:,} seeds")
    return seeds


Seeds = Annotated[tuple[Seed, ...], Field(min_length=1), BeforeValidator(_expanded)]
"""One seed or more, in the order given. A range such as 10-20 includes both its ends."""
