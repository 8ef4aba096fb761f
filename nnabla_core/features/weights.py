"""A PyTorch state dict, handed out as buffers and as the layers that use them."""

from __future__ import annotations

from collections.abc import Mapping

import nnabla as nn
import nnabla.functions as F
import numpy as np

from nnabla_core.errors import UserError
from nnabla_core.graph.scope import Scope


class Weights:
    def __init__(self, source: str, tensors: Mapping[str, np.ndarray], scope: Scope) -> None:
        self.source, self.tensors, self.scope = source, tensors, scope

    def __contains__(self, name: str) -> bool:
        return name in self.tensors

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.tensors:
            raise UserError(f"{self.source} has no tensor '{name}', which its architecture needs.")
        return self.tensors[name]

    def linear(self, name: str, x: nn.Variable) -> nn.Variable:
        w = self.scope.buffer(f"{name}.weight", self[f"{name}.weight"].T)
        return F.affine(x, w, self.scope.buffer(f"{name}.bias", self[f"{name}.bias"]), x.ndim - 1)

    def convolution(
        self, name: str, x: nn.Variable, stride: int = 1, padded: bool = True, norm: str = ""
    ) -> nn.Variable:
        """`norm` names a batch norm that follows, which is folded into the filter."""
        w = self[f"{name}.weight"]
        if norm:
            scale = self[f"{norm}.weight"] / np.sqrt(self[f"{norm}.running_var"] + 1e-5)
            w = w * scale[:, None, None, None]
            b = self[f"{norm}.bias"] - self[f"{norm}.running_mean"] * scale
        else:
            b = self[f"{name}.bias"]
        pad = w.shape[2] // 2 if padded else 0
        buffers = self.scope.buffer(f"{name}.weight", w), self.scope.buffer(f"{name}.bias", b)
        return F.convolution(x, *buffers, pad=(pad, pad), stride=(stride, stride))

    def per_feature(self, name: str) -> nn.Variable:
        """A vector, shaped to scale or shift tokens."""
        return self.scope.buffer(name, self[name][None, None])
