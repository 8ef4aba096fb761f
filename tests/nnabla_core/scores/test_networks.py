import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from nnabla_core import Engine, Scope, Step, UserError, constant
from nnabla_core.scores.networks.network import FeatureNetwork, perceptual_distance
from tests.hub import needs_hub
from tests.nnabla_core.scores.seeded import picture, write_vgg
from tests.support import assert_close

EXPECTED = np.load(Path(__file__).with_name("expected.npz"))


@pytest.fixture
def vgg(tmp_path):
    return str(write_vgg(tmp_path))


def embedding(model, size, image, engine_name="nnabla"):
    engine = Engine(engine_name)
    with needs_hub():
        network = FeatureNetwork(model, size, engine.scope("features"))
    return engine.compile(Step("s", outputs={"y": network.embedding(constant(image))}))()["y"]


@pytest.mark.parametrize(
    ("name", "model", "size"),
    [
        ("dinov2", "facebook/dinov2-small", 56),
        ("resnet", "timm/resnet18.a1_in1k", 64),
        ("vgg", None, 64),
    ],
)
def test_each_network_matches_pytorch(name, model, size, vgg, engine_name):
    assert_close(embedding(model or vgg, size, picture(size), engine_name), EXPECTED[name], 1e-4)


def test_resizing_is_pillows_and_grey_and_alpha_become_colour(vgg):
    small = picture(20)[:, :1]
    large = np.asarray(Image.fromarray(small[0, 0]).resize((32, 32), Image.Resampling.BICUBIC))
    assert_close(embedding(vgg, 32, small), embedding(vgg, 32, np.tile(large, (1, 3, 1, 1))))
    clear = np.concatenate([picture(32), -np.ones((1, 1, 32, 32))], axis=1)
    assert_close(embedding(vgg, 32, clear), embedding(vgg, 32, np.ones((1, 3, 32, 32))))


def test_perceptual_distance_grows_with_the_change(vgg):
    network, image = FeatureNetwork(vgg, 32, Scope("features")), picture(32)
    changed = image + np.reshape([0, 0.1, 0.5], (3, 1, 1, 1)) * image[..., ::-1]
    distance = perceptual_distance(*(network.directions(constant(x)) for x in (changed, image)))
    distance.forward()
    assert 0 == distance.d[0] < distance.d[1] < distance.d[2]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"architecture": "resnet50"}, "is a 'resnet50' model"),
        ({"model_type": "dinov2", "use_swiglu_ffn": True}, "use_swiglu_ffn"),
        ({"model_type": "dinov2", "patch_size": 14}, "multiple of 14"),
        ({"architecture": "resnet18"}, "no tensor 'conv1.weight'"),
    ],
)
def test_other_models_are_refused_by_name(vgg, config, message):
    Path(vgg, "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match=message):
        embedding(vgg, 32, picture(32))
