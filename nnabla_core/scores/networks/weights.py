"""A PyTorch state dict, handed out as buffers and as the layers that use them."""

from __future__ import annotations

from collections.abc import Mapping

import nnabla as nn
import nnabla.functions as F
import numpy as np

from nnabla_core.errors import UserError
from nnabla_core.graph.scope import Scope


class Weights:
    """The tensors of a pretrained network, by PyTorch's names, and the layers made of them."""

    def __init__(self, source: str, tensors: Mapping[str, np.ndarray], scope: Scope) -> None:
        self.source = source
        self.tensors = tensors
        self.scope = scope

    def __contains__(self, name: str) -> bool:
        return name in self.tensors

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.tensors:
            raise UserError(f"{self.source} has no tensor '{name}', which its architecture needs.")
        return self.tensors[name]

    def linear(self, name: str, x: nn.Variable) -> nn.Variable:
        """A dense layer on the last axis."""
        w = self.scope.buffer(f"{name}.weight", self[f"{name}.weight"].T)
        return F.affine(x, w, self.scope.buffer(f"{name}.bias", self[f"{name}.bias"]), x.ndim - 1)

    def convolution(
        self,
        name: str,
        x: nn.Variable,
        stride: int = 1,
        padded: bool = True,
        norm: str = "",
        epsilon: float = 1e-5,
    ) -> nn.Variable:
        """A convolution. `norm` names a batch norm after it, which is folded into the filter."""
        w = self[f"{name}.weight"]
        if norm:
            scale = self[f"{norm}.weight"] / np.sqrt(self[f"{norm}.running_var"] + epsilon)
            w = w * scale[:, None, None, None]
            b = self[f"{norm}.bias"] - self[f"{norm}.running_mean"] * scale
        else:
            b = self[f"{name}.bias"]
        pad = (w.shape[2] // 2, w.shape[3] // 2) if padded else (0, 0)
        weight = self.scope.buffer(f"{name}.weight", w)
        bias = self.scope.buffer(f"{name}.bias", b)
        return F.convolution(x, weight, bias, pad=pad, stride=(stride, stride))

    def per_feature(self, name: str) -> nn.Variable:
        """A vector, shaped to scale or shift tokens."""
        return self.scope.buffer(name, self[name][None, None])
