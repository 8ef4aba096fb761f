"""The Inception-v3 of 2015-12-05 (Szegedy et al. 2016), on whose features FID and KID are defined.

Tensors have the names of pytorch-fid and torch-fidelity. The input is prepared as in the original
TensorFlow graph.
"""

from __future__ import annotations

from pathlib import Path

import nnabla as nn
import nnabla.functions as F
import numpy as np

from nnabla_core.errors import UserError
from nnabla_core.io.hub import read_safetensors
from nnabla_core.io.outputs import note_input
from nnabla_core.io.restricted_pickle import read_state_dict
from nnabla_core.scores.networks.weights import Weights

SIZE = 299
RESIZE_FILTER = "bilinear, as in TensorFlow 1"
_CLASSES = 1008  # torchvision's Inception, which gives other scores, has 1000


def read_weights(path: Path) -> dict[str, np.ndarray]:
    """The tensors of the standard weights, from the published .pth file or from safetensors."""
    note_input(path, "the feature network")
    is_pytorchs = path.suffix.lower() in (".pth", ".pt")
    tensors = read_state_dict(path) if is_pytorchs else read_safetensors(path)
    if "Mixed_7c.branch1x1.conv.weight" not in tensors:
        raise UserError(f"{path} holds no Inception. Give any other feature network as a folder.")
    if len(tensors.get("fc.bias", ())) != _CLASSES:
        raise UserError(
            f"{path} is not the Inception that defines FID, which has {_CLASSES} classes. Use "
            "the weights of pytorch-fid or torch-fidelity, and not those of torchvision or timm."
        )
    return tensors


def resize_matrix(old: int, new: int) -> np.ndarray:
    """(old, new): linear interpolation with the first pixels aligned, and no antialiasing."""
    places = np.arange(new) * old / new
    return np.array([np.interp(places, np.arange(old), unit) for unit in np.eye(old)])


def inception_embedding(weights: Weights, image: nn.Variable) -> nn.Variable:
    """The pooled last layer, (N, 2048), of images (N, 3, 299, 299) in [-1, 1]."""
    pixels = (image + 1) * 127.5
    x = _layer(weights, "Conv2d_1a_3x3", (pixels - 128) / 128, stride=2, padded=False)
    x = _layer(weights, "Conv2d_2a_3x3", x, padded=False)
    x = _halved(_layer(weights, "Conv2d_2b_3x3", x))
    x = _layer(weights, "Conv2d_3b_1x1", x)
    x = _halved(_layer(weights, "Conv2d_4a_3x3", x, padded=False))
    for block in ("Mixed_5b", "Mixed_5c", "Mixed_5d"):
        x = _mixed(weights, block, x, {"branch5x5": 2, "branch3x3dbl": 3})
    x = _reduction(weights, "Mixed_6a", x, {"branch3x3": 1, "branch3x3dbl": 3})
    for block in ("Mixed_6b", "Mixed_6c", "Mixed_6d", "Mixed_6e"):
        x = _mixed(weights, block, x, {"branch7x7": 3, "branch7x7dbl": 5})
    x = _reduction(weights, "Mixed_7a", x, {"branch3x3": 2, "branch7x7x3": 4})
    x = _forked(weights, "Mixed_7b", x, _averaged(x))
    # The released graph takes a maximum here, where the paper's network averages.
    x = _forked(weights, "Mixed_7c", x, F.max_pooling(x, (3, 3), (1, 1), pad=(1, 1)))
    return F.mean(x, axis=(2, 3))


def _layer(
    weights: Weights, name: str, x: nn.Variable, stride: int = 1, padded: bool = True
) -> nn.Variable:
    return F.relu(weights.convolution(f"{name}.conv", x, stride, padded, f"{name}.bn", 1e-3))


def _chain(weights: Weights, name: str, x: nn.Variable, depth: int) -> nn.Variable:
    for number in range(1, depth + 1):
        x = _layer(weights, f"{name}_{number}", x)
    return x


def _halved(x: nn.Variable) -> nn.Variable:
    return F.max_pooling(x, (3, 3), (2, 2))


def _averaged(x: nn.Variable) -> nn.Variable:
    return F.average_pooling(x, (3, 3), (1, 1), pad=(1, 1), including_pad=False)


def _mixed(weights: Weights, block: str, x: nn.Variable, depths: dict[str, int]) -> nn.Variable:
    """A block of parallel branches. `depths` counts the layers of each long branch."""
    return F.concatenate(
        _layer(weights, f"{block}.branch1x1", x),
        *(_chain(weights, f"{block}.{name}", x, depth) for name, depth in depths.items()),
        _layer(weights, f"{block}.branch_pool", _averaged(x)),
        axis=1,
    )


def _reduction(weights: Weights, block: str, x: nn.Variable, depths: dict[str, int]) -> nn.Variable:
    """A block that halves the size: the last layer of each branch has stride 2."""
    branches = []
    for name, depth in depths.items():
        h = _chain(weights, f"{block}.{name}", x, depth - 1)
        last = name if depth == 1 else f"{name}_{depth}"
        branches.append(_layer(weights, f"{block}.{last}", h, stride=2, padded=False))
    return F.concatenate(*branches, _halved(x), axis=1)


def _forked(weights: Weights, block: str, x: nn.Variable, pooled: nn.Variable) -> nn.Variable:
    """A block whose long branches each end in a 1x3 and a 3x1 layer, side by side."""
    branches = [_layer(weights, f"{block}.branch1x1", x)]
    for name, depth in (("branch3x3", 2), ("branch3x3dbl", 3)):
        h = _chain(weights, f"{block}.{name}", x, depth - 1)
        branches += [_layer(weights, f"{block}.{name}_{depth}{fork}", h) for fork in "ab"]
    return F.concatenate(*branches, _layer(weights, f"{block}.branch_pool", pooled), axis=1)
