"""FID's network and protocol, against torch-fidelity with seeded weights."""

from pathlib import Path

import numpy as np
import pytest

from nnabla_core import Engine, Scope, UserError, open_images
from nnabla_core.scores import FeatureNetwork, Scorer
from nnabla_core.scores.distances import kernel_distance
from tests.nnabla_core.scores.seeded import two_sets, write_inception, write_vgg

EXPECTED = np.load(Path(__file__).with_name("inception.npz"))
LAYERS = list(zip(EXPECTED["names"], EXPECTED["shapes"]))


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return str(write_inception(tmp_path_factory.mktemp("inception"), LAYERS))


@pytest.fixture(scope="module")
def real():
    return open_images(two_sets()[0].transpose(0, 2, 3, 1), size=(20, 27))


def test_fid_and_kid_are_against_all_real_images_and_match_the_peer(weights, real, engine_name):
    record = Scorer(real, weights, 224, 6, 0, Engine(engine_name)).record([two_sets()[1]])
    kid = kernel_distance(np.float64(EXPECTED["real"]), np.float64(EXPECTED["fake"]))
    assert record["scores"]["fid"] == pytest.approx(EXPECTED["fid"], rel=1e-4)
    assert record["scores"]["kid"] == pytest.approx(kid, rel=1e-4)
    assert (record["real_count"], record["generated_count"], record["floor"]) == (8, 6, None)
    assert record["feature_size"] == 299 and "TensorFlow" in record["resize_filter"]


def test_in_training_half_of_the_images_are_kept_for_the_floor(weights, real):
    assert Scorer(real, weights, 224, 6, 0, Engine("nnabla"), in_training=True).count == 4


def test_other_files_and_sizes_are_refused_by_name(weights, tmp_path):
    (tmp_path / "inception.pth").write_bytes(b"\x80\x02")
    for path, size, said in [
        (tmp_path / "inception.pth", 224, "is a pickle.*Convert it once"),
        (write_inception(tmp_path, LAYERS, classes=1000), 224, "not those of torchvision"),
        (write_vgg(tmp_path) / "model.safetensors", 224, "holds no Inception"),
        (weights, 112, "takes 299 pixels"),
    ]:
        with pytest.raises(UserError, match=said):
            FeatureNetwork(str(path), size, Scope("features"))
