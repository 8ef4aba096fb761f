"""FID's network and protocol, against torch-fidelity with seeded weights."""

import pickle
from pathlib import Path

import numpy as np
import pytest

from nnabla_core import Engine, Scope, UserError, open_images
from nnabla_core.io.restricted_pickle import read_state_dict
from nnabla_core.scores import FeatureNetwork, Scorer
from nnabla_core.scores.distances import inception_score, kernel_distance
from tests.nnabla_core.scores.seeded import (
    features_and_classifier,
    two_sets,
    write_inception,
    write_vgg,
)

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
    assert {"inception_score", "inception_score_std"} < record["scores"].keys()
    assert (record["real_count"], record["generated_count"], record["floor"]) == (8, 6, None)
    assert record["feature_size"] == 299 and "TensorFlow" in record["resize_filter"]


def test_the_inception_score_matches_the_peer():
    assert inception_score(*features_and_classifier()) == pytest.approx(EXPECTED["isc"])


def test_in_training_half_of_the_images_are_kept_for_the_floor(weights, real):
    assert Scorer(real, weights, 224, 6, 0, Engine("nnabla"), in_training=True).count == 4


def test_other_files_and_sizes_are_refused_by_name(weights, tmp_path):
    (tmp_path / "inception.pth").write_bytes(b"\x80\x02")
    for path, size, said in [
        (tmp_path / "inception.pth", 224, "is damaged"),
        (Path(__file__).with_name("zipped.pth"), 224, "holds no Inception"),
        (write_inception(tmp_path, LAYERS, classes=1000), 224, "not those of torchvision"),
        (write_vgg(tmp_path) / "model.safetensors", 224, "holds no Inception"),
        (weights, 112, "takes 299 pixels"),
    ]:
        with pytest.raises(UserError, match=said):
            FeatureNetwork(str(path), size, Scope("features"))


@pytest.mark.parametrize("name", ["zipped.pth", "unzipped.pth"])
def test_both_of_pytorchs_formats_are_read_whole_or_refused(name, tmp_path):
    path = Path(__file__).with_name(name)
    state, numbers = read_state_dict(path), np.arange(12).reshape(3, 4)
    assert (state["whole"] == numbers).all() and (state["half"] == numbers).all()
    assert (state["view"] == numbers[1:].T).all() and state["num_batches_tracked"] == 0
    content = path.read_bytes()
    for length in range(0, len(content), 37):
        (tmp_path / name).write_bytes(content[:length])
        with pytest.raises(UserError, match="damaged"):
            read_state_dict(tmp_path / name)


def test_a_pth_file_that_names_a_function_is_refused(tmp_path):
    (tmp_path / "own.pth").write_bytes(pickle.dumps(len))
    with pytest.raises(UserError, match="refused and was not called"):
        read_state_dict(tmp_path / "own.pth")
