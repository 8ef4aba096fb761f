"""Record what PyTorch computes, as expected.npz. Run it with torch and transformers installed."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from seeded import VGG11, picture, write_vgg
from transformers import AutoModel


def normalised(size):
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return ((torch.from_numpy(picture(size)) + 1) / 2 - mean) / std


def vgg():
    layers, fan = [], 3
    for width in VGG11:
        conv = [torch.nn.Conv2d(fan, width or 1, 3, padding=1), torch.nn.ReLU()]
        layers, fan = layers + (conv if width else [torch.nn.MaxPool2d(2)]), width or fan
    network = torch.nn.ModuleDict({"features": torch.nn.Sequential(*layers)})
    with tempfile.TemporaryDirectory() as folder:
        network.load_state_dict(load_file(write_vgg(Path(folder)) / "model.safetensors"))
    return network["features"](normalised(64)).mean((2, 3))


def resnet():
    """The weights are timm's, in the ResNet of transformers, which names its tensors otherwise."""
    from huggingface_hub import hf_hub_download
    from transformers import ResNetConfig, ResNetModel

    config = ResNetConfig(hidden_sizes=[64, 128, 256, 512], depths=[2] * 4, layer_type="basic")
    model = ResNetModel(config).eval()
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))

    def timm_name(name):
        *parts, kind, tensor = name.split(".")
        is_norm = kind == "normalization"
        layer = "bn" if is_norm else "conv"
        if parts[0] == "embedder":
            return f"{layer}1.{tensor}"
        block = f"layer{int(parts[2]) + 1}.{parts[4]}"
        inner = (
            f"downsample.{int(is_norm)}"
            if parts[5] == "shortcut"
            else f"{layer}{int(parts[6]) + 1}"
        )
        return f"{block}.{inner}.{tensor}"

    model.load_state_dict({name: weights[timm_name(name)] for name in model.state_dict()})
    return model(normalised(64)).pooler_output.flatten(1)


if __name__ == "__main__":
    with torch.no_grad():
        dinov2 = AutoModel.from_pretrained("facebook/dinov2-small")(normalised(56)).pooler_output
        np.savez(
            Path(__file__).with_name("expected.npz"), vgg=vgg(), resnet=resnet(), dinov2=dinov2
        )
