import json

import numpy as np
import pytest

from nnabla_core import open_checkpoint
from tests.diffusion.helpers import command, task, tiny
from tests.nnabla_core.scores.seeded import write_vgg
from tests.support import assert_same_state


@pytest.fixture(scope="module")
def features(tmp_path_factory):
    return [f"features={write_vgg(tmp_path_factory.mktemp('vgg'))}", "feature_size=32"]


def test_a_run_is_scored_while_it_trains_and_afterwards(tmp_path, monkeypatch, features):
    monkeypatch.chdir(tmp_path)
    scoring = [*features, "steps=2"]
    train = ["diffusion/tiny", "run.engine=nnabla", "run.steps=2", "run.dir=run", "eval.samples=12"]
    assert command("train", *train, *(f"eval.{key}" for key in scoring)) == 0
    logged = json.loads((tmp_path / "run/metrics.jsonl").read_text().splitlines()[-1])
    assert open_checkpoint("run/best.h5").merit == -logged["frechet/generated"]

    evaluate = ["evaluate", "run/best.h5", "engine=nnabla", "count=12", *scoring]
    assert command(*evaluate, "out=s.json") == 0
    record = json.loads((tmp_path / "s.json").read_text())
    assert record["scores"]["frechet"] == logged["frechet/generated"] > record["floor"]["frechet"]
    assert (record["generated_count"], record["sampling"]["evaluations"]) == (12, 2)
    assert command(*evaluate, "out=run/best.h5") == 2


def test_the_seed_alone_decides_the_first_weights_with_or_without_features(tmp_path, features):
    def weights(*keys):
        return task(tiny(tmp_path, "eval.samples=12", *keys)).engine.read()

    scoring = [f"eval.{key}" for key in features]
    first = weights("run.seed=1", *scoring)
    assert_same_state(first, weights("run.seed=1"))
    name = "network/first/conv/W"
    assert not np.allclose(first[name], weights("run.seed=2", *scoring)[name])
