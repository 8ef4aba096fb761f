import shutil

import nnabla as nn
import numpy as np
import pytest

import nnabla_gan
from nnabla_core import Scope, UserError, open_checkpoint
from nnabla_gan.discriminator import Discriminator
from nnabla_gan.generator import Generator
from tests.support import assert_close, assert_same_state


@pytest.fixture(scope="module")
def model(tiny_run):
    return nnabla_gan.load(tiny_run, engine="nnabla")


@pytest.fixture(scope="module")
def z(model):
    return model.latents(30)


def test_a_lone_checkpoint_gives_the_same_images_on_the_other_engine(tiny_run, model, z, tmp_path):
    alone = shutil.copy(tiny_run / "checkpoints/step-00000020.h5", tmp_path / "copy.h5")
    images = nnabla_gan.load(alone, engine="xla").generate(z, psi=0.7)
    assert images.dtype == np.float32 and images.shape == (30, 1, 8, 8)
    assert_close(images, model.generate(z, psi=0.7))


def test_an_image_depends_on_its_own_latent_alone(model, z):
    before, images = model.engine.read(), model.generate(z)
    assert_close(model.generate(z[[27, 3]]), images[[27, 3]], 1e-6)
    assert model.generate(z[:0]).shape == (0, 1, 8, 8)
    assert_same_state(model.engine.read(), before)


def test_truncation(model, z):
    assert np.ptp(model.generate(z, psi=0), axis=0).max() < 1e-5
    assert_close(model.generate(z, psi=0, cutoff=0), model.generate(z), 1e-6)
    spreads = [model.generate(z, psi=0, cutoff=cutoff).std(0).mean() for cutoff in (0, 2, 4)]
    assert spreads[0] > spreads[1] > spreads[2]


def test_noise_modes(model, z):
    def images(noise, seed):
        return model.generate(z[[0, 0]], noise=noise, seed=seed)

    constant, none, random = (images(mode, 0) for mode in ("constant", "none", "random"))
    assert np.array_equal(constant, images("constant", 1)) and not np.allclose(constant, none)
    assert np.array_equal(random, images("random", 0))
    assert not np.allclose(random[0], random[1]) and not np.allclose(random, images("random", 1))


def test_labels_by_name_or_position(model, z):
    bags = model.generate(z[:2], labels="bag")
    assert np.array_equal(bags, model.generate(z[:2], labels=[8, "8"]))
    assert not np.allclose(bags, model.generate(z[:2], labels=np.array([1, 1])))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"z": np.zeros((2, 3))}, r"needs \(N, 16\)"),
        ({"labels": "hat"}, "no class 'hat'"),
        ({"labels": 10}, "no class 10"),
        ({"labels": [1, 2]}, "give one value, or 30"),
        ({"cutoff": 9}, "layers 0 to 4"),
        ({"noise": "loud"}, "no noise mode"),
    ],
)
def test_bad_arguments(model, z, arguments, message):
    with pytest.raises(UserError, match=message):
        model.generate(**{"z": z, **arguments})


def test_the_average_follows_the_generator_and_copies_its_buffers(tiny_run):
    live, average = map(open_checkpoint(tiny_run).weights, ("generator", "generator_ema"))
    assert live["dlatent_avg"].any() and np.array_equal(live["dlatent_avg"], average["dlatent_avg"])
    assert 0 < np.abs(live["synthesis/constant"] - average["synthesis/constant"]).max() < 0.05


@pytest.mark.parametrize(("size", "channels"), [(8, 4), (64, 1), (1024, 3)])
def test_sizes_and_channels(size, channels):
    changes = {"data.size": size, "model.channel_base": 1024, "model.channel_max": 4}
    architecture = nnabla_gan.GanConfig().changed(changes).architecture(channels, classes=0)
    G, D = Generator(architecture, Scope("G")), Discriminator(architecture, Scope("D"))
    z = nn.Variable.from_numpy_array(np.ones((1, architecture.latent_size), np.float32))
    image = G.synthesis(G.per_layer(G.mapping(z, None)), G.constant_noise).image
    logit = D(image, None)
    logit.forward()
    assert image.shape == (1, channels, size, size) and np.isfinite(logit.d).all()
