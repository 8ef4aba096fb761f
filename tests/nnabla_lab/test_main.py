import os
import signal
import subprocess
import sys
from dataclasses import replace

import pytest

from nnabla_core import Run, open_checkpoint
from nnabla_core.config.load import preset_names
from nnabla_lab import sweep
from nnabla_lab.main import main
from nnabla_lab.packages import PACKAGES

SWEEP = ["sweep", "agents", "train", "sac/tiny"]
TINY = ["run.engine=nnabla", "run.steps=4", "run.log_every=2", "eval.episodes=1"]
TOOLS = ["presets", "info", "score", "compare", "sweep", "doctor", "clear-cache"]
FORTY = ",".join(map(str, range(1, 41)))
GRID = ["run.seed=0,1", "model.widths=[4],[4, 4]"]


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    assert main([*SWEEP, *TINY, *GRID, f"run.dir={folder}"]) == 0
    return folder


def runs_in(folder):
    return sorted(path for path in folder.iterdir() if path.is_dir())


@pytest.mark.parametrize("name", [*PACKAGES, *TOOLS])
def test_every_command_is_listed_and_has_help(name, capsys):
    assert main([]) == 0 and f"\n    {name}" in capsys.readouterr().out
    assert main([name, "--help"]) == 0
    assert capsys.readouterr().out.startswith(f"usage: nnabla-lab {name}")


def test_every_preset_is_listed_with_its_purpose(capsys):
    assert main(["presets"]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines() if line[0] != " "]
    assert [words[0] for words in lines if len(words) > 2] == list(preset_names())


def test_the_doctor_tries_the_engines_and_the_caches_can_be_cleared(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("NNABLA_LAB_CACHE", str(tmp_path))
    cached = tmp_path / "images" / f"{'a' * 64}.pixels"
    cached.parent.mkdir()
    with cached.open("wb") as file:
        file.truncate(20_000_000)
    assert main(["doctor"]) == 0
    words = " ".join(capsys.readouterr().out.split())
    assert "xla on cpu works" in words and "nnabla on cpu works" in words
    assert "images 0.02 GB" in words
    assert main(["clear-cache", "images"]) == 0 and not cached.exists()


def test_a_sweep_trains_each_combination_once(swept, capsys):
    settings = PACKAGES["agents"].commands["train"].settings
    configs = [open_checkpoint(run).settings(settings) for run in runs_in(swept)]
    combinations = {(config.run.seed, config.model.widths) for config in configs}
    assert combinations == {(0, (4,)), (1, (4,)), (0, (4, 4)), (1, (4, 4))}
    assert "model.widths" in (swept / "compare.html").read_text()
    assert main([*SWEEP, *TINY, *GRID, f"run.dir={swept}"]) == 0
    assert capsys.readouterr().out.count(" is finished.") == 4


def test_a_failed_run_costs_only_itself_and_a_signal_stops_the_sweep(tmp_path, monkeypatch, capsys):
    arguments = [*SWEEP, *TINY, "env.id=Missing-v0,Pendulum-v1", f"run.dir={tmp_path}"]
    assert main(arguments) == 1
    assert "These runs failed: env.id-Missing-v0." in capsys.readouterr().err
    assert [open_checkpoint(run).step for run in runs_in(tmp_path)] == [4]

    started = []
    stopped = 128 + signal.SIGTERM
    monkeypatch.setattr(sweep, "run_command", lambda *given: started.append(given) or stopped)
    assert main([*SWEEP, *GRID, f"run.dir={tmp_path}"]) == stopped
    assert len(started) == 1 and len(runs_in(tmp_path)) == 1


def test_a_slurm_array_passes_each_runs_arguments_as_they_are(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "executable", "echo")
    folder = "my $(touch runs) 'sweep'"
    assert main([*SWEEP, "run.seed=3,4", f"run.dir={folder}", "slurm=true"]) == 0
    script = capsys.readouterr().out
    assert "#SBATCH --array=0-1\n" in script
    task = {**os.environ, "SLURM_ARRAY_TASK_ID": "1"}
    echoed = subprocess.run(["bash", "-c", script], env=task, capture_output=True, text=True).stdout
    assert echoed == f"-m nnabla_lab agents train sac/tiny run.seed=4 run.dir={folder}/run.seed-4\n"
    assert [path.name for path in tmp_path.iterdir()] == [folder]


def test_info_gives_the_step_the_settings_and_the_latest_metrics(swept, capsys):
    run = runs_in(swept)[-1]
    assert main(["info", str(run)]) == 0
    words = " ".join(capsys.readouterr().out.split())
    assert "at step 4" in words and "run.seed 1" in words and "step-00000004.h5" in words
    name, value = max(item for item in Run(run).metrics[-1].items() if "return" in item[0])
    assert f"{name} {value:.5g}" in words


def test_info_shows_a_users_variant_without_importing_it(swept, tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "named_in_info.py").write_text("class Own: ...")
    checkpoint = open_checkpoint(runs_in(swept)[0])
    config = checkpoint.config.replace("name: sac", "name: named_in_info:Own")
    replace(checkpoint, config=config).save(tmp_path / "own.h5")
    assert main(["info", str(tmp_path / "own.h5")]) == 0
    assert "algorithm named_in_info:Own" in " ".join(capsys.readouterr().out.split())
    assert "named_in_info" not in sys.modules


def test_compare_writes_where_it_is_told(swept, tmp_path):
    assert main(["compare", *map(str, runs_in(swept)[:2]), f"out={tmp_path}/two.html"]) == 0
    assert "<html" in (tmp_path / "two.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["train"], "invalid choice: 'train'"),
        (["info"], "required: RUN"),
        (["info", "nowhere"], "nowhere"),
        (["compare", "nowhere"], "nowhere"),
        (["compare", "a", "seed=1"], "The only key here is out"),
        (["clear-cache", "pictures"], "no cache 'pictures'"),
        (["sweep", "agents", "export"], "runs train, not 'export'"),
        ([*SWEEP, "run.seed=1"], "No key has several values"),
        ([*SWEEP, "model.widths=8,8"], "model.widths=[8,8]"),
        ([*SWEEP, "run.seed=0,many"], "run.seed"),
        ([*SWEEP, "train.tau=0.1,1e-1"], "the same settings"),
        ([*SWEEP, f"run.seed={FORTY}", f"run.steps={FORTY}"], "1,600 runs (40 of run.seed x 40"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(
    tmp_path, monkeypatch, capsys, arguments, complaint
):
    monkeypatch.chdir(tmp_path)
    assert main(arguments) == 2
    assert complaint in capsys.readouterr().err and not list(tmp_path.iterdir())
