"""A search finds the operation that a task is known to need. `make test-learning` runs these."""

import json

import numpy as np
import pytest

import enas
from enas.architectures import read_architecture

pytestmark = pytest.mark.learning


def stripes(path, gap, count=3000):
    """Three upright bands: red, green and blue in one class, and the other way round in the other.

    They are rolled by any amount, so a network must see across a gap to tell the classes apart.
    """
    random, band = np.random.default_rng(0), gap // 3
    picture = np.zeros((4, 3, band + gap, 3), np.uint8)
    picture[:, :, :band] = 255 * np.eye(3)[:, None]
    picture = picture.reshape(4, -1, 3)
    width = picture.shape[1]
    labels = np.arange(count) % 2
    images = [
        np.roll(picture[:, ::-1] if label else picture, random.integers(width), axis=1)
        for label in labels
    ]
    np.savez(path, images=images, labels=labels)
    return {"data.path": path, "data.size": [4, width], "train.mirror": False}


def search(folder, seed, gap, model):
    """The architecture, and the shared-weight accuracies of the controller and of chance."""
    keys = {"run.dir": folder / "run", "run.seed": seed, "run.steps": 1000, "model.stem_stride": 1}
    keys.update({"train.uniform_steps": 600, "train.batch_size": 32, "controller.every": 50})
    keys.update({"eval.candidates": 20, "eval.images": 128})
    enas.search("enas/fashion-macro", {**keys, **stripes(folder / "lines.npz", gap), **model})
    last = json.loads((folder / "run/metrics.jsonl").read_text().splitlines()[-1])
    accuracies = [last[f"shared_weight_accuracy/{name}"] for name in ("controller", "random")]
    print(f"seed {seed}: controller {accuracies[0]:.1%}, random {accuracies[1]:.1%}")
    return read_architecture(folder / "run/architecture.yaml"), *accuracies


@pytest.mark.parametrize("seed", range(3))
def test_the_macro_search_finds_a_5x5_convolution(tmp_path, seed):
    """With the stem, that sees pixels up to 6 apart. The other four operations see 4."""
    found, controller, chance = search(tmp_path, seed, 4, {"model.space.layers": 1})
    assert found.layers[0].operation in ("conv_5x5", "sep_conv_5x5")
    assert controller > 0.9 > chance + 0.1


@pytest.mark.parametrize("seed", range(3))
def test_the_micro_search_finds_a_separable_convolution(tmp_path, seed):
    """With pooling and skips alone, a network sees pixels 19 apart at most."""
    model = {"model.space": "micro", "model.space.nodes": 1, "model.channels": 8}
    found, controller, chance = search(tmp_path, seed, 19, model)
    assert any(edge.operation.startswith("sep_conv") for edge in found.reduction.nodes[0])
    assert controller > 0.9 > chance + 0.1
