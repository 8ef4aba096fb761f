from pathlib import Path
from typing import Any, Literal, Optional

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import create_model

from nnabla_core import Config, DataConfig, Experiment, RunConfig, UserError, load_config
from nnabla_core.config import BatchSize, FrameCount, SampleCount, dump_config
from nnabla_core.config.listing import keys_of


class Model(Config):
    rate: float = 0.1
    widths: tuple[int, ...] = (8,)
    mode: Literal["fast", "none"] = "fast"
    name: str = "a"
    clip: Optional[float] = 1.0
    flag: bool = False
    extra: dict[str, Any] = {}


class Settings(Experiment):
    run: RunConfig = RunConfig(steps=77, seed=5)
    data: DataConfig = DataConfig()
    model: Model = Model()


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(content, *overrides):
        Path("cfg.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        return load_config(Settings, "cfg.yaml", overrides)

    return load


def test_a_file_changes_only_what_it_names_and_overrides_win(load, tmp_path):
    config = load("run:\n  steps: 3\nmodel: {rate: 0.5}\n", "model.rate=0.25")
    assert (config.run.steps, config.run.seed, config.model.rate) == (3, 5, 0.25)
    assert config.run.dir == tmp_path / "runs" / "cfg"


@pytest.mark.parametrize(
    ("key", "text", "expected"),
    [
        ("model.rate", "1e-4", 1e-4),
        ("run.steps", "1e6", 10**6),
        ("run.steps", "100_000", 100_000),
        ("run.steps", "010", 10),
        ("model.mode", "FAST", "fast"),
        ("model.mode", "None", "none"),
        ("model.name", "1.10", "1.10"),
        ("model.name", "no", "no"),
        ("model.clip", "None", None),
        ("model.clip", "null", None),
        ("model.flag", "Yes", True),
        ("model.widths", "[1, 2]", (1, 2)),
        ("model.widths", "1,2", (1, 2)),
        ("data.channels", "3", 3),
        ("model.extra", "{g: 9.8, on: true, id: '7'}", {"g": 9.8, "on": True, "id": "7"}),
    ],
)
def test_values_as_people_write_them(load, key, text, expected):
    section, name = key.split(".")
    for config in (
        load(f"{section}:\n  {name}: {text}"),
        load(f"{key}: {text}"),
        load("", f"{key}={text}"),
    ):
        assert getattr(getattr(config, section), name) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_encodings_line_ends_and_paths(load, tmp_path, encoding):
    config = load("data:\r\n  path: mes données\r\nrun:\r\n  dir: ~/r\r\n".encode(encoding))
    assert config.data.path == tmp_path / "mes données"
    assert config.run.dir == (Path.home() / "r").resolve()


def test_anchors_and_merge_keys(load):
    config = load("_base: &b {steps: 4, seed: 9}\nrun:\n  seed: &s 2\n  <<: *b\n  log_every: *s\n")
    assert (config.run.steps, config.run.seed, config.run.log_every) == (4, 2, 2)


def test_extends_is_found_beside_the_file(load, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/base.yaml").write_text("run: {steps: 1, seed: 1}\nmodel: {extra: {a: 1}}")
    (tmp_path / "sub/middle.yaml").write_text("extends: base.yaml\nrun: {steps: 2}")
    config = load("extends: sub/middle.yaml", "model.extra.b=2")
    assert (config.run.steps, config.run.seed, config.model.extra) == (2, 1, {"a": 1, "b": 2})


BOMB = "_0: &a0 [1, 1]\n" + "".join(f"_{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(28))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("run:\n  step: 3", r"cfg.yaml, line 2: there is no key 'run.step'.*'run.steps'"),
        ("steps: 3", "Did you mean 'run.steps'"),
        ("modle: {rate: 1}", "Did you mean 'model'"),
        ("run: {seed: 1}\nrun: {steps: 2}", "line 2: the key 'run' appears twice"),
        ("run: {seed: 1}\nrun.seed: 2", "line 2: the key 'run.seed' appears twice"),
        ("model.extra.a: 1\nmodel: {extra: {a: 2}}", "the key 'model.extra.a' appears twice"),
        ("epochs: 3", r"there is no key 'epochs'\. See --help"),
        ("model: {lr: 3}", r"no key 'model.lr'\. The keys of model are rate, widths"),
        ("run: {steps: 1.5}", "line 1: run.steps is 1.5"),
        ("run: {steps: true}", "run.steps is 'true'"),
        ("run: {steps: 0}", "greater than or equal to 1"),
        ("model: {rate: nan}", "finite"),
        ("model: {mode: slow}", "'fast' or 'none'"),
        ("run: 3", "is a section"),
        ("- a", "key: value"),
        ("run:\n\tsteps: 1", "line 2 is not valid YAML.*Line 2 has a tab"),
        ("run:\n  seed:\xa01\n  steps: 1", "Line 2 has a no-break space"),
        ("run:\n  steps:", "line 2: run.steps is empty"),
        ("extends: cfg.yaml", "extends itself"),
        ("extends: nothing", "neither a YAML file nor a preset"),
        ("run: !!python/object/apply:os.getcwd []", "not supported"),
        ("data: {path: é}".encode("cp1252"), "Save it as UTF-8"),
        pytest.param("a: " + "[" * 5000, "nested more than", id="deep"),
        pytest.param("#" * 300_000, "larger than", id="large"),
        pytest.param(BOMB, "anchors and aliases", id="aliases"),
    ],
)
def test_bad_files_get_one_clear_error(load, content, message):
    with pytest.raises(UserError, match=message):
        load(content)


def test_a_dumped_config_loads_as_itself(load):
    config = load("model: {name: '1e3', clip: null, rate: 1e-7, extra: {a: '1e3', b: 1e3}}")
    assert load(dump_config(config)) == config


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.sampled_from(["run.steps", "run.dir", "model.widths", "model.extra", "model", ""]), st.text()
)
def test_any_override_is_read_or_refused(key, text):
    try:
        config = load_config(Settings, None, [f"{key}={text}"])
    except UserError as error:
        assert key in str(error)
    else:
        assert config.changed({}) == config


@pytest.mark.parametrize(
    ("kind", "limit"), [(BatchSize, 65_536), (SampleCount, 10**6), (FrameCount, 10_000)]
)
def test_a_count_beyond_its_limit_is_refused_by_name_and_help_states_the_limit(kind, limit):
    model = create_model("Keys", __base__=Config, amount=(Optional[kind], None))
    assert load_config(model, None, [f"amount={limit}"]).amount == limit
    with pytest.raises(UserError, match=f"amount is {limit + 1}; .*{limit}"):
        load_config(model, None, [f"amount={limit + 1}"])
    assert next(keys_of(model)).meaning.endswith(f"At most {limit:,}.")
