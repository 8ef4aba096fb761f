"""Annotations for settings: ranges of values, and whether a key may change on a resume."""

from __future__ import annotations

import os
from enum import Enum
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from pydantic import AfterValidator, Field

_T = TypeVar("_T")


class OnResume(Enum):
    """What a change to a key means for a run that has begun."""

    FREE = "free"
    TUNABLE = "tunable"
    REFUSED = "refused"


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
FullPath = Annotated[Path, AfterValidator(_full_path)]
"""A path, made absolute, with `~` expanded."""
Count = Annotated[int, Field(ge=1, lt=2**31)]
"""A whole number from 1."""
Natural = Annotated[int, Field(ge=0, lt=2**31)]
"""A whole number from 0."""
MOST_SAMPLES = 1_000_000
"""The most samples, seeds or episodes that one command makes."""
SampleCount = Annotated[int, Field(ge=1, le=MOST_SAMPLES)]
"""A number of samples, up to a million."""
BatchSize = Annotated[int, Field(ge=1, le=65_536)]
"""A number of examples that are held at once, up to 65,536."""
FrameCount = Annotated[int, Field(ge=1, le=10_000)]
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

EngineName = Literal["auto", "xla", "nnabla"]
DeviceName = Literal["auto", "cpu", "cuda"]
