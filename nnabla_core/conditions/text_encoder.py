"""A frozen BERT (Devlin et al. 2019), such as all-MiniLM-L6-v2, as an nnabla graph."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import nnabla as nn
import nnabla.functions as F
import numpy as np

from nnabla_core.engine.engine import Engine
from nnabla_core.errors import UserError
from nnabla_core.graph.step import Step
from nnabla_core.io.hub import model_file, pinned, read_json, read_safetensors

_BATCH_SIZE = 32
_LENGTH_STEP = 16  # texts are padded to a multiple of this, so that few graphs are compiled
_NEVER = -1e9  # added to the attention score of padding


class TextEncoder:
    """Turns texts into a vector for each token, with a Hugging Face name's or a folder's BERT."""

    def __init__(self, model: str, engine: str = "auto", device: str = "auto") -> None:
        from tokenizers import Tokenizer  # only captions need it

        model = pinned(model, "config.json")
        self._design = read_json(model_file(model, "config.json"))
        needed = {"model_type": "bert", "hidden_act": "gelu", "position_embedding_type": "absolute"}
        for key, value in needed.items():
            if self._design.get(key, value) != value:
                raise UserError(
                    f"The text encoder {model} has {key} {self._design[key]}, and only {value} is "
                    "implemented. Give a BERT, such as sentence-transformers/all-MiniLM-L6-v2."
                )
        self.width: int = self._design["hidden_size"]
        self._tokenizer = Tokenizer.from_file(str(model_file(model, "tokenizer.json")))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(self._design["max_position_embeddings"])
        tensors = read_safetensors(model_file(model, "model.safetensors"))
        self._weights = {name.removeprefix("bert."): value for name, value in tensors.items()}
        self._engine = Engine(engine, device)
        self._scope = self._engine.scope("text")
        self._compiled: dict[tuple[int, int], Any] = {}

    def length(self, text: str) -> int:
        """The number of tokens in a text, with the marks of its start and its end."""
        return len(self._tokenizer.encode(text))

    def __call__(self, texts: Sequence[str]) -> Iterator[np.ndarray]:
        """(tokens, width) for each text. Texts of like length are quickest side by side."""
        size = min(len(texts), _BATCH_SIZE)
        for start in range(0, len(texts), _BATCH_SIZE):
            rows = [self._tokenizer.encode(text).ids for text in texts[start : start + size]]
            length = _LENGTH_STEP * math.ceil(max(map(len, rows)) / _LENGTH_STEP)
            shape = (size, min(length, self._design["max_position_embeddings"]))
            ids = np.zeros(shape, np.float32)
            is_padding = np.ones(shape, np.float32)
            for index, row in enumerate(rows):
                ids[index, : len(row)] = row
                is_padding[index, : len(row)] = 0
            states = np.array(self._step(shape)(ids=ids, is_padding=is_padding)["states"])
            yield from (state[: len(row)] for state, row in zip(states, rows))

    def _step(self, shape: tuple[int, int]) -> Any:
        if shape not in self._compiled:
            inputs = {"ids": nn.Variable(shape), "is_padding": nn.Variable(shape)}
            with self._scope:
                outputs = {"states": self._states(**inputs)}
            self._compiled[shape] = self._engine.compile(Step("text", inputs, outputs))
        return self._compiled[shape]

    def _states(self, ids: nn.Variable, is_padding: nn.Variable) -> nn.Variable:
        """(B, N) -> (B, N, width)"""
        batch, length = ids.shape
        places = self._weight("embeddings.position_embeddings.weight")[:length]
        places = places + self._weight("embeddings.token_type_embeddings.weight")[:1]
        h = F.embed(ids, self._weight("embeddings.word_embeddings.weight"))
        h = self._norm(h + F.reshape(places, (1, *places.shape)), "embeddings")
        bias = F.reshape(_NEVER * is_padding, (batch, 1, 1, length))
        for index in range(self._design["num_hidden_layers"]):
            layer = f"encoder.layer.{index}"
            mixed = self._attention(h, bias, f"{layer}.attention.self")
            h = h + self._dense(mixed, f"{layer}.attention.output.dense")
            h = self._norm(h, f"{layer}.attention.output")
            inner = self._dense(h, f"{layer}.intermediate.dense")
            inner = 0.5 * inner * (1 + F.erf(inner / math.sqrt(2)))  # F.gelu is an approximation
            h = self._norm(h + self._dense(inner, f"{layer}.output.dense"), f"{layer}.output")
        return h

    def _attention(self, h: nn.Variable, bias: nn.Variable, layer: str) -> nn.Variable:
        count = self._design["num_attention_heads"]
        split = (*h.shape[:2], count, self.width // count)
        query, key, value = (
            F.transpose(F.reshape(self._dense(h, f"{layer}.{name}"), split), (0, 2, 1, 3))
            for name in ("query", "key", "value")
        )
        scores = F.batch_matmul(query, key, transpose_b=True) / math.sqrt(split[-1]) + bias
        mixed = F.batch_matmul(F.softmax(scores, axis=3), value)
        return F.reshape(F.transpose(mixed, (0, 2, 1, 3)), h.shape)

    def _dense(self, h: nn.Variable, layer: str) -> nn.Variable:
        weight = self._weight(f"{layer}.weight", transposed=True)
        return F.affine(h, weight, self._weight(f"{layer}.bias"), base_axis=2)

    def _norm(self, h: nn.Variable, layer: str) -> nn.Variable:
        beta, gamma = (
            F.reshape(self._weight(f"{layer}.LayerNorm.{role}"), (1, 1, self.width))
            for role in ("bias", "weight")
        )
        return F.layer_normalization(h, beta, gamma, [0, 1], self._design["layer_norm_eps"])

    def _weight(self, name: str, transposed: bool = False) -> nn.Variable:
        if name not in self._weights:
            raise UserError(f"The text encoder's weights lack '{name}'.")
        return self._scope.buffer(
            name, self._weights[name].T if transposed else self._weights[name]
        )
