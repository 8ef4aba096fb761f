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


def write_inception(folder, layers, classes=1008):
    """Seeded weights for `layers`, which are (a name, the shape of its filter)."""
    random = np.random.default_rng(0)
    tensors = {"fc.bias": np.zeros(classes)}
    for name, shape in layers:
        weight = random.normal(0, (2 / np.prod(shape[1:])) ** 0.5, shape)
        tensors[f"{name}.conv.weight"] = weight - weight.mean((1, 2, 3), keepdims=True) / 2
        for part in ("weight", "running_var"):
            tensors[f"{name}.bn.{part}"] = random.uniform(0.8, 1.4, shape[0])
        for part in ("bias", "running_mean"):
            tensors[f"{name}.bn.{part}"] = random.normal(0, 0.1, shape[0])
    width = 2048 * tensors["Mixed_7c.branch1x1.conv.weight"].shape[0] // 320
    tensors["fc.weight"] = random.normal(0, 10, (classes, width))
    path = folder / "inception.safetensors"
    save_file({name: np.float32(tensor) for name, tensor in tensors.items()}, path)
    return path


def two_sets():
    """Two sets of uint8 images (N, 3, 20, 27), one of them darker."""
    pixels = np.random.default_rng(2).integers(256, size=(14, 3, 20, 27), dtype=np.uint8)
    return pixels[:8], pixels[8:] // 2


def features_and_classifier():
    random = np.random.default_rng(3)
    return random.normal(size=(57, 8)), random.normal(size=(1008, 8))
