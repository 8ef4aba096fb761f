"""diffusers models, against outputs that recorded/record.py took from diffusers itself."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import diffusion
from diffusion.fine_tuning import with_pretrained_settings
from diffusion.pretrained.files import pretrained_recipe
from diffusion.processes.ddpm import Ddpm, betas
from diffusion.training import run_training
from nnabla_core import UserError, load_config, open_checkpoint
from tests.diffusion.helpers import MEAN, SPREAD, command, exact_model, tiny
from tests.hub import NEW, OLD, mock_hub, needs_hub

RECORDED = Path(__file__).parent / "recorded"
SMALL, CIFAR10 = RECORDED / "small", "google/ddpm-cifar10-32"
WEIGHTS = "unet/diffusion_pytorch_model.safetensors"
DDIM = {
    "ddim_default": {"sampler.raw_noise": True},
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
    assert_within(betas(Ddpm.Config(timesteps=100)), known, 1e-6)


@pytest.mark.parametrize("engine", ["nnabla", pytest.param("xla", marks=pytest.mark.learning)])
@needs_hub()
def test_cifar10_matches_diffusers_early_midway_and_late(engine):
    model = diffusion.load(CIFAR10, engine)
    assert_predicts_as_recorded(model, "cifar10", 1e-3)


@pytest.mark.learning
@needs_hub()
def test_cifar10_matches_diffusers_through_ddim():
    model, known = diffusion.load(CIFAR10), np.load(RECORDED / "cifar10.npz")
    given = {"noise": known["x"][:1], "sampler": "ddim", "steps": 10, "spacing": "trailing"}
    for name, options in DDIM.items():
        assert_within(model.sample(1, **given, **options), known[name], 1e-3)


@needs_hub()
def test_the_cifar10_preset_is_the_published_network():
    published = pretrained_recipe(CIFAR10)
    preset = load_config(diffusion.DiffusionConfig, "diffusion/cifar10")
    ours = preset.model.model_dump(exclude={"dropout", "conditional"})
    assert ours == published.network.model_dump(exclude={"dropout", "conditional"})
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


def test_the_state_of_an_ema_among_the_options_is_ignored(folder):
    state = {"decay": 0.9999, "min_decay": 0.0, "optimization_step": 7, "update_after_step": 0}
    edit(folder, "unet", **state, use_ema_warmup=True, inv_gamma=1.0, power=0.75)
    assert_predicts_as_recorded(diffusion.load(folder, "nnabla"))


@pytest.mark.parametrize("variant", ["", ".fp16"])
@pytest.mark.parametrize("shards", [1, 3])
def test_half_precision_variants_and_sharded_weights_load(folder, variant, shards):
    weights = load_file(SMALL / WEIGHTS)
    weights = {name: np.float16(value) for name, value in weights.items()} if variant else weights
    (folder / WEIGHTS).unlink()
    stem = "diffusion_pytorch_model"
    parts = [f"-{i + 1:05d}-of-{shards:05d}" for i in range(shards)] if shards > 1 else [""]
    files = [f"{stem}{variant}{part}.safetensors" for part in parts]
    file_of = {name: files[index % shards] for index, name in enumerate(weights)}
    for file in files:
        save_file({n: v for n, v in weights.items() if file_of[n] == file}, folder / "unet" / file)
    if shards > 1:
        index = folder / "unet" / f"{stem}.safetensors.index{variant}.json"
        index.write_text(json.dumps({"metadata": {}, "weight_map": file_of}))
    assert_predicts_as_recorded(diffusion.load(folder, "nnabla"), limit=0.01 if variant else 1e-4)

    (folder / "unet" / files[-1]).unlink()
    with pytest.raises(UserError, match=re.escape(files[-1])):
        diffusion.load(folder, "nnabla")


def test_a_pipeline_never_loads_without_one_of_its_parts(folder):
    index = {"_class_name": "LDMPipeline", "vqvae": ["diffusers", "VQModel"]}
    (folder / "model_index.json").write_text(json.dumps(index))
    with pytest.raises(UserError, match=r"has no .*vqvae/config\.json"):
        diffusion.load(folder, "nnabla")
    (folder / "model_index.json").write_text(json.dumps({"codec": ["theirs", "Codec"]}))
    with pytest.raises(UserError, match="component 'codec'"):
        diffusion.load(folder, "nnabla")
    (folder / "model_index.json").unlink()
    (folder / "vae").mkdir()
    with pytest.raises(UserError, match=r"has no vae/config\.json"):
        diffusion.load(folder, "nnabla")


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
        ("scheduler", "_class_name", "LCMScheduler"),
        ("scheduler", "clip_sample_range", 5),
        ("scheduler", "use_flow_sigmas", True),
        ("scheduler", "variance_type", "learned"),
    ],
)
def test_an_option_that_is_not_implemented_is_refused_by_name(folder, part, key, value):
    edit(folder, part, **{key: value})
    with pytest.raises(UserError, match=re.escape(f"{key}={value!r}")):
        diffusion.load(folder, "nnabla")


def test_a_spacing_that_the_author_chose_is_used(folder, capsys):
    assert diffusion.load(folder, "nnabla").plan({"steps": 4}).times.tolist() == [99, 45, 12, 0, -1]
    assert not capsys.readouterr().err
    edit(folder, "scheduler", timestep_spacing="trailing")
    assert diffusion.load(folder, "nnabla").trace(1, steps=4).times.tolist() == [99, 74, 49, 24, -1]


@pytest.mark.parametrize("name", json.loads((RECORDED / "schedulers.json").read_text()))
def test_a_pipeline_loads_whatever_scheduler_it_was_saved_with(folder, name):
    known = json.loads((RECORDED / "schedulers.json").read_text())[name]
    (folder / "scheduler/scheduler_config.json").write_text(json.dumps(known["config"]))
    signal = pretrained_recipe(folder).make_process().signal
    np.testing.assert_allclose(signal, known["signal"], 0, 1e-6)


@pytest.mark.parametrize("sampler", ["ddim", "dpm-solver", "heun", "ancestral"])
def test_a_schedule_that_ends_in_pure_noise_samples_a_gaussian(sampler):
    model = exact_model(schedule="linear", zero_terminal_snr=True)
    assert model.plan({}).schedule.alpha[0] < 1e-9
    samples = model.sample(500, sampler=sampler, steps=100)
    assert (samples.mean(), samples.std()) == pytest.approx((MEAN, SPREAD), abs=0.05)


def test_a_hub_model_comes_from_one_commit_and_its_index_is_not_taken_on_trust(
    monkeypatch, tmp_path
):
    files = {str(p.relative_to(SMALL)): p.read_bytes() for p in SMALL.glob("*/*")}
    with mock_hub(monkeypatch, tmp_path) as hub:
        hub.commits = {OLD: files, NEW: {**files, "vqvae/config.json": b"{}"}}
        assert_predicts_as_recorded(diffusion.load("me/model", "nnabla"))
        assert {path for path in hub.requests if "/main/" in path} == {
            "/me/model/resolve/main/unet/config.json"
        }
        with pytest.raises(UserError, match=r"vqvae/config\.json: _class_name=None"):
            diffusion.load(f"me/model@{NEW}", "nnabla")
        hub.go_offline()
        assert_predicts_as_recorded(diffusion.load("me/model", "nnabla"))
        shutil.rmtree(tmp_path / "cache/models--me--model/.no_exist")
        with pytest.raises(UserError, match=r"did not give its model_index\.json"):
            diffusion.load("me/model", "nnabla")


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


def test_fine_tuning_starts_from_the_model_and_then_needs_it_no_more(folder, tmp_path, capsys):
    config = fine_tuning(folder, tmp_path)
    run = run_training(config)
    x = np.random.default_rng(1).normal(size=(2, 3, 8, 8))
    before = diffusion.load(folder, "nnabla").predict(x, 50, labels=1)
    shutil.rmtree(folder)
    for ema in (True, False):
        after = diffusion.load(run, "nnabla", ema=ema).predict(x, 50, labels=1)
        assert 0 < np.abs(after - before).max() < 0.05 * np.abs(before).max()
    assert open_checkpoint(run).settings(diffusion.DiffusionConfig).model.widths == (4, 8)

    run_training(config.changed({"run.steps": 3}))
    assert command("train", run, "run.steps=4", f"model.pretrained={tmp_path / 'moved'}") == 0
    assert "moved is not read" in capsys.readouterr().err
    assert open_checkpoint(run).step == 4


def test_fine_tuning_respects_a_key_that_is_given_at_its_default(folder, tmp_path):
    edit(folder, "unet", dropout=0.2)
    assert with_pretrained_settings(fine_tuning(folder, tmp_path)).model.dropout == 0.2
    given = fine_tuning(folder, tmp_path, "model.dropout=0")
    assert with_pretrained_settings(given).model.dropout == 0
    for key in ("data.size=32", "model.groups=8", "process.schedule=cosine", "process=edm"):
        name, value = key.split("=")
        with pytest.raises(UserError, match=f"{name} is {value}, but"):
            with_pretrained_settings(fine_tuning(folder, tmp_path, key))


def test_fine_tuning_refuses_what_contradicts_the_model(folder, tmp_path):
    with pytest.raises(UserError, match=r"model\.blocks is 3, but .* has 1"):
        run_training(fine_tuning(folder, tmp_path, "model.blocks=3"))
    assert not (tmp_path / "run").exists()


def test_fine_tuning_keeps_the_schedulers_options_and_lowers_the_rate(folder, tmp_path):
    kept = {"clip_sample": False, "timestep_spacing": "trailing", "rescale_betas_zero_snr": True}
    edit(folder, "scheduler", **kept)
    data = fine_tuning(folder, tmp_path).data.path
    keys = [f"model.pretrained={folder}", f"data.path={data}", "train.batch_size=2"]
    for steps in (1, 2):
        config = tiny(tmp_path / "run", *keys, f"run.steps={steps}", preset="diffusion/fashion")
        run = run_training(config)
        assert open_checkpoint(run).settings(diffusion.DiffusionConfig).train.learning_rate == 1e-4
    assert command("export", run, f"out={tmp_path}/again") == 0
    options = json.loads((tmp_path / "again/scheduler/scheduler_config.json").read_text())
    assert kept.items() <= options.items()
