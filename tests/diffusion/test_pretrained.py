"""diffusers models, against outputs that recorded/record.py took from diffusers itself."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import diffusion
from diffusion.pretrained.files import pretrained_recipe
from diffusion.processes.schedules import betas
from diffusion.processes.settings import ProcessConfig
from nnabla_core import UserError, load_config, open_checkpoint
from nnabla_core.hub import ModelUnavailable
from tests.diffusion.helpers import tiny

RECORDED = Path(__file__).parent / "recorded"
SMALL, CIFAR10 = RECORDED / "small", "google/ddpm-cifar10-32"
WEIGHTS = "unet/diffusion_pytorch_model.safetensors"
DDIM = {
    "ddim_default": {"raw_noise": True},
    "ddim_rederived": {},
    "ddim_unclipped": {"clip": False},
}


@pytest.fixture
def folder(tmp_path):
    return Path(shutil.copytree(SMALL, tmp_path / "model"))


def edit(folder, part, **changes):
    (path,) = (folder / part).glob("*.json")
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def assert_within(actual, expected, limit):
    print(f"differs by {np.abs(actual - expected).max():.1e}")
    np.testing.assert_allclose(actual, expected, 0, limit)


def assert_predicts_as_recorded(model, case="small", limit=1e-4):
    known = np.load(RECORDED / f"{case}.npz")
    assert_within(
        model.predict(known["x"], known["t"], known.get("labels")), known["output"], limit
    )


def downloaded(action):
    try:
        return action()
    except ModelUnavailable as error:
        pytest.skip(f"needs a download: {error}")


def test_a_small_model_matches_diffusers(engine_name):
    model, known = diffusion.load(SMALL, engine_name), np.load(RECORDED / "small.npz")
    assert_predicts_as_recorded(model)
    given = {"noise": known["x"][:1], "labels": known["labels"][0], "spacing": "trailing"}
    for name, options in DDIM.items():
        assert_within(
            model.sample(1, sampler="ddim", steps=5, **given, **options), known[name], 1e-4
        )
    assert_within(model.sample(1, steps=20, clip=False, **given), known["dpm_solver"], 1e-4)


def test_the_cosine_schedule_matches_diffusers():
    known = np.load(RECORDED / "small.npz")["cosine_betas"]
    assert_within(betas(ProcessConfig(timesteps=100)), known, 1e-6)


@pytest.mark.parametrize("engine", ["nnabla", pytest.param("xla", marks=pytest.mark.learning)])
def test_cifar10_matches_diffusers_early_midway_and_late(engine):
    model = downloaded(lambda: diffusion.load(CIFAR10, engine))
    assert_predicts_as_recorded(model, "cifar10", 1e-3)


@pytest.mark.learning
def test_cifar10_matches_diffusers_through_ddim():
    model, known = downloaded(lambda: diffusion.load(CIFAR10)), np.load(RECORDED / "cifar10.npz")
    given = {"noise": known["x"][:1], "sampler": "ddim", "steps": 10, "spacing": "trailing"}
    for name, options in DDIM.items():
        assert_within(model.sample(1, **given, **options), known[name], 1e-3)


def test_the_cifar10_preset_is_the_published_network():
    published = downloaded(lambda: pretrained_recipe(CIFAR10))
    preset = load_config(diffusion.DiffusionConfig, "diffusion/cifar10")
    assert preset.model.architecture().changed({"dropout": 0}) == published.architecture
    assert_within(betas(preset.process), betas(published.process), 1e-12)


def test_old_attention_names_and_a_flat_folder_load(tmp_path):
    old = {"to_q": "query", "to_k": "key", "to_v": "value", "to_out.0": "proj_attn"}
    weights = load_file(SMALL / WEIGHTS)
    renamed = {re.sub("|".join(old), lambda m: old[m[0]], name): weights[name] for name in weights}
    assert renamed.keys() != weights.keys()
    save_file(renamed, tmp_path / Path(WEIGHTS).name)
    for path in SMALL.glob("*/*.json"):
        shutil.copy(path, tmp_path)
    assert_predicts_as_recorded(diffusion.load(tmp_path, "nnabla"))


@pytest.mark.parametrize(
    "part, key, value",
    [
        ("unet", "_class_name", "UNet2DConditionModel"),
        ("unet", "act_fn", "gelu"),
        ("unet", "attn_norm_num_groups", 4),
        ("unet", "center_input_sample", True),
        ("unet", "class_embed_type", "timestep"),
        ("unet", "down_block_types", ["DownBlock2D", "SkipDownBlock2D"]),
        ("unet", "downsample_type", "resnet"),
        ("unet", "mid_block_scale_factor", 2),
        ("unet", "not_invented_yet", 1),
        ("unet", "out_channels", 6),
        ("unet", "resnet_time_scale_shift", "scale_shift"),
        ("unet", "sample_size", None),
        ("unet", "time_embedding_dim", 7),
        ("unet", "time_embedding_type", "fourier"),
        ("unet", "up_block_types", ["UpBlock2D", "UpBlock2D"]),
        ("scheduler", "_class_name", "ScoreSdeVeScheduler"),
        ("scheduler", "beta_schedule", "sigmoid"),
        ("scheduler", "rescale_betas_zero_snr", True),
        ("scheduler", "steps_offset", 1),
        ("scheduler", "thresholding", True),
        ("scheduler", "trained_betas", [0.1]),
        ("scheduler", "variance_type", "learned"),
    ],
)
def test_an_option_that_is_not_implemented_is_refused_by_name(folder, part, key, value):
    edit(folder, part, **{key: value})
    with pytest.raises(UserError, match=re.escape(f"{key}={value!r}")):
        diffusion.load(folder, "nnabla")


def test_the_schedulers_spacing_is_used_or_named(folder, capsys):
    diffusion.load(folder, "nnabla")
    assert "timestep_spacing='leading' is not used" in capsys.readouterr().err
    edit(folder, "scheduler", timestep_spacing="trailing")
    assert diffusion.load(folder, "nnabla").trace(1, steps=4).times.tolist() == [99, 74, 49, 24, -1]


@pytest.mark.parametrize("change", ["missing", "extra", "shape"])
def test_weights_that_do_not_fit_are_refused(folder, change):
    weights = load_file(folder / WEIGHTS)
    bias = weights["conv_in.bias"] if change == "extra" else weights.pop("conv_in.bias")
    added = {"missing": {}, "extra": {"conv_in.scale": bias}, "shape": {"conv_in.bias": bias[:1]}}
    save_file({**weights, **added[change]}, folder / WEIGHTS)
    with pytest.raises(UserError, match=r"do not fit.*(first/conv/b|conv_in\.scale)"):
        diffusion.load(folder, "nnabla")


def fine_tuning(folder, tmp_path, *overrides, classes=3):
    edit(folder, "unet", sample_size=8)
    images = np.random.default_rng(0).integers(256, size=(6, 8, 8, 3), dtype=np.uint8)
    np.savez(tmp_path / "data.npz", images=images, labels=np.arange(6) % classes)
    given = [f"model.pretrained={folder}", f"data.path={tmp_path / 'data.npz'}", *overrides]
    return tiny(tmp_path / "run", *given, preset="diffusion/finetune")


def test_fine_tuning_starts_from_the_model_and_leaves_a_checkpoint_that_works_alone(
    folder, tmp_path
):
    run = diffusion.train(fine_tuning(folder, tmp_path))
    x = np.random.default_rng(1).normal(size=(2, 3, 8, 8))
    before = diffusion.load(folder, "nnabla").predict(x, 50, labels=1)
    shutil.rmtree(folder)
    for ema in (True, False):
        after = diffusion.load(run, "nnabla", ema=ema).predict(x, 50, labels=1)
        assert 0 < np.abs(after - before).max() < 0.05 * np.abs(before).max()
    assert open_checkpoint(run).settings(diffusion.DiffusionConfig).model.widths == (4, 8)


def test_fine_tuning_refuses_what_contradicts_the_model(folder, tmp_path):
    with pytest.raises(UserError, match=r"model\.blocks is 3, but .* has 1"):
        diffusion.train(fine_tuning(folder, tmp_path, "model.blocks=3"))
    with pytest.raises(UserError, match="has 3 classes, and this run has 2"):
        diffusion.train(fine_tuning(folder, tmp_path, classes=2))
    assert not (tmp_path / "run").exists()
