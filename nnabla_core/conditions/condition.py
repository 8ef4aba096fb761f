"""The contract of a condition: how it is read, mirrored, embedded, hidden and given at sampling."""

from __future__ import annotations

import zlib
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np

from nnabla_core.config import Decay, Free, NonNegative, Variant, VariantConfig
from nnabla_core.data.images import ImageSet
from nnabla_core.errors import UserError
from nnabla_core.graph.ops import aligned, constant, joined
from nnabla_core.graph.seeds import random_stream

_HIDDEN_WIDTH = 128
_MOST_SHOWN = 16


class Context(NamedTuple):
    """What a network sees of its conditions. Any part may be absent."""

    vector: nn.Variable | None = None
    """(B, D)"""
    tokens: nn.Variable | None = None
    """(B, N, D), for cross-attention. A token that is all zero is padding."""
    channels: nn.Variable | None = None
    """(B, C, H, W), aligned with the picture."""

    @staticmethod
    def of(parts: Sequence[Context]) -> Context:
        """Several conditions as one."""
        present = [[x for x in values if x is not None] for values in zip(*parts)]
        return Context(*(joined(values) if values else None for values in present))


class ConditionConfig(VariantConfig):
    """The keys of any condition. A condition's Config subclasses it."""

    dropout: Decay = 0.1
    """Share of the examples from which this condition is hidden, together with the others.
    With 0 it is never hidden, so sampling needs it and guidance leaves it in place."""
    own_dropout: Decay = 0.4
    """Among several conditions, the share from which it is also hidden alone."""
    guidance: Free[NonNegative] = 1.0
    """The usual guidance of a sample with this condition. Of several, the least counts."""


class Condition(Variant):
    """Something known about each picture. Implement `read` and `embed`."""

    Config = ConditionConfig

    def __init__(self, config: Any, name: str, facts: Mapping[str, Any]) -> None:
        """`name` is the condition's label in the config, and names its input."""
        super().__init__(config)
        self.name = name
        self.facts = dict(facts)
        """What the model keeps of the data, as JSON. `read` fills in whatever is missing."""
        self.fingerprint = ""
        """Changes with the values. `read` sets it, unless it returns an array."""

    @abstractmethod
    def read(self, images: ImageSet, config: Any) -> Any:
        """A row for each image, as an array or as `Rows`. `config` is the run's."""

    @abstractmethod
    def embed(self, value: nn.Variable) -> Context:
        """Build what the network sees of a batch of rows. Parameters are trained with it."""

    def given(self, value: Any) -> Any:
        """The rows for what a user gives at sampling: by default one row of numbers, or several."""
        try:
            rows = np.array(value.split(",") if isinstance(value, str) else value, np.float32)
        except (TypeError, ValueError):
            raise UserError(f"{self.key} must be numbers, not {value!r:.60}.") from None
        is_one = rows.size == np.prod(self.shape)
        rows = rows.reshape(1, *self.shape) if is_one else rows
        if rows.shape[1:] != self.shape or not rows.size or not np.isfinite(rows).all():
            raise UserError(
                f"{self.key} needs finite numbers of shape {self.shape}, or N of those."
            )
        return rows

    def mirrored(self, rows: np.ndarray) -> np.ndarray:
        """The rows of the pictures' mirror images."""
        return rows

    def shown(self, row: np.ndarray, example: int) -> str | np.ndarray:
        """One of the `shown_examples` for the report: a text, or a uint8 picture (C, H, W)."""
        return f"{self.name}: {', '.join(f'{number:.3g}' for number in row.ravel()[:8])}"

    def example(self, random: np.random.Generator, count: int) -> np.ndarray:
        """Rows that `embed` can take, on which an export is checked."""
        return random.random((count, *self.shape), np.float32)

    @property
    def key(self) -> str:
        """The argument that gives this condition at sampling."""
        return self.name

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one row."""
        return tuple(self.facts["shape"])

    @property
    def origin(self) -> np.ndarray | None:
        """What `read` and `given` subtract in float64, so that large numbers keep their digits."""
        return None

    @property
    def may_be_hidden(self) -> bool:
        """Whether the model also learns to do without this condition."""
        return bool(self.config.dropout)

    def opened(self, images: ImageSet, config: Any) -> Any:
        """The rows of `read`, after checking them and noting their shape and fingerprint."""
        rows = self.read(images, config)
        if len(rows) != len(images):
            raise UserError(f"{self.name} has {len(rows):,} rows for {len(images):,} images.")
        shape = list(rows[np.arange(1)].shape[1:])
        if self.facts.setdefault("shape", shape) != shape:
            raise UserError(f"{self.name} has the shape {shape}; the model takes {self.shape}.")
        if isinstance(rows, np.ndarray):
            if not np.isfinite(rows).all():
                raise UserError(f"{self.name} holds NaN or infinite values.")
            self.fingerprint = f"checksum {zlib.crc32(rows.tobytes()):08x}"
        return rows

    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        """The graph's inputs: the row, and has_NAME, which is 0 where the row is hidden."""
        return {self.name: self.shape, **({f"has_{self.name}": ()} if self.may_be_hidden else {})}

    def inputs(self, rows: Any, is_kept: np.ndarray) -> dict[str, Any]:
        """The values of those inputs, with the rows hidden where `is_kept` is false."""
        return dict(zip(self.input_shapes(), (rows, is_kept.astype(np.float32))))

    def context(self, inputs: Mapping[str, nn.Variable]) -> Context:
        """The embedding of those inputs, which is zero where the condition is hidden."""
        with nn.parameter_scope(f"conditions/{self.name}"):
            vector, tokens, channels = self.embed(inputs[self.name])
        if not self.may_be_hidden:
            return Context(vector, tokens, channels)
        if channels is not None:  # a channel of ones tells a grey picture from a hidden one
            channels = joined([channels, 0 * channels[:, :1] + 1])  # as long as any batch
        is_kept = inputs[f"has_{self.name}"]
        parts = (vector, tokens, channels)
        return Context(*(None if x is None else x * aligned(is_kept, x) for x in parts))


def training_inputs(
    conditions: Mapping[Condition, Any],
    chosen: np.ndarray,
    is_mirrored: np.ndarray,
    random: np.random.Generator,
) -> dict[str, Any]:
    """The inputs for the chosen rows of each condition, mirrored with their pictures.

    One draw hides all together, which guidance needs. Several are also hidden one by one, so that
    any of them may be left out at sampling.
    """
    together = random.random(len(chosen))
    are_several = sum(condition.may_be_hidden for condition in conditions) > 1
    inputs = {}
    for condition, all_rows in conditions.items():
        rows = all_rows[chosen]
        rows[is_mirrored] = condition.mirrored(rows[is_mirrored])
        is_kept = together >= condition.config.dropout
        if are_several and condition.may_be_hidden:
            is_kept &= random.random(len(chosen)) >= condition.config.own_dropout
        inputs.update(condition.inputs(rows, is_kept))
    return inputs


def learned_vector(features: nn.Variable, width: int) -> nn.Variable:
    """Two dense layers: (B, D) -> (B, width)."""
    hidden = F.swish(2 * PF.affine(features, _HIDDEN_WIDTH, name="hidden"))
    return 2 * PF.affine(hidden, width, name="out")  # a new dense layer shrinks its input


def centred(value: nn.Variable, origin: np.ndarray) -> nn.Variable:
    """Rows less their `origin`, which is subtracted in two parts, as float32 may not hold it."""
    rounded = origin.astype(np.float32)
    return value - constant([rounded]) - constant([origin - rounded])


def shown_examples(count: int) -> np.ndarray:
    """The examples whose conditions a report shows: at most a twentieth, but one at least."""
    shown = min(max(count // 20, 1), _MOST_SHOWN)
    return random_stream(0, "held out").choice(count, shown, replace=False)


def refuse_missing(key: str, what: str, lacking: Sequence[int], images: ImageSet) -> None:
    """Name the first of the images at these positions, which lack their `what`."""
    if len(lacking):
        raise UserError(
            f"{key}: {len(lacking):,} of the {len(images):,} images have no {what}, as "
            f"{images.name_of(lacking[0])}. Give each one, or remove those images."
        )
