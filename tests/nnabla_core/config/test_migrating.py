"""Stored configs get today's keys, and a user's old key gets its new name."""

from pathlib import Path

import pytest

from diffusion import DiffusionConfig
from diffusion.commands import COMMANDS
from enas.config import RetrainConfig, SearchConfig
from nnabla_core import UserError, load_config, open_checkpoint
from nnabla_core.config import differences, guessed, read_yaml
from nnabla_core.config.merge import key_names
from nnabla_core.migrate import agents, diffusion, enas, gan, migrate
from nnabla_core.migrate.stored import StoredKeys
from nnabla_gan import GanConfig
from rl_agents import AgentConfig
from tests.support import ROOT

FIRST_RELEASE = ROOT / "tests/stored/release_1"
RUNS = sorted(path.parent for path in ROOT.glob("tests/stored/*/*/config.yaml"))
SAMPLE = COMMANDS["sample"].settings


def test_dotted_keys_reach_into_a_variant_that_is_only_named():
    keys = StoredKeys({"optimizer": "adam", "beta": 0.5, "rate": None})
    keys.rename({"beta": "optimizer.beta1", "absent": "never"})
    keys.imply({"optimizer.name": "sgd", "rate": 1, "new.key": 2})
    keys.drop(["optimizer.absent", "absent.key"])
    expected = {"optimizer": {"name": "adam", "beta1": 0.5}, "rate": None, "new": {"key": 2}}
    assert keys.values == expected


@pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run.parent.name}/{run.name}")
def test_a_second_migration_changes_nothing(run):
    kind = open_checkpoint(run, header_only=True).kind
    once = migrate(guessed(read_yaml(run / "config.yaml")), kind)
    assert migrate(once, kind) == once


@pytest.mark.parametrize(
    ("changes", "models"),
    [
        (gan, [GanConfig]),
        (agents, [AgentConfig]),
        (diffusion, [DiffusionConfig, SAMPLE]),
        (enas, [SearchConfig, RetrainConfig]),
    ],
)
def test_every_renamed_key_leads_from_a_key_that_is_gone_to_one_that_exists(changes, models):
    known = {key for model in models for key in key_names(model)}
    assert set(changes.RENAMED.values()) <= known and not changes.RENAMED.keys() & known


@pytest.mark.parametrize(
    ("model", "written", "new"),
    [
        (AgentConfig, "train.actor_rate=0.1", "train.actor_learning_rate"),
        (AgentConfig, "td3={delay: 3}", "algorithm.delay"),
        (GanConfig, "regularisers.r1.gamma=2", "regularisers.r1.weight"),
        (DiffusionConfig, "process.objective=am", "process.name"),
        (SAMPLE, "eta=1", "sampler.eta"),
    ],
)
def test_an_old_key_is_answered_with_its_new_name(model, written, new):
    with pytest.raises(UserError, match=f"is now '{new}'"):
        load_config(model, None, [written])


def test_an_old_key_of_another_package_is_just_unknown():
    with pytest.raises(UserError, match="there is no key"):
        load_config(GanConfig, None, ["model.hidden=4"])


@pytest.mark.parametrize(
    ("algorithm", "noise", "expected"),
    [
        ("td3", "auto", {"name": "auto", "sigma": 0.1}),
        ("sac", "auto", {"name": "auto"}),
        ("ddpg", "ou", {"name": "ou", "sigma": 0.1, "theta": 0.15, "dt": 0.01}),
    ],
)
def test_only_the_keys_of_the_variants_in_use_are_kept(algorithm, noise, expected):
    stored = guessed(read_yaml(FIRST_RELEASE / "agent/config.yaml"))
    stored["algorithm"] = algorithm
    stored["noise"]["kind"] = noise
    stored["td3"]["delay"] = 5
    migrated = StoredKeys(migrate(stored, "agent"))
    assert migrated.get("noise") == expected
    assert migrated.get("algorithm.delay") == (5 if algorithm == "td3" else None)


def test_a_copy_of_an_old_config_file_repeats_its_run(tmp_path):
    run = FIRST_RELEASE / "stylegan2"
    copy = Path(tmp_path, "mine.yaml")
    copy.write_text((run / "config.yaml").read_text())
    config = load_config(GanConfig, copy, {"run.dir": tmp_path / "again"})
    stored = open_checkpoint(run, header_only=True).settings(GanConfig)
    assert [change.key for change in differences(stored, config)] == ["run.dir"]
    assert config.regularisers["path_length"].weight == 2


def test_a_stored_file_with_a_list_for_a_name_gets_one_error(tmp_path):
    text = (FIRST_RELEASE / "agent/config.yaml").read_text()
    (tmp_path / "edited.yaml").write_text(text.replace("kind: auto", "kind: [ou]"))
    with pytest.raises(UserError, match=r"edited\.yaml"):
        load_config(AgentConfig, tmp_path / "edited.yaml", {"run.dir": tmp_path / "new"})
