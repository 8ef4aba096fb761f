"""What the `auto` presets for pictures choose, and that their runs resume and load."""

import itertools

import numpy as np
import pytest
import yaml
from PIL import Image

import diffusion
import nnabla_gan
from diffusion import automatic as for_diffusion
from diffusion.pretrained.files import pretrained_weights
from nnabla_core import UserError, load_config, open_checkpoint
from nnabla_core.io.hub import model_file
from nnabla_core.run import automatic, with_choices
from nnabla_core.run.automatic import cpu_speed
from nnabla_gan import automatic as for_gan
from tests.diffusion.helpers import command
from tests.hub import mock_hub
from tests.nnabla_core.scores.seeded import write_vgg
from tests.support import assert_close, assert_same_run

TRAINERS = {
    "diffusion/auto": (diffusion.DiffusionConfig, for_diffusion),
    "stylegan2/auto": (nnabla_gan.GanConfig, for_gan),
}


@pytest.fixture(autouse=True)
def reference_machine(monkeypatch):
    monkeypatch.setattr(automatic, "cpu_speed", lambda: 1.0)
    monkeypatch.setattr(automatic, "model_file", lambda *_: None)
    monkeypatch.setattr(for_diffusion, "pretrained_weights", lambda _: {})


def pictures(folder, shape, classes=(4,)):
    random = np.random.default_rng(0)
    for label, count in enumerate(classes):
        (folder / "data" / str(label)).mkdir(parents=True)
        for index in range(count):
            pixels = random.integers(256, size=shape, dtype=np.uint8)
            Image.fromarray(pixels).save(folder / "data" / str(label) / f"{index}.png")
    return folder / "data"


def chosen(preset, path, *keys):
    settings, module = TRAINERS[preset]
    keys = [f"data.path={path}", "run.device=cpu", *keys]
    return with_choices(load_config(settings, preset, keys), module.choose_settings)


@pytest.mark.parametrize("preset", TRAINERS)
@pytest.mark.parametrize(
    ("shape", "keys", "size"),
    [
        ((100, 100), [], 32),
        ((90, 160), [], (24, 40)),
        ((300, 20), [], (48, 24)),
        ((14, 14), [], 16),
        ((100, 100), ["run.minutes=200"], 64),
        ((40, 40), ["run.minutes=200"], 48),
        ((90, 160), ["run.device=cuda"], (48, 80)),
        ((100, 100), ["data.size=20"], 20),
    ],
)
def test_the_size_follows_the_pictures_the_time_and_the_device(preset, shape, keys, size, tmp_path):
    assert chosen(preset, pictures(tmp_path, shape), *keys).data.size == size


@pytest.mark.parametrize("preset", TRAINERS)
@pytest.mark.parametrize(("classes", "conditional"), [((3, 4), True), ((1, 9), False)])
def test_only_even_classes_are_conditioned_on(preset, classes, conditional, tmp_path):
    assert chosen(preset, pictures(tmp_path, (8, 8), classes)).model.conditional is conditional


def test_choices_are_explained_and_yield_to_given_keys(tmp_path, capsys):
    path = pictures(tmp_path, (32, 32, 4))
    config = chosen("diffusion/auto", path, "train.mirror=false", "latent.codes=7")
    assert (config.data.channels, config.train.mirror, config.latent.codes) == (4, False, 7)
    printed = capsys.readouterr().out
    assert "data.channels=4: most pictures are transparent" in printed and "mirror" not in printed
    assert chosen("stylegan2/auto", path).augment.mode == "adaptive"
    assert chosen("stylegan2/auto", path, "model.channel_max=8").model.channel_max == 8
    long = chosen("diffusion/auto", path, "run.minutes=2000")
    assert (long.model.name, long.latent.name, long.process.name) == ("unet", "none", "edm")


@pytest.mark.parametrize(
    ("keys", "weight", "batch"),
    [
        ([], 20, 8),
        (["regularisers.r1.weight=2"], 20, 8),
        (["train.optimizer=momentum"], 20, 8),
        (["regularisers.moments.weight=3"], 3, 8),
        (["regularisers.moments.weight=0"], 0, 16),
        (["run.minutes=200", "data.size=32"], 0, 32),
    ],
)
def test_a_short_gan_run_matches_feature_moments_unless_told_not_to(keys, weight, batch, tmp_path):
    config = chosen("stylegan2/auto", pictures(tmp_path, (32, 32)), *keys)
    term = config.regularisers.get("moments")
    assert (term.weight if term else 0, config.train.batch_size) == (weight, batch)
    if config.train.optimizer.name == "adam":
        assert config.train.optimizer.beta1 == (0.5 if weight else 0)


@pytest.mark.parametrize(("slowness", "cores", "speed"), [(1, 2, 1), (1, 1, 0.5), (4, 8, 0.5)])
def test_the_speed_follows_a_timing_and_the_cores(monkeypatch, slowness, cores, speed):
    seconds = slowness * 5 * 16 * 2 * 64**3 / 80e9
    monkeypatch.setattr(automatic, "now", itertools.count(0, seconds).__next__)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(cores), raising=False)
    assert cpu_speed() == speed


def test_a_faster_machine_gets_larger_pictures(tmp_path, monkeypatch):
    path = pictures(tmp_path, (100, 100))
    assert chosen("diffusion/auto", path, "run.minutes=50").data.size == 32
    monkeypatch.setattr(automatic, "cpu_speed", lambda: 4.0)
    assert chosen("diffusion/auto", path, "run.minutes=50").data.size == 64


@pytest.mark.parametrize(
    ("size", "widths"), [(32, (16, 32, 64)), (64, (16, 32, 64, 64)), (18, (16, 32))]
)
def test_conditions_get_a_unet_that_fits_the_size(tmp_path, size, widths):
    keys = ["data.paired=grey", "conditions.paired=paired", "model.conditional=false"]
    keys += [f"data.size={size}", "run.minutes=2", "model.dropout=0.1"]
    config = chosen("diffusion/auto", pictures(tmp_path, (8, 8), (4, 4)), *keys)
    assert (config.latent.name, config.model.name, config.model.widths) == ("none", "unet", widths)
    assert config.model.conditional is False and config.model.dropout == 0.1


@pytest.mark.parametrize(
    ("classes", "key", "fine_tunes"),
    [
        ((4,), "run.minutes=10", True),
        ((4,), "run.minutes=3", False),
        ((4,), "data.channels=4", False),
        ((4,), "data.size=16", False),
        ((4,), "latent=pca", False),
        ((4, 4), "run.minutes=10", False),
    ],
)
def test_plain_pictures_of_32_pixels_start_from_a_pretrained_model(
    classes, key, fine_tunes, tmp_path
):
    config = chosen("diffusion/auto", pictures(tmp_path, (32, 32, 4), classes), key)
    assert (config.model.pretrained is not None) == fine_tunes
    assert config.latent.name == ("none" if fine_tunes else "pca")


def test_a_run_that_chose_to_fine_tune_starts_from_those_weights_and_resumes(tmp_path, monkeypatch):
    path = pictures(tmp_path, (16, 16, 3))
    source = str(tmp_path / "pipeline")
    keys = {"data.path": path, "data.size": 16, "run.dir": tmp_path / "source", "run.steps": 2}
    theirs = diffusion.train("diffusion/tiny", {**keys, "train.warm_up": 0, "run.engine": "nnabla"})
    assert command("export", theirs.folder, f"out={source}") == 0
    monkeypatch.setattr(for_diffusion, "_PRETRAINED", source)
    monkeypatch.setattr(for_diffusion, "_PRETRAINED_SIZE", (16, 16))
    keys = {"data.path": path, "run.engine": "nnabla", "eval": {"samples": 2, "steps": 1}}
    monkeypatch.setattr(for_diffusion, "_WORK_TO_FINE_TUNE", 0)
    keys["train"] = {"cool_down": 0, "batch_size": 2, "learning_rate": 1e-9}
    whole = diffusion.train("diffusion/auto", {**keys, "run.dir": tmp_path / "a", "run.steps": 2})
    for steps in (1, 2):
        diffusion.train("diffusion/auto", {**keys, "run.dir": tmp_path / "b", "run.steps": steps})
    assert_same_run(tmp_path / "a", tmp_path / "b")
    x = np.ones((1, *theirs.shape), "f")
    assert_close(whole.predict(x, 5), theirs.predict(x, 5), 1e-3)

    moved = whole.engine.read(whole.network.scope)
    whole.engine.write({name: w + 0.05 for name, w in moved.items()}, whole.network.scope)
    usual, plain, guided = (
        whole.sample(2, steps=2, clip=False, **keys)
        for keys in ({}, {"guidance": 1}, {"guidance": 1.25, "guide": source})
    )
    assert np.array_equal(usual, guided) and not np.allclose(usual, plain, atol=1e-3)


def test_without_the_hub_the_presets_do_without_feature_moments(tmp_path, monkeypatch, capsys):
    path = pictures(tmp_path, (32, 32))
    monkeypatch.setattr(automatic, "model_file", model_file)
    monkeypatch.setattr(for_diffusion, "pretrained_weights", pretrained_weights)
    with mock_hub(monkeypatch, tmp_path) as hub:
        hub.go_offline()
        latent = chosen("diffusion/auto", path).latent
        assert (latent.moment_weight, latent.pixel_weight) == (0, 1)
        assert "This run does without it" in capsys.readouterr().err
        assert chosen("diffusion/auto", path, "latent.moment_weight=1").latent.moment_weight == 1
        gan = chosen("stylegan2/auto", path)
        assert "moments" not in gan.active_regularisers and gan.train.batch_size == 16


def test_a_decoder_invents_more_in_photographs_than_in_drawings(tmp_path):
    photographs = pictures(tmp_path, (32, 32, 3))
    drawings = tmp_path / "drawings.npy"
    things = np.random.default_rng(0).integers(256, size=(4, 20, 20, 3), dtype=np.uint8)
    np.save(drawings, np.pad(things, [(0, 0), (6, 6), (6, 6), (0, 0)], constant_values=255))
    assert chosen("diffusion/auto", photographs, "run.minutes=3").latent.moment_weight == 2
    assert chosen("diffusion/auto", drawings, "run.minutes=3").latent.moment_weight == 0.5
    assert chosen("diffusion/auto", photographs, "run.minutes=3").latent.batch_share == 8 / 128
    assert (
        chosen(
            "diffusion/auto", drawings, "train.batch_size=32", "run.minutes=3"
        ).latent.batch_share
        == 8 / 32
    )
    assert (
        chosen(
            "diffusion/auto", photographs, "latent.moment_weight=0", "run.minutes=3"
        ).latent.pixel_weight
        == 1
    )


@pytest.mark.parametrize(("kind", "white"), [(np.uint16, 4095), (np.float32, 255)])
def test_deep_photographs_are_not_taken_for_drawings(kind, white, tmp_path):
    photographs = np.random.default_rng(0).uniform(0, white, (4, 32, 32, 3)).astype(kind)
    photographs[0] = 7  # a blank one has no range to stretch
    np.save(tmp_path / "deep.npy", np.concatenate([photographs, photographs[1:]]))
    assert (
        chosen("diffusion/auto", tmp_path / "deep.npy", "run.minutes=3").latent.moment_weight == 2
    )


@pytest.mark.parametrize("preset", TRAINERS)
def test_missing_and_unreadable_pictures_get_the_usual_message(preset, tmp_path):
    with pytest.raises(UserError, match="does not exist"):
        chosen(preset, tmp_path / "nowhere")
    (tmp_path / "a.png").write_text("no picture")
    with pytest.raises(UserError, match="cannot be read"):
        chosen(preset, tmp_path)


@pytest.mark.parametrize(
    ("package", "preset", "keys"),
    [
        (diffusion, "diffusion/auto", {"latent.widths": [4, 4], "eval.steps": 2}),
        (nnabla_gan, "stylegan2/auto", {"model.channel_max": 4, "regularisers.r1.every": 2}),
    ],
)
def test_a_run_resumes_as_chosen_and_loads_without_its_frozen_network(
    package, preset, keys, tmp_path
):
    (tmp_path / "vgg").mkdir()
    frozen = ["discriminator.features", "regularisers.moments.features"]
    if package is diffusion:
        frozen = ["latent.perceptual"]
    keys = {
        **keys,
        **({} if package is diffusion else {"discriminator": "aided"}),
        **dict.fromkeys(frozen, str(write_vgg(tmp_path / "vgg"))),
        "data.path": pictures(tmp_path, (12, 24, 4)),
        "train": {"batch_size": 4, "cool_down": 0},
        "eval": {"samples": 4, "grid": 4},
        "run.engine": "nnabla",
    }
    package.train(preset, {**keys, "run.dir": tmp_path / "whole", "run.steps": 3})
    package.train(preset, {**keys, "run.dir": tmp_path / "parts", "run.steps": 1})
    package.train(tmp_path / "parts", {"run.steps": 3})
    assert_same_run(tmp_path / "whole", tmp_path / "parts")
    assert yaml.safe_load((tmp_path / "parts/config.yaml").read_text())["data"]["size"] == [8, 24]
    assert not any("features." in name for name in open_checkpoint(tmp_path / "whole").state)

    (tmp_path / "vgg").rename(tmp_path / "gone")
    model = package.load(tmp_path / "whole", "nnabla")
    if package is nnabla_gan:
        assert model.generate(model.latents(1)).shape == (1, 3, 8, 24)
    else:
        samples = model.sample(2, steps=2)
        assert samples.shape == (2, 4, 8, 24)
        assert_close(samples, samples.clip(-1, 1), 1e-5)
