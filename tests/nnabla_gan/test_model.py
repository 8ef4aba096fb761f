import io
import shutil
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import nnabla as nn
import numpy as np
import pytest
from PIL import Image

import nnabla_gan
from nnabla_core import Scope, UserError, open_checkpoint
from nnabla_core.engine.xla import lowering
from nnabla_gan.networks import DISCRIMINATORS, GENERATORS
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


def test_mixed_precision_reaches_the_sampling_steps_and_stays_close(tiny_run, model, z):
    mixed = nnabla_gan.load(tiny_run, "xla", precision="mixed")
    with mock.patch.object(
        lowering, "precision_on_device", wraps=lowering.precision_on_device
    ) as spy:
        assert_close(mixed.generate(z), model.generate(z), 0.01)
    assert {call.args for call in spy.call_args_list} == {("mixed",)}
    with pytest.raises(UserError, match="Choose float32 or mixed"):
        nnabla_gan.load(tiny_run, precision="half")


def test_an_image_depends_on_its_own_latent_alone(model, z):
    before, images = model.engine.read(), model.generate(z)
    assert_close(model.generate(z[[27, 3]]), images[[27, 3]], 1e-6)
    assert model.generate(z[:0]).shape == (0, 1, 8, 8)
    assert_same_state(model.engine.read(), before)


def test_train_returns_the_model_with_its_run(tiny_model, model, z):
    assert np.array_equal(tiny_model.generate(z), model.generate(z))
    assert [record["step"] for record in tiny_model.metrics] == [5, 10, 15, 20]
    assert "<iframe" in tiny_model._repr_html_()


def test_images_come_as_uint8_or_as_pictures_that_show_themselves(model, z):
    pixels = model.generate(z[:4], output="uint8")
    expected = (model.generate(z[:4]).clip(-1, 1).transpose(0, 2, 3, 1) + 1) * 127.5
    assert pixels.dtype == np.uint8 and np.abs(pixels - expected).max() <= 0.501
    pictures = model.render(model.styles(z[:4]), output="pil")
    assert np.array_equal([np.asarray(one) for one in pictures], pixels[..., 0])
    shown = Image.open(io.BytesIO(pictures._repr_png_())).resize((16, 16), Image.Resampling.NEAREST)
    assert np.array_equal(np.asarray(shown)[8:, 8:], pixels[3, ..., 0])


def test_threads_share_a_model_from_its_first_call(tiny_run, model, z):
    fresh = nnabla_gan.load(tiny_run, engine="nnabla")
    with ThreadPoolExecutor(4) as pool:
        images = list(pool.map(fresh.generate, np.split(z, 10)))
    assert_close(np.concatenate(images), model.generate(z), 1e-6)


def test_loading_leaves_the_users_random_streams_alone(tiny_run):
    nn.seed(3)
    expected = nn.random.prng.rand()
    nn.seed(3)
    nnabla_gan.load(tiny_run, engine="nnabla")
    assert nn.random.prng.rand() == expected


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


@pytest.mark.parametrize(
    ("size", "first_shape", "channels"),
    [
        ((8, 8), (4, 4), 4),
        ((1024, 1024), (4, 4), 3),
        ((28, 28), (7, 7), 1),
        ((48, 64), (3, 4), 4),
        ((128, 72), (16, 9), 3),
        ((16, 128), (2, 16), 1),
    ],
)
def test_sizes_and_channels(size, first_shape, channels):
    changes = {"data.size": size, "model.channel_base": 1024, "model.channel_max": 4}
    config = nnabla_gan.GanConfig().changed(changes)
    architecture = config.architecture(channels, classes=0)
    assert architecture.first_shape == first_shape
    G = GENERATORS.build(config.generator, architecture, Scope("G"))
    D = DISCRIMINATORS.build(config.discriminator, architecture, Scope("D"))
    z = nn.Variable.from_numpy_array(np.ones((1, architecture.latent_size), np.float32))
    image = G.synthesis(G.per_layer(G.mapping(z, None)), G.constant_noise).image
    logit = D.discriminate(image, None, 1).logits
    logit.forward()
    assert image.shape == (1, channels, *size) and np.isfinite(logit.d).all()
