"""Latent diffusion, and the dense and transformer networks."""

from pathlib import Path

import numpy as np
import pytest
from nnabla.utils.nnp_graph import NnpLoader
from PIL import Image

import diffusion
from diffusion.autoencoders.pca import Pca, over_white, without_white
from diffusion.recipe import Recipe
from diffusion.training import learning_rate, run_training
from nnabla_core import UserError, constant
from nnabla_core.io import to_pixels, to_unit_range
from nnabla_core.run import Plan
from tests.diffusion.helpers import command, random_model, tiny
from tests.diffusion.test_export import export_of, onnx_output
from tests.support import assert_close, assert_same_run

PATTERNS = np.random.default_rng(0).choice(np.uint8([0, 255]), (3, 2, 4, 3))
LATENT = {"preset": "diffusion/latent"}


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "patterns.npy"
    np.save(path, PATTERNS[[0, 1, 2, 2] * 4])
    small = "latent.codes=4 latent.widths=8 model.width=16 model.layers=1 train.batch_size=32"
    return [f"data.path={path}", "data.size=[2,4]", *small.split()]


@pytest.fixture(scope="module")
def run(tmp_path_factory, keys):
    longer = ("run.steps=250", "train.learning_rate=0.02", "train.optimizer=adam")
    return run_training(tiny(tmp_path_factory.mktemp("run"), *keys, *longer, **LATENT))


@pytest.fixture(scope="module")
def model(run):
    return diffusion.load(run, "nnabla")


def nearest(images):
    """Which pattern each image is nearest to, and how far from it."""
    patterns = to_unit_range(PATTERNS).transpose(0, 3, 1, 2)
    distances = np.abs(images.clip(-1, 1)[:, None] - patterns).mean((2, 3, 4))
    return distances.argmin(1), distances.min(1)


def test_a_latent_run_learns_its_pictures_and_how_common_each_is(run, model):
    pattern, distance = nearest(model.sample(400))
    assert (distance < 0.1).mean() > 0.9
    assert np.bincount(pattern) / 400 == pytest.approx([0.25, 0.25, 0.5], abs=0.1)
    assert (run / "samples" / "reconstructed-00000250.png").exists()


def test_a_latent_model_redoes_pictures_and_walks_between_them(model):
    pictures = to_unit_range(PATTERNS).transpose(0, 3, 1, 2)
    assert nearest(model.sample(3, images=pictures, strength=0.1))[0].tolist() == [0, 1, 2]
    assert_close(model.interpolate([1, 2], 2)[::2], model.sample(seeds=[1, 2]))
    assert model.trace(1, every=2, steps=4).x0.shape == (3, 1, 3, 2, 4)


def test_a_latent_model_fills_a_hole_with_what_belongs_there(model):
    pictures = to_unit_range(PATTERNS).transpose(0, 3, 1, 2)[np.arange(30) % 3]
    hole = np.broadcast_to(np.arange(4) == 3, (2, 4))
    filled = model.sample(30, images=np.where(hole, 0, pictures), mask=hole, steps=20)
    assert np.array_equal(filled[..., :3], pictures[..., :3])
    assert (np.abs(filled - pictures)[..., 3].mean((1, 2)) < 0.3).mean() > 0.9


def test_a_latent_run_resumes_bit_for_bit(tmp_path, keys):
    keys = (*keys, "train.cool_down=0", "train.mirror=true")
    whole = run_training(tiny(tmp_path / "whole", *keys, "run.steps=3", **LATENT))
    run_training(tiny(tmp_path / "parts", *keys, "run.steps=1", **LATENT))
    assert_same_run(whole, run_training(tiny(tmp_path / "parts", *keys, "run.steps=3", **LATENT)))


def nnp_output(path, name, **inputs):
    network = NnpLoader(str(path)).get_network(name, batch_size=7)
    for key, value in inputs.items():
        network.inputs[key].d = value
    (output,) = network.outputs.values()
    output.forward()
    return output.d


def test_the_denoiser_and_the_decoder_are_exported(run, model, tmp_path, capsys):
    x = np.random.default_rng(0).standard_normal((7, 4), np.float32)
    t = np.linspace(0, 1, 7, dtype=np.float32)
    assert command("export", run, f"out={tmp_path}/folder") == 2
    assert "latent is pca" in capsys.readouterr().err
    assert command("export", run, f"out={tmp_path}/x.nnp") == 0
    assert_close(nnp_output(tmp_path / "x.nnp", "denoiser", x=x, t=t), model.predict(x, t))
    assert_close(nnp_output(tmp_path / "x-decoder.nnp", "decoder", code=x), model.codec.decode(x))
    assert command("export", run, f"out={tmp_path}/x.onnx") == 0
    assert_close(onnx_output(tmp_path / "x.onnx", x=x, t=t), model.predict(x, t))
    assert_close(onnx_output(tmp_path / "x-decoder.onnx", code=x), model.codec.decode(x))


def test_the_codes_are_the_principal_components_with_a_spread_of_one():
    random = np.random.default_rng(0)
    rows = np.float32(3 + random.normal(size=(500, 64)) * random.permutation(0.8 ** np.arange(64)))
    pca = Pca(Pca.Config(codes=5), (1, 8, 8))
    values = pca.initial_values(rows.reshape(500, 1, 8, 8))
    codes = rows @ values["components"] + values["offset"]
    left, spreads, _ = np.linalg.svd(rows - rows.mean(0), full_matrices=False)
    expected = left[:, :5] * np.sqrt(spreads[:5])
    assert_close(np.abs(codes), np.abs(expected) / expected.std(), 1e-3)


def test_the_rate_warms_up_holds_and_falls_to_zero(tmp_path):
    keys = ("run.steps=100", "train.learning_rate=2", "train.warm_up=4", "train.cool_down=0.5")
    config = tiny(tmp_path, *keys)
    rate = learning_rate(config.train, Plan(config.run))
    assert [rate(i) for i in (0, 10, 50, 75, 100)] == pytest.approx([0.5, 2, 2, 1, 0])


def transformer():
    design = {"name": "transformer", "patch": 2, "width": 8, "head_size": 4, "layers": 1}
    config = diffusion.DiffusionConfig(model=design, process="flow")
    return random_model(Recipe((3, 2, 4), config.model, config.process))


def test_a_transformer_puts_each_patch_back_where_it_came_from():
    model = transformer()
    weights = model.engine.read(model.network.scope)
    silenced = {name: 0 * value for name, value in weights.items() if "attention/out" in name}
    model.engine.write({**weights, **silenced}, model.network.scope)
    x = np.zeros((2, 3, 2, 4))
    x[1, 1, 0, 2] = 1
    before, after = model.predict(x, 0.5)
    assert (np.abs(after - before) > 1e-6).all(0).tolist() == [[False, False, True, True]] * 2


def test_a_transformer_is_exported(tmp_path, monkeypatch):
    model = transformer()
    x = np.random.default_rng(0).standard_normal((7, 3, 2, 4), np.float32)
    t = np.linspace(0, 1, 7, dtype=np.float32)
    assert export_of(model, tmp_path / "x.nnp", monkeypatch) == 0
    assert_close(nnp_output(tmp_path / "x.nnp", "denoiser", x=x, t=t), model.predict(x, t))
    assert export_of(model, tmp_path / "x.onnx", monkeypatch) == 0
    assert_close(onnx_output(tmp_path / "x.onnx", x=x, t=t), model.predict(x, t))


@pytest.mark.parametrize(
    "given, message",
    [
        ("model=unet", "use model=dense"),
        ("model=transformer", "use model=dense"),
        ("data.size=12", "need multiples of 8"),
        ("latent.codes=1000", "more than an image holds"),
        ("process.prediction=velocity eval.likelihood=2", "no autoencoder"),
        ("model.pretrained=a/b", "latent must be none"),
        ("latent=none model=transformer model.patch=3", "model.patch is 3"),
    ],
)
def test_bad_settings_are_refused(tmp_path, given, message):
    with pytest.raises(UserError, match=message):
        keys = ("data.synthetic=4", "data.size=8", *given.split())
        run_training(tiny(tmp_path / "run", *keys, **LATENT))
    assert not Path(tmp_path / "run").exists()


def test_transparency_is_learned_on_white_and_comes_back():
    pixels = np.random.default_rng(0).integers(1, 256, (5, 6, 4), np.uint8)
    images = to_unit_range(pixels).transpose(2, 0, 1)[None]
    laid = over_white(constant(images))
    back = without_white(laid)
    back.forward()
    expected = Image.alpha_composite(Image.new("RGBA", (6, 5), "white"), Image.fromarray(pixels))
    assert np.abs(to_pixels(laid.d)[0, ..., :3] - np.int32(expected)[..., :3]).max() <= 1
    assert_close(back.d, images)


def test_a_transparent_decoder_is_exported(tmp_path, keys):
    np.save(
        tmp_path / "clear.npy",
        np.random.default_rng(0).integers(256, size=(8, 2, 4, 4), dtype="u1"),
    )
    keys = (*keys, f"data.path={tmp_path}/clear.npy", "data.channels=4", "run.steps=1")
    run = run_training(tiny(tmp_path / "run", *keys, **LATENT))
    code = np.random.default_rng(0).standard_normal((7, 4), np.float32)
    expected = diffusion.load(run, "nnabla").codec.decode(code)
    for suffix in "onnx", "nnp":
        assert command("export", run, f"out={tmp_path}/x.{suffix}") == 0
    assert_close(onnx_output(tmp_path / "x-decoder.onnx", code=code), expected)
    assert_close(nnp_output(tmp_path / "x-decoder.nnp", "decoder", code=code), expected)


def test_the_sketch_is_the_projection_on_the_components():
    rows = np.random.default_rng(0).normal(size=(200, 64)) * 0.7 ** np.arange(64) + 1
    pca = Pca(Pca.Config(codes=5), (1, 8, 8))
    values = pca.initial_values(np.float32(rows).reshape(200, 1, 8, 8))
    codes = rows @ values["components"] + values["offset"]
    left, spreads, right = np.linalg.svd(rows - rows.mean(0), full_matrices=False)
    expected = rows.mean(0) + (left * spreads)[:, :5] @ right[:5]
    assert_close(codes @ values["patterns"] + values["mean"], expected, 1e-3)
