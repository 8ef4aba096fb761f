"""A narrow VGG with seeded weights, saved as timm saves one. It needs no download."""

import json

import numpy as np
from safetensors.numpy import save_file

# A number is a convolution's width, and None a pooling layer.
VGG11 = [4, None, 6, None, 8, 8, None, 8, 8, None, 12, 12]


def write_vgg(folder):
    random, tensors, place, fan = np.random.default_rng(0), {}, 0, 3
    for width in VGG11:
        if width:
            w = random.normal(0, (2 / (9 * fan)) ** 0.5, (width, fan, 3, 3))
            tensors[f"features.{place}.weight"] = np.float32(w)
            tensors[f"features.{place}.bias"] = np.float32(random.normal(0.1, 0.1, width))
        place, fan = place + (2 if width else 1), width or fan
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"architecture": "vgg11"}))
    return folder


def picture(size):
    """(1, 3, size, size) in [-1, 1]."""
    coarse = np.random.default_rng(1).uniform(-1, 1, (1, 3, size // 4, size // 4))
    return np.float32(coarse.repeat(4, 2).repeat(4, 3))
