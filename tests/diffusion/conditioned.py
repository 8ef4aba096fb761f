"""A small set of pictures with every kind of condition."""

from pathlib import Path

import numpy as np
from PIL import Image

import diffusion
from diffusion.training import DiffusionTask, run_training
from nnabla_core import Engine
from tests.diffusion.helpers import randomise, tiny

RECORDED = Path(__file__).parent / "recorded"
COUNT = 12
TEXT = ["data.captions=txt", f"conditions.captions.encoder={RECORDED / 'bert'}"]
TRANSFORMER = ["model=transformer", "model.width=8", "model.layers=1", "model.head_size=4"]
GIVEN = {
    "attributes": [{"weight": 2, "taken": 1_700_000_003}, "1700000004,2"],
    "prompt": ["a dark square", "a square dark"],
    "paired": [np.zeros((1, 1, 8, 8)), np.full((1, 8, 8), 9, np.uint8)],
}
FIRST = {key: values[0] for key, values in GIVEN.items()}
X = np.random.default_rng(1).standard_normal((2, 1, 8, 8)).astype(np.float32)


def write_set(folder, count=COUNT):
    """Noise in photos/, its negative in sketches/, and a caption and a row for each."""
    random = np.random.default_rng(0)
    lines = ["file_name;taken;weight;note"]
    for name in ("photos", "sketches"):
        (folder / name).mkdir()
    for index in range(count):
        pixels = random.integers(256, size=(8, 8), dtype=np.uint8)
        pixels[0] = index
        Image.fromarray(pixels).save(folder / f"photos/{index:03}.png")
        Image.fromarray(255 - pixels).save(folder / f"sketches/{index}_edges.png")
        (folder / f"photos/{index:03}.txt").write_text(["a dark square", "light"][index % 2])
        lines.append(f"{index:03}.png;{1_700_000_000 + index};{index},5;fine")
    (folder / "photos/metadata.csv").write_text("\n".join(lines))
    return folder


def everything(folder):
    paths = [f"data.path={folder}/photos", f"data.paired={folder}/sketches"]
    return [*paths, "data.attributes=taken,weight", *TEXT, *TRANSFORMER]


def task_of(monkeypatch, folder, *keys):
    """The task that `train` would fit."""
    made = []

    def fit(config, make):
        made.append(make(config, Engine("nnabla")))

    monkeypatch.setattr("diffusion.training.fit", fit)
    run_training(tiny(folder / "run", *keys))
    assert isinstance(made[0], DiffusionTask)
    return made[0]


def shaken(run, engine="nnabla"):
    model = diffusion.load(run, engine)
    randomise(model.engine, model.network.scope)
    return model
