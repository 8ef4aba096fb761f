"""DINOv2 (Oquab et al. 2023), with the tensor names of the transformers library."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import nnabla as nn
import nnabla.functions as F
import numpy as np

from nnabla_core.scores.networks.weights import Weights


def dinov2_tokens(weights: Weights, config: Mapping[str, Any], x: nn.Variable) -> nn.Variable:
    """The class token and then each patch's, after the last norm: (N, 1 + patches, width)."""

    def norm(name: str, x: nn.Variable) -> nn.Variable:
        unit = F.layer_normalization(x, None, None, (0, 1), config["layer_norm_eps"])
        return unit * weights.per_feature(f"{name}.weight") + weights.per_feature(f"{name}.bias")

    x = _tokens(weights, x, config["patch_size"])
    for index in range(config["num_hidden_layers"]):
        layer = f"encoder.layer.{index}"
        h = norm(f"{layer}.norm1", x)
        h = _attention(weights, f"{layer}.attention", h, config["num_attention_heads"])
        x = x + h * weights.per_feature(f"{layer}.layer_scale1.lambda1")
        h = weights.linear(f"{layer}.mlp.fc1", norm(f"{layer}.norm2", x))
        h = h * (1 + F.erf(h / math.sqrt(2))) / 2  # F.gelu is the tanh approximation
        h = weights.linear(f"{layer}.mlp.fc2", h)
        x = x + h * weights.per_feature(f"{layer}.layer_scale2.lambda1")
    return norm("layernorm", x)


def _tokens(weights: Weights, image: nn.Variable, patch: int) -> nn.Variable:
    x = weights.convolution("embeddings.patch_embeddings.projection", image, patch, padded=False)
    batch, width, side, _ = x.shape
    patches = F.transpose(F.reshape(x, (batch, width, -1)), (0, 2, 1))
    start = weights.scope.buffer("cls_token", weights["embeddings.cls_token"])
    tokens = F.concatenate(F.broadcast(start, (batch, 1, width)), patches, axis=1)
    positions = _positions(weights["embeddings.position_embeddings"][0], side)
    return tokens + weights.scope.buffer(f"positions{side}", positions[None])


def _positions(stored: np.ndarray, side: int) -> np.ndarray:
    """The position embeddings for another grid, resized by PyTorch's bicubic rule."""
    old = math.isqrt(len(stored) - 1)
    source = (np.arange(side) + 0.5) * old / side - 0.5
    taps = np.floor(source)[:, None] + np.arange(-1, 3)
    d = np.abs(source[:, None] - taps)
    a = -0.75  # the parameter of Keys' cubic kernel
    cubic = np.where(d <= 1, ((a + 2) * d - (a + 3)) * d**2 + 1, a * (((d - 5) * d + 8) * d - 4))
    matrix = np.einsum("nt,nto->no", cubic, np.eye(old)[taps.clip(0, old - 1).astype(int)])
    grid = stored[1:].reshape(old, old, -1)
    resized = np.einsum("yi,xj,ijc->yxc", matrix, matrix, grid, optimize=True)
    return np.concatenate([stored[:1], resized.reshape(side * side, -1)])


def _attention(weights: Weights, name: str, x: nn.Variable, heads: int) -> nn.Variable:
    batch, tokens, width = x.shape

    def by_head(part: str) -> nn.Variable:
        h = F.reshape(weights.linear(f"{name}.attention.{part}", x), (batch, tokens, heads, -1))
        return F.transpose(h, (0, 2, 1, 3))

    scores = F.batch_matmul(by_head("query"), by_head("key"), transpose_b=True)
    mixed = F.batch_matmul(F.softmax(scores / math.sqrt(width / heads), 3), by_head("value"))
    merged = F.reshape(F.transpose(mixed, (0, 2, 1, 3)), x.shape)
    return weights.linear(f"{name}.output.dense", merged)
