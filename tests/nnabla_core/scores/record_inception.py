"""Record what torch-fidelity computes with a narrow, seeded Inception, as inception.npz.

Also write a small state dict in each of torch.save's formats.
"""

import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from safetensors.torch import load_file
from seeded import features_and_classifier, two_sets, write_inception
from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3
from torch_fidelity.metric_fid import fid_features_to_statistics, fid_statistics_to_metric
from torch_fidelity.metric_isc import isc_features_to_metric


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
    features, classifier = map(torch.from_numpy, features_and_classifier())
    isc = list(isc_features_to_metric(features @ classifier.T).values())
    shapes = list(layers.values())
    np.savez_compressed(
        path, names=list(layers), shapes=shapes, real=real, fake=fake, fid=fid, isc=isc
    )


def save_states(folder):
    state = torch.nn.BatchNorm1d(2).state_dict()  # with its metadata, and an integer of no axes
    numbers = torch.arange(12.0).reshape(3, 4)
    state.update(whole=numbers, view=numbers[1:].T, half=numbers.half())
    torch.save(state, folder / "zipped.pth")
    torch.save(state, folder / "unzipped.pth", _use_new_zipfile_serialization=False)


if __name__ == "__main__":
    save_states(Path(__file__).parent)
    record(Path(__file__).with_name("inception.npz"), narrowing=16)
