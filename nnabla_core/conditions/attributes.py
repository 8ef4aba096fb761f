"""Columns of numbers, in any units."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Mapping
from typing import Any

import nnabla as nn
import numpy as np

from nnabla_core.conditions.condition import (
    Condition,
    ConditionConfig,
    Context,
    learned_vector,
    refuse_missing,
)
from nnabla_core.config import Count
from nnabla_core.data.images import ImageSet
from nnabla_core.data.labels import LABEL_COLUMNS, column_named
from nnabla_core.errors import UserError
from nnabla_core.graph.ops import constant
from nnabla_core.io.progress import warn

_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_BLANKS = ("", "na", "n/a", "none", "null")
_DECIMAL_COMMA = re.compile(r"-?(0,\d+|\d+,(\d{1,2}|\d{4,})|\d{4,},\d+)")
_THOUSANDS_COMMA = re.compile(r"-?\d{1,3}(,\d{3}\.\d+|(,\d{3}){2,}(\.\d+)?)")
_EITHER_COMMA = re.compile(r"-?\d{1,3},\d{3}")


class Attributes(Condition):
    """The columns of data.attributes. The network sees each with mean 0 and spread 1."""

    class Config(ConditionConfig):
        """The size of the attributes' embedding."""

        width: Count = 32
        """Numbers in the vector that the network sees."""

    @staticmethod
    def of(facts: Mapping[str, Any]) -> Attributes:
        """The attributes of a model that embeds them by itself, and never hides them."""
        return Attributes(Attributes.Config(name="attributes", dropout=0), "attributes", facts)

    def read(self, images: ImageSet, config: Any) -> np.ndarray:
        """(N, attributes), less their means. A column of lists gives one for each entry."""
        wanted = config.data.attributes
        table = images.table(None if wanted == ("all",) else wanted)
        if wanted == ("all",) and images.classes:
            named = [config.data.labels] if config.data.labels else LABEL_COLUMNS
            table.pop(column_named(table, named) or "", None)
        columns: dict[str, np.ndarray] = {}
        for name, cells in table.items():
            if wanted != ("all",) or any(_numbers(cell, comma=".") for cell in cells):
                columns.update(_numeric_columns(name, cells, images))
        if not columns:
            raise UserError(f"data.attributes: none of the columns, {list(table)}, holds numbers.")
        names = self.facts.setdefault("names", list(columns))
        if set(names) != set(columns):
            raise UserError(f"data.attributes gives {list(columns)}; the model takes {names}.")
        values = np.stack([columns[name] for name in names], axis=1)
        measured = {
            "mean": values.mean(0),
            "spread": np.where(np.ptp(values, axis=0) > 0, values.std(0), 1),
            "least": values.min(0),
            "most": values.max(0),
        }
        self.facts = {**{key: value.tolist() for key, value in measured.items()}, **self.facts}
        return (values - self.origin).astype(np.float32)

    def embed(self, value: nn.Variable) -> Context:
        """A learned vector."""
        return Context(learned_vector(value / constant([self.spread]), self.config.width))

    def given(self, value: Any) -> np.ndarray:
        """Numbers in the data's units: in order, or by name. Each is one number, or N of them."""
        names = self.facts["names"]
        remedy = f"Give a number for each of {', '.join(names)}, as in attributes={names[0]}=1,..."
        value = _parsed(value) if isinstance(value, str) else value
        if isinstance(value, Mapping) and set(value) != set(names):
            raise UserError(f"attributes names {', '.join(map(str, value))}. {remedy}")
        try:
            if isinstance(value, Mapping):
                value = np.stack(np.broadcast_arrays(*(value[name] for name in names)), axis=-1)
            rows = np.atleast_2d(np.array(value, np.float64))
        except (TypeError, ValueError):
            raise UserError(f"attributes must be numbers. {remedy}") from None
        if rows.shape[1:] != self.shape or not rows.size or not np.isfinite(rows).all():
            raise UserError(f"attributes needs {len(names)} finite numbers in a row. {remedy}")
        for name, column, least, most in zip(
            names, rows.T, self.facts["least"], self.facts["most"]
        ):
            if column.min() < least or column.max() > most:
                warn(f"The model has seen the attribute {name} only from {least:g} to {most:g}.")
        return (rows - self.origin).astype(np.float32)

    def shown(self, row: np.ndarray, example: int) -> str:
        """Each attribute, in the data's units."""
        values = np.round((row + self.origin) / self.spread, 6) * self.spread
        return ", ".join(f"{name} {value:.4g}" for name, value in zip(self.facts["names"], values))

    def example(self, random: np.random.Generator, count: int) -> np.ndarray:
        """Rows with the data's spread."""
        return random.normal(0, self.spread, (count, *self.shape))

    @property
    def origin(self) -> np.ndarray:
        """The means."""
        return np.array(self.facts["mean"])

    @property
    def spread(self) -> np.ndarray:
        """The standard deviations."""
        return np.array(self.facts["spread"])


def _parsed(text: str) -> Any:
    """1,2 as a list, and size=1,x=2 or {size: 1, x: 2} as a dict."""
    parts = [re.split("[=:]", part) for part in text.strip("[]{} ").split(",")]
    if all(len(part) == 2 for part in parts) and len({p[0].strip() for p in parts}) == len(parts):
        return {name.strip(): number for name, number in parts}
    return ["=".join(part) for part in parts]


def _numeric_columns(name: str, cells: list[Any], images: ImageSet) -> dict[str, np.ndarray]:
    comma = _meaning_of_commas(cells)
    rows = [_numbers(cell, comma) for cell in cells]
    lacking = [index for index, row in enumerate(rows) if row == []]
    refuse_missing("data.attributes", f"value of '{name}'", lacking, images)
    width = len(rows[0] or ())
    for index, row in enumerate(rows):
        if row is None or len(row) != width:
            wanted = "a number" if width < 2 else f"{width} numbers"
            problem = f"not {wanted}. Leave out units; words belong in data.labels or data.captions"
            if _EITHER_COMMA.fullmatch(_text(cells[index])):
                problem = "whose comma may mark decimals or thousands. Write it without a comma"
            raise UserError(
                f"data.attributes: '{name}' of {images.name_of(index)} is {cells[index]!r:.60}, "
                f"{problem}."
            )
    columns = np.array(rows).T
    return {name: columns[0]} if width == 1 else {f"{name}{i}": x for i, x in enumerate(columns)}


def _meaning_of_commas(cells: list[Any]) -> str:
    """What to replace a comma in a column's numbers by. It stays, if the column does not tell."""
    texts = [_text(cell) for cell in cells if isinstance(cell, str) and "," in cell]
    is_decimal = any(map(_DECIMAL_COMMA.fullmatch, texts))
    is_thousands = any(map(_THOUSANDS_COMMA.fullmatch, texts))
    if is_decimal == is_thousands:
        return ","
    return "." if is_decimal else ""


def _text(entry: Any) -> str:
    return unicodedata.normalize("NFKC", str(entry)).replace("\N{MINUS SIGN}", "-").strip().lower()


def _numbers(cell: Any, comma: str) -> list[float] | None:
    """The numbers in a cell: none if any is missing, and None if it holds something else."""
    numbers = []
    for entry in cell if isinstance(cell, list) else [cell]:
        text = _text(entry).replace(",", comma)
        try:
            numbers.append(math.nan if text in _BLANKS else float(_WORDS.get(text, text)))
        except ValueError:
            return None
    return numbers if all(map(math.isfinite, numbers)) else []
