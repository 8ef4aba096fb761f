import json
import signal
import time

import numpy as np
import pytest
from PIL import Image

import nnabla_gan
from nnabla_core import load_config, open_checkpoint
from nnabla_core.config.fields import keys_of
from nnabla_core.config.loading import preset_names
from nnabla_gan.commands import COMMANDS
from tests.support import ROOT, assert_same_run, python, start_python

TINY = ["train", "stylegan2/tiny", "run.engine=nnabla"]


def test_a_resume_in_a_new_process_is_exact(tmp_path, engine_name):
    def train(folder, *overrides):
        arguments = [*TINY, f"run.engine={engine_name}", f"run.dir={folder}", *overrides]
        return python("-m", "nnabla_gan", *arguments, cwd=tmp_path)[0]

    assert f"Engine: {engine_name} on " in train("whole")
    train("parts", "run.steps=7")  # no multiple of 4 or 16
    assert "Resuming from step 7" in train("parts")
    assert_same_run(tmp_path / "whole", tmp_path / "parts")


def test_sigterm_saves_and_the_run_goes_on_exactly(tmp_path, command):
    process = start_python("-m", "nnabla_gan", *TINY, "run.steps=9999", "run.dir=a", cwd=tmp_path)
    while not list(tmp_path.glob("a/checkpoints/*.h5")) and process.poll() is None:
        time.sleep(0.05)
    process.terminate()
    assert "Stopped and saved" in process.communicate()[1]
    assert process.returncode == 128 + signal.SIGTERM
    steps = open_checkpoint(tmp_path / "a").step + 3
    assert [command(*TINY, f"run.steps={steps}", f"run.dir={name}") for name in "ab"] == [0, 0]
    assert_same_run(tmp_path / "a", tmp_path / "b")


def test_a_diverging_term_is_named(command, capsys):
    assert command(*TINY, "train.r1_gamma=1e38", "run.max_skipped=2", "run.steps=99") == 1
    assert "in 'r1' (2 times in a row)" in capsys.readouterr().err


def test_a_short_config_trains_in_colour_on_fewer_images_than_a_batch(tmp_path):
    np.save(tmp_path / "few.npy", np.random.default_rng(0).integers(256, size=(3, 9, 12, 3)))
    (tmp_path / "cfg.yaml").write_text(
        "extends: stylegan2/tiny\ndata:\n  path: few.npy\nrun: {steps: 2, engine: nnabla}\n"
    )
    python(ROOT / "examples/train_stylegan2.py", "cfg.yaml", cwd=tmp_path)
    assert Image.open(tmp_path / "runs/cfg/samples/generated-00000002.png").mode == "RGB"
    assert json.loads((tmp_path / "runs/cfg/metrics.jsonl").read_text())["swd"] > 0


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
        (["train", "data.size=48"], "data.size is 48"),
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
    names = [name for name in preset_names() if name.startswith("stylegan2/")]
    configs = {name: load_config(nnabla_gan.GanConfig, name) for name in names}
    assert configs["stylegan2/fashion"].changed({"run.dir": None}) == nnabla_gan.GanConfig()
    assert configs["stylegan2/ffhq256"].architecture(3, 0).generator_widths[-3:] == (256, 128, 64)
