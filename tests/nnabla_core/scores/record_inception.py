"""Record what torch-fidelity computes with a narrow, seeded Inception, as inception.npz."""

import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from safetensors.torch import load_file
from seeded import two_sets, write_inception
from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3
from torch_fidelity.metric_fid import fid_features_to_statistics, fid_statistics_to_metric


def record(path, narrowing):
    with (
        mock.patch("torch.load"),
        mock.patch.object(FeatureExtractorInceptionV3, "load_state_dict"),
    ):
        network = FeatureExtractorInceptionV3("inception", ["2048"], "no file")
    layers = {}
    for name, module in network.named_modules():
        if name.endswith(".conv"):
            width, fan, *kernel = module.weight.shape
            fan = fan if fan == 3 else fan // narrowing
            layers[name.removesuffix(".conv")] = (width // narrowing, fan, *kernel)
    with tempfile.TemporaryDirectory() as folder:
        state = network.state_dict(keep_vars=True)
        for name, tensor in load_file(write_inception(Path(folder), layers.items())).items():
            state[name].data = tensor.clone()
    real, fake = (network(torch.from_numpy(pixels))[0] for pixels in two_sets())
    statistics = (fid_features_to_statistics(features.double()) for features in (real, fake))
    (fid,) = fid_statistics_to_metric(*statistics, verbose=False).values()
    shapes = list(layers.values())
    np.savez_compressed(path, names=list(layers), shapes=shapes, real=real, fake=fake, fid=fid)


if __name__ == "__main__":
    record(Path(__file__).with_name("inception.npz"), narrowing=16)
