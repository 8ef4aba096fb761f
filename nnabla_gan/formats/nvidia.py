"""NVIDIA's StyleGAN2 and StyleGAN2-ADA .pkl files, from their PyTorch or their TensorFlow code."""

from __future__ import annotations

from pathlib import Path

from nnabla_core import UserError
from nnabla_gan.formats import nvidia_pytorch, nvidia_tensorflow
from nnabla_gan.formats.restricted_pickle import (
    MALFORMED,
    TensorFlowNetwork,
    TorchModule,
    read_pickle,
)
from nnabla_gan.formats.weights import Imported


def read(path: Path) -> Imported:
    """The networks in a .pkl file. Nothing in the file is run."""
    content = read_pickle(path)
    try:
        if isinstance(content, dict) and isinstance(content.get("G_ema"), TorchModule):
            average = content["G_ema"]
            return nvidia_pytorch.convert(content.get("G") or average, content.get("D"), average)
        if (
            isinstance(content, (tuple, list))
            and list(map(type, content)) == [TensorFlowNetwork] * 3
        ):
            return nvidia_tensorflow.convert(*content)
        raise UserError("It holds neither G_ema nor the three networks (G, D, Gs).")
    except UserError as error:
        raise UserError(
            f"Cannot import {path}. {error} Only NVIDIA's StyleGAN2 and StyleGAN2-ADA can be read."
        ) from None
    except MALFORMED as error:
        raise UserError(f"{path} is not laid out as NVIDIA's StyleGAN2 is ({error!r}).") from error
