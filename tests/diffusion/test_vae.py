"""Pretrained autoencoders and latent pipelines, held to what diffusers gave with seeded weights."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import diffusion
from diffusion.autoencoders.autoencoder import Codec
from diffusion.training import DiffusionTask
from nnabla_core import UserError, open_checkpoint
from nnabla_core.data import open_data
from nnabla_core.io import to_unit_range
from tests.diffusion.helpers import command, tiny

RECORDED = Path(__file__).parent / "recorded"
THEIRS = np.load(RECORDED / "encoders.npz")
DDIM = {"sampler": "ddim", "steps": 4}


@pytest.mark.parametrize("kind", ["kl", "vq"])
def test_an_autoencoder_matches_diffusers(kind, engine_name):
    codec = diffusion.load(RECORDED / kind, engine_name).codec
    codes = THEIRS[f"{kind}_codes"]
    np.testing.assert_allclose(codec.encode(THEIRS[f"{kind}_images"]), codes, atol=1e-4)
    np.testing.assert_allclose(codec.decode(codes), THEIRS[f"{kind}_decoded"], atol=1e-4)


@pytest.mark.parametrize("kind", ["kl", "vq"])
def test_a_latent_pipeline_and_its_export_match_diffusers(kind, tmp_path):
    noise = THEIRS[f"{kind}_noise"]
    expected = np.moveaxis(THEIRS[f"{kind}_samples"], -1, 1) * 2 - 1
    samples = diffusion.load(RECORDED / kind, "nnabla").sample(noise=noise, **DDIM)
    np.testing.assert_allclose(samples.clip(-1, 1), expected, atol=1e-4)
    keys = ["whole=true", "sampler=ddim", "steps=4", f"out={tmp_path}/x.onnx"]
    assert command("export", RECORDED / kind, *keys) == 0
    (image,) = onnxruntime.InferenceSession(tmp_path / "x.onnx").run(None, {"noise": noise})
    np.testing.assert_allclose(image.clip(-1, 1), expected, atol=1e-4)


def test_a_run_trains_on_cached_codes_and_resumes_without_the_source(tmp_path, monkeypatch):
    source = shutil.copytree(RECORDED / "kl/vqvae", tmp_path / "vae")
    keys = ["latent=vae", f"latent.pretrained={source}", "train.mirror=true", "data.limit=4"]
    keys += ["data.paired=small", "train.batch_size=16"]
    batches = []
    batch = DiffusionTask.batch
    monkeypatch.setattr(DiffusionTask, "batch", lambda *a: batches.append(batch(*a)) or batches[-1])
    model = diffusion.train(tiny(tmp_path / "whole", *keys))

    images = to_unit_range(open_data(tiny(tmp_path / "whole").data)[:])
    codes = model.codec.encode(np.concatenate([images, images[..., ::-1]]))
    distances = np.abs(batches[0]["data"][:, None] - codes).max((2, 3, 4))
    assert distances.min(1).max() < 2e-3
    assert set(distances.argmin(1) // len(images)) == {0, 1}
    np.testing.assert_allclose(
        model.codec.decode(THEIRS["kl_codes"]), THEIRS["kl_decoded"], atol=1e-4
    )

    calls = []
    encode = Codec.encode
    monkeypatch.setattr(Codec, "encode", lambda *a: calls.append(1) or encode(*a))
    diffusion.train(tiny(tmp_path / "parts", *keys, "run.steps=1"))
    assert len(calls) == 1  # for the report's reconstructions
    shutil.rmtree(source)
    diffusion.train(tiny(tmp_path / "parts", *keys))
    whole, parts = (open_checkpoint(tmp_path / name).state for name in ("whole", "parts"))
    assert all(np.array_equal(whole[name], parts[name]) for name in whole)


def test_a_latent_pipeline_is_fine_tuned_and_edits(tmp_path):
    keys = [f"model.pretrained={RECORDED / 'vq'}", "train.learning_rate=1e-9", "data.limit=4"]
    model = diffusion.train(tiny(tmp_path, *keys))
    expected = np.moveaxis(THEIRS["vq_samples"], -1, 1) * 2 - 1
    samples = model.sample(noise=THEIRS["vq_noise"], **DDIM)
    np.testing.assert_allclose(samples.clip(-1, 1), expected, atol=1e-4)
    edited = model.sample(images=THEIRS["vq_images"], mask=np.eye(8), steps=2)
    changed = (edited != THEIRS["vq_images"]).any((0, 1))
    np.testing.assert_array_equal(changed, np.eye(8))


@pytest.mark.parametrize("key, value", [("norm_type", "spatial"), ("latents_mean", [0, 1])])
def test_an_option_that_is_not_implemented_is_refused(tmp_path, key, value):
    path = shutil.copytree(RECORDED / "vq", tmp_path / "model") / "vqvae/config.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), key: value}))
    with pytest.raises(UserError, match=f"{key}=.* is not implemented"):
        diffusion.load(tmp_path / "model", "nnabla")
