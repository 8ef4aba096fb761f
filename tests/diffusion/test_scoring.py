import json

from diffusion.commands import COMMANDS
from nnabla_core import open_checkpoint
from nnabla_core.cli import main
from tests.nnabla_core.features.seeded import write_vgg


def test_a_run_is_scored_while_it_trains_and_afterwards(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scoring = [f"features={write_vgg(tmp_path)}", "feature_size=32", "steps=2"]
    train = ["train", "diffusion/tiny", "run.engine=nnabla", "run.steps=2", "run.dir=run"]
    assert (
        main("diffusion", COMMANDS, [*train, "eval.samples=12", *(f"eval.{s}" for s in scoring)])
        == 0
    )
    logged = json.loads((tmp_path / "run/metrics.jsonl").read_text().splitlines()[-1])
    assert open_checkpoint("run/best.h5").merit == -logged["frechet/generated"]

    evaluate = ["evaluate", "run/best.h5", "engine=nnabla", "count=12", "out=s.json", *scoring]
    assert main("diffusion", COMMANDS, evaluate) == 0
    record = json.loads((tmp_path / "s.json").read_text())
    assert record["scores"]["frechet"] == logged["frechet/generated"] > record["floor"]["frechet"]
    assert (record["generated_count"], record["sampling"]["evaluations"]) == (12, 2)
