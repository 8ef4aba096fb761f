import json
import shutil
from unittest import mock

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import nnabla_gan
from nnabla_core import load_config, open_checkpoint
from nnabla_core.config.listing import keys_of
from nnabla_gan.commands import COMMANDS, direction
from tests.nnabla_core.scores.seeded import write_vgg
from tests.support import ROOT, assert_close, assert_same_run, python

TINY = ["train", "stylegan2/tiny", "run.engine=nnabla"]


def test_a_resume_is_exact(command, capsys, engine_name):
    def train(folder, *overrides):
        keys = [f"run.engine={engine_name}", f"run.dir={folder}", "run.eval_every=99"]
        assert command(*TINY, *keys, "eval.samples=4", *overrides) == 0
        return capsys.readouterr().out

    assert f"Engine: {engine_name} on " in train("whole")
    train("parts", "run.steps=7")  # no multiple of 4 or 16
    assert "Resuming from step 7" in train("parts", "run.steps=20")
    assert_same_run("whole", "parts")


def test_rates_weights_and_augmentation_may_change_on_a_resume(command, tiny_run, capsys):
    def go_on(*keys):
        before = open_checkpoint("run")
        assert command("train", "run", f"run.steps={before.step + 1}", *keys) == 0
        return before.state, open_checkpoint("run").state

    shutil.copytree(tiny_run, "run")
    before, after = go_on(
        "train.generator_learning_rate=1e-9", "augment.mode=fixed", "augment.p=0.25"
    )
    assert "train.generator_learning_rate was 0.006 and is now 1e-09" in capsys.readouterr().out
    moved = {name: np.abs(after[name] - before[name]).max() for name in before}
    assert moved["generator/synthesis/constant"] < 1e-6 < moved["discriminator/head/logit/W"]
    assert after["training/augment_p"] == [0.25]
    assert go_on("augment.p=0.5")[1]["training/augment_p"] == [0.5]

    before, after = go_on("augment.mode=off", "augment.p=0", "regularisers.r1.weight=0")
    assert before.keys() - after.keys() == {"training/augment_p", "health/r1"}
    assert go_on("regularisers.r1.weight=3", "regularisers.r1.every=1")[1]["health/r1"][0] == 1

    assert command("train", "run", "run.steps=99", "model.latent_size=4") == 2
    assert "model.latent_size was 16 and is now 4" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("key", "warning"),
    [
        ("regularisers.ewc.fisher_examples=9", "while regularisers.ewc.weight is 0"),
        ("augment.target=0.5", "augment.target has no effect with augment.mode=off"),
        ("train.mixing=0.5", None),
    ],
)
def test_a_key_without_effect_gets_a_warning(capsys, key, warning):
    load_config(nnabla_gan.GanConfig, "stylegan2/tiny", [key]).warn_of_unused_keys()
    said = capsys.readouterr().err
    assert warning in said if warning else said == ""


def test_no_command_overwrites_a_checkpoint_or_an_input(command, capsys, tmp_path):
    np.savez("data.npz", np.zeros((4, 8, 8, 3), np.uint8))
    np.savez("d.npz", direction=np.ones(16, np.float32))
    assert command(*TINY, "run.dir=run", "run.steps=1", "data.path=data.npz") == 0
    shutil.copy("run/checkpoints/step-00000001.h5", "alone.h5")
    assert command("sample", "run", "engine=nnabla", "count=1", "out=a.png") == 0
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*") if path.is_file()}
    for arguments in [
        "export run out=run/checkpoints/step-00000001.h5",
        "export run out=alone.h5",
        "sample run out=data.npz",
        "sample run out=run/curves.png",
        "mix run out=run/samples/generated-00000001.png",
        "project run image=a.png out=a.npz",
        "project run image=a.png out=data.npz",
        "evaluate run out=run/metrics.jsonl",
        "edit run mode=pairs direction=d.npz out=run",
        "import alone.h5 out=run",
    ]:
        name, target, *keys = arguments.split()
        engine = [] if name in ("export", "import") else ["engine=nnabla"]
        assert command(name, target, *keys, *engine) == 2, arguments
        assert "out" in capsys.readouterr().err
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*.*") if path.is_file()}


def test_a_given_half_life_is_the_averages_half_life(tmp_path):
    keys = {"run": {"engine": "nnabla", "dir": tmp_path, "steps": 2, "checkpoint_every": 1}}
    nnabla_gan.train("stylegan2/tiny", {**keys, "eval.samples": 2, "train.ema_half_life": 4})
    first, second = (open_checkpoint(path).state for path in sorted(tmp_path.glob("*/step-*")))
    name = "generator/synthesis/constant"  # a batch of 4 halves the earlier weights' share
    expected = (first[name] / 2 + second[name]) / 1.5
    assert np.abs(second["generator_ema/synthesis/constant"] - expected).max() < 1e-5


def test_a_diverging_term_is_named(command, capsys):
    assert command(*TINY, "regularisers.r1.weight=1e38", "run.max_skipped=2", "run.steps=99") == 1
    assert "in 'r1' (2 times in a row)" in capsys.readouterr().err


def test_a_short_config_trains_in_colour_on_fewer_images_than_a_batch(tmp_path):
    np.save(tmp_path / "few.npy", np.random.default_rng(0).integers(256, size=(3, 9, 12, 3)))
    (tmp_path / "cfg.yaml").write_text(
        "extends: stylegan2/tiny\ndata:\n  path: few.npy\nrun: {steps: 2, engine: nnabla}\n"
    )
    python(ROOT / "examples/train_stylegan2.py", "cfg.yaml", cwd=tmp_path)
    assert Image.open(tmp_path / "runs/cfg/samples/generated-00000002.png").mode == "RGB"
    assert json.loads((tmp_path / "runs/cfg/metrics.jsonl").read_text())["swd"] > 0


def test_transparent_rectangles_go_from_training_through_every_tool(command, tmp_path):
    random = np.random.default_rng(0)
    for index in range(8):
        path = tmp_path / "pictures" / "ab"[index % 2] / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(256, size=(12, 16, 4), dtype=np.uint8)).save(path)
    keys = ["data.path=pictures", "run.steps=2", "eval.samples=8", "augment.mode=adaptive"]
    assert command(*TINY, *keys, "data.size=[12,16]", "data.channels=4", "run.dir=a") == 0
    assert command(*TINY, *keys, "run.init_from=a", "regularisers.cdc.weight=1", "run.dir=run") == 0
    vgg = write_vgg(tmp_path)
    for arguments in [
        "sample count=1 out=one.png",
        "mix rows=1 columns=2",
        "interpolate count=1 stops=2 frames=1",
        f"project image=pictures/a/0.png steps=2 candidates=1 perceptual={vgg} perceptual_size=32",
        "direction positive=a negative=b count=50 classifier_steps=1 confidence=0.5",
        f"evaluate count=4 paths=0 features={vgg} feature_size=32",
    ]:
        name, *keys = arguments.split()
        with mock.patch.object(
            direction, "mean_difference", lambda batches, _: next(batches)[0][0]
        ):
            assert command(name, "run", "engine=nnabla", *keys) == 0, name
    for name, size in ("one", (16, 12)), ("projection", (16, 12)), ("mix", (48, 24)):
        with Image.open(f"{name}.png") as picture:
            assert (picture.mode, picture.size) == ("RGBA", size)

    assert command("export", "run", "out=g.h5") == 2
    assert command("export", "run", "out=g.onnx") == 0
    model = nnabla_gan.load("run", "nnabla")
    inputs = {"z": model.latents(3), "label": np.int64([0, 1, 0])}
    (images,) = onnxruntime.InferenceSession("g.onnx").run(["image"], inputs)
    assert images.shape == (3, 4, 12, 16)
    assert_close(images, model.generate(inputs["z"], labels=inputs["label"]))


def test_the_three_kinds_of_output_hold_the_same_images(tiny_run, command, tmp_path):
    for out in ("a.png", "a.npz", "folder"):
        assert command("sample", tiny_run, "count=27", f"out={out}", "engine=nnabla") == 0
    pixels = np.load("a.npz")["arr_0"]
    assert pixels.dtype == np.uint8 and pixels.shape == (27, 8, 8, 1)
    files = sorted(tmp_path.glob("folder/*.png"))
    assert np.array_equal([np.asarray(Image.open(file)) for file in files], pixels[..., 0])
    assert np.array_equal(np.asarray(Image.open("a.png"))[8:16, :8], pixels[6, ..., 0])


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["train", "nothing.yaml"], "nothing.yaml"),
        (["train", "data.size=50"], "data.size is 50"),
        (["train", "data.path=nowhere"], "nowhere"),
        (["train", "train.batchsize=2"], "train.batch_size"),
        (["train", "stylegan2/bench", "model.conditional=true"], "no labels"),
        (["train", "stylegan2/ffhq256"], "data.path"),
        (["sample"], "RUN is missing"),
        (["sample", "."], "no checkpoints"),
        (["dance"], "no command 'dance'"),
    ],
)
def test_bad_input_is_one_message_and_leaves_nothing(command, capsys, tmp_path, arguments, named):
    assert command(*arguments) == 2
    assert named in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", COMMANDS)
def test_help_explains_every_key(command, capsys, name):
    assert command(name, "--help") == 0
    shown = capsys.readouterr().out
    for key in keys_of(COMMANDS[name].settings):
        assert key.meaning and f"  {key.name}=" in shown, key.name


def test_presets_load_and_the_default_one_is_the_defaults():
    names = [f"stylegan2/{path.stem}" for path in ROOT.glob("configs/stylegan2/*.yaml")]
    configs = {name: load_config(nnabla_gan.GanConfig, name) for name in names}
    with_variety = nnabla_gan.GanConfig().changed({"regularisers.variety.weight": 10})
    assert configs["stylegan2/fashion"].changed({"run.dir": None}) == with_variety
    assert configs["stylegan2/ffhq256"].architecture(3, 0).generator_widths[-3:] == (256, 128, 64)
