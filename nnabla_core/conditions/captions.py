"""A text for each picture, embedded once by a frozen encoder."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Optional

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np

from nnabla_core.conditions.condition import (
    Condition,
    ConditionConfig,
    Context,
    refuse_missing,
    shown_examples,
)
from nnabla_core.conditions.text_encoder import TextEncoder
from nnabla_core.config import Count
from nnabla_core.data.batches import Rows
from nnabla_core.data.images import ImageSet
from nnabla_core.data.row_cache import cached_rows, model_stamp
from nnabla_core.errors import UserError
from nnabla_core.graph.ops import constant
from nnabla_core.io.hub import pinned
from nnabla_core.io.progress import warn

_MEASURED = 4096
_SPARE_TOKENS = 4  # for prompts that are a little longer than any caption
_LEAST_SPREAD = 1e-2
_MOST_DAMPED = 16  # principal components
_MOST_DAMPING = 0.15


class Captions(Condition):
    """The texts of data.captions. A row is the mean of a text's tokens, and then the tokens."""

    class Config(ConditionConfig):
        """The text encoder, and what the network sees of a text."""

        encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
        """A BERT, as a Hugging Face name or a folder."""
        width: Count = 64
        """Numbers in the vector that the network sees."""
        cross_attention: Optional[bool] = None
        """Let the network attend to each token. By default, if it can."""
        tokens: Count = 64
        """The most tokens that are attended to. The vector sums up the rest too."""

    def read(self, images: ImageSet, config: Any) -> Rows:
        """The embeddings, from a file in the cache that holds each distinct caption once."""
        texts = _texts(images, config.data.captions)
        self._shown = {int(index): texts[index] for index in shown_examples(len(texts))}
        digest = hashlib.sha256(json.dumps(texts).encode()).hexdigest()
        self.fingerprint = f"checksum {digest[:16]}"
        distinct = sorted(set(texts), key=lambda text: (len(text), text))
        places = {text: place for place, text in enumerate(distinct)}

        source = self.facts.setdefault("encoder", pinned(self.config.encoder, "config.json"))
        encoder = TextEncoder(source, config.run.engine, config.run.device)
        if "shape" not in self.facts:
            longest = max(map(encoder.length, distinct[-_MEASURED:])) + _SPARE_TOKENS
            tokens = min(longest, self.config.tokens) if self.config.cross_attention else 0
            self.facts["shape"] = [1 + tokens, encoder.width]
        key = [model_stamp(source), digest]
        shape = (len(distinct), *self.shape)
        stored = cached_rows("Embedding captions", key, shape, self._rows(encoder, distinct))
        if "mean" not in self.facts:
            self.facts.update(_statistics(stored[:: 1 + len(stored) // _MEASURED, 0]))
        return Rows(np.array([places[text] for text in texts], np.int32), stored.__getitem__)

    def embed(self, value: nn.Variable) -> Context:
        """Captions of one data set are much alike, so the vector is of what sets each apart."""
        pooled = (value[:, 0] - constant([self.facts["mean"]])) / self.facts["spread"]
        damped = np.array(self.facts["damped"])
        pooled = pooled - F.affine(F.affine(pooled, constant(damped.T)), constant(damped))
        tokens = value[:, 1:] if self.shape[0] > 1 else None
        # Words add up in an embedding. One linear layer keeps that, and so new combinations work.
        return Context(PF.affine(pooled, self.config.width), tokens)

    def given(self, value: Any) -> np.ndarray:
        """The rows of one text, or of a list of texts."""
        texts = list(value) if isinstance(value, (list, tuple, np.ndarray)) else [value]
        if not texts or not all(isinstance(text, str) and text.strip() for text in texts):
            raise UserError("prompt must be a text that is not empty, or a list of such texts.")
        tokens = self.shape[0] - 1
        if 0 < tokens < max(map(self._prompt_encoder.length, texts)):
            warn(f"The model attends to a prompt's first {tokens} tokens, and sums up the rest.")
        distinct = list(dict.fromkeys(texts))
        rows = dict(zip(distinct, self._rows(self._prompt_encoder, distinct)))
        return np.array([rows[text] for text in texts], np.float32)

    def shown(self, row: np.ndarray, example: int) -> str:
        """The caption."""
        return self._shown[example]

    def example(self, random: np.random.Generator, count: int) -> np.ndarray:
        """Rows with the data's spread."""
        rows = random.normal(self.facts["mean"], self.facts["spread"], (count, *self.shape))
        return rows.astype(np.float32)

    @property
    def key(self) -> str:
        """A caption at sampling is a prompt."""
        return "prompt"

    @cached_property
    def _prompt_encoder(self) -> TextEncoder:
        # A few texts take less time than compiling would.
        return TextEncoder(self.facts["encoder"], "nnabla", "cpu")

    def _rows(self, encoder: TextEncoder, texts: Sequence[str]) -> Iterator[np.ndarray]:
        for tokens in encoder(texts):
            row = np.zeros(self.shape, np.float16)
            kept = np.vstack([tokens.mean(0), tokens])[: len(row)]
            row[: len(kept)] = kept
            yield row


def _statistics(pooled: np.ndarray) -> dict[str, Any]:
    """The mean of embeddings (N, D), the rows M by which 1 - MᵀM evens them out, and their spread.

    An encoder parts red from blue five times as far as left from right. A network would learn the
    loud words first, and then guess the quiet ones from those. So the leading principal components
    are damped to one level.
    """
    pooled = pooled.astype(np.float64)
    mean = pooled.mean(0)
    variances, directions = np.linalg.eigh(np.cov(pooled.T, bias=True))  # rising
    spreads = np.sqrt(variances.clip(_LEAST_SPREAD**2 / len(mean)))
    level = max(_MOST_DAMPING * spreads[-1], spreads[-_MOST_DAMPED:][0])
    kept = np.minimum(level / spreads, 1)
    damped = (directions * np.sqrt(1 - kept)).T[-_MOST_DAMPED:]
    return {
        "mean": mean.round(5).tolist(),
        "damped": damped.round(5).tolist(),
        "spread": max(float(np.sqrt(np.mean((kept * spreads) ** 2))), _LEAST_SPREAD),
    }


def _texts(images: ImageSet, column: str) -> list[str]:
    """Each image's caption. Of a list of captions, the first."""
    cells = [cell[0] if isinstance(cell, list) and cell else cell for cell in images.column(column)]
    texts = ["" if cell in (None, []) else " ".join(str(cell).split()) for cell in cells]
    lacking = [index for index, text in enumerate(texts) if not text]
    refuse_missing(f"data.captions={column}", "caption", lacking, images)
    return texts
