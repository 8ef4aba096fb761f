"""What may change between the parts of a run, and what is refused."""

import dataclasses
import os
import shutil
import tracemalloc
from pathlib import Path
from typing import Optional

import numpy as np
import pytest

from nnabla_core import Config, Task, UserError, fit, load_config, open_checkpoint, open_images
from nnabla_core.run import refitted_state, sliceable, under
from tests.nnabla_core.run.toy import Settings, Toy, logged_steps, saved_steps, train


def test_changes_to_shapes_and_facts_are_refused_by_name(whole):
    before = (whole / "config.yaml").read_text()
    with pytest.raises(UserError, match="width was 3 and is now 4"):
        train(whole, "run.steps=30", "width=4")
    with pytest.raises(UserError, match=r"data\.path gives 2"):
        train(whole, "run.steps=30", fact=2)
    train(whole, "run.steps=5")
    assert saved_steps(whole) == [12, 16, 20] and (whole / "config.yaml").read_text() == before


def test_a_changed_rate_is_used_printed_and_marked_in_every_later_report(tmp_path, capsys):
    train(tmp_path, "run.steps=4")
    before = open_checkpoint(tmp_path).weights("net")["affine/W"]
    train(tmp_path, "run.steps=8", "rate=0")
    assert "rate was 0.1 and is now 0" in capsys.readouterr().out
    assert (open_checkpoint(tmp_path).weights("net")["affine/W"] == before).all()
    train(tmp_path, "run.steps=12")
    assert "is now" not in capsys.readouterr().out
    train(tmp_path, "run.steps=16", "rate=0.3")
    page = (tmp_path / "report.html").read_text()
    assert "<td>4</td><td>rate</td><td>0.1</td><td>0.0</td>" in page
    assert "<td>12</td><td>rate</td><td>0.0</td><td>0.3</td>" in page


def test_a_fine_tuned_run_needs_its_source_no_more(whole, tmp_path):
    shutil.copytree(whole, tmp_path / "source")
    train(tmp_path / "run", f"run.init_from={tmp_path}/source", "run.steps=2")
    (tmp_path / "source").rename(tmp_path / "moved")
    train(tmp_path / "run", "run.steps=3")
    train(tmp_path / "run", f"run.init_from={tmp_path}/moved", "run.steps=4")
    assert saved_steps(tmp_path / "run") == [2, 3, 4]


def test_scores_from_other_eval_settings_have_their_own_best(tmp_path):
    train(tmp_path, "run.steps=4")
    train(tmp_path, "run.steps=5", "eval.colour=1")
    train(tmp_path, "run.steps=6", "eval.offset=100")
    train(tmp_path, "run.steps=7")
    best = {path.name: open_checkpoint(path).step for path in tmp_path.glob("*.h5")}
    assert best == {"best.h5": 5, "best-2.h5": 7}
    train(tmp_path, "run.steps=8", "eval.offset=0")
    assert open_checkpoint(tmp_path / "best.h5").step == 8


def test_a_broken_line_of_metrics_costs_that_line_only(whole, tmp_path):
    metrics = train(tmp_path, "run.steps=8") / "metrics.jsonl"
    lines = metrics.read_bytes().splitlines()
    junk = [b"", b"\xff\x00", b"[1]", b'{"step": "x"}', b'{"step": 1', b'{"step": 99}']
    metrics.write_bytes(b"\n".join([lines[0], *junk, *lines[1:]]))
    assert logged_steps(train(tmp_path)) == logged_steps(whole)


class Files(Config):
    path: Optional[Path] = None


class WithData(Settings):
    data: Files = Files()


class Own(Toy):
    facts = Task.facts


class OwnImages(Own):
    def __init__(self, settings, engine):
        super().__init__(settings, engine)
        self.images = open_images(settings.data.path, size=4)

    def facts(self):
        return {"data.path": self.images.fingerprint}


@pytest.mark.parametrize("task", [Own, OwnImages])
def test_a_users_experiment_notices_that_its_data_changed_but_not_that_it_moved(tmp_path, task):
    def resume(name, value, steps):
        np.save(tmp_path / name, np.full((5, 4, 4), value, np.uint8))
        keys = {"run.dir": tmp_path / "run", "run.engine": "nnabla", "run.steps": steps}
        fit(load_config(WithData, None, {**keys, "data.path": tmp_path / name}), task)

    resume("first.npy", 7, steps=1)
    resume("moved.npy", 7, steps=2)
    with pytest.raises(UserError, match="its data has changed"):
        resume("other.npy", 8, steps=3)
    assert saved_steps(tmp_path / "run") == [1, 2]


def test_the_files_fingerprint_of_a_second_release_run_is_still_checked(tmp_path):
    np.save(tmp_path / "data.npy", np.zeros(3))
    keys = {"run.dir": tmp_path / "run", "run.engine": "nnabla", "data.path": tmp_path / "data.npy"}
    checkpoint = open_checkpoint(fit(load_config(WithData, None, {**keys, "run.steps": 1}), Own))
    released = dataclasses.replace(
        checkpoint, facts={}, notes={"data": [*checkpoint.facts.values()]}
    )
    released.save(tmp_path / "run/checkpoints/step-00000001.h5")
    np.save(tmp_path / "data.npy", np.ones(3))
    with pytest.raises(UserError, match="its data has changed"):
        fit(load_config(WithData, None, {**keys, "run.steps": 2}), Own)


def test_state_may_come_and_go_only_where_the_task_allows(tmp_path):
    def grown(allowed):
        class Grown(Toy):
            def __init__(self, settings, engine):
                super().__init__(settings, engine)
                engine.scope("extra").buffer("p", 3)

            def resumed_state(self, checkpoint):
                return refitted_state(checkpoint, self.engine, [allowed])

        return Grown

    train(tmp_path, "run.steps=4")
    with pytest.raises(UserError, match="add 'extra/p'"):
        train(tmp_path, task=grown("net/*"))
    assert open_checkpoint(train(tmp_path, task=grown("extra/*"))).state["extra/p"] == 3


def test_a_large_buffer_is_restored_without_a_second_copy(tmp_path):
    buffer = np.arange(2**22, dtype=np.float32).reshape(-1, 8)  # 16 MiB
    expected = buffer.copy()

    class Buffered(Toy):
        def save(self):
            return {**super().save(), "replay/rows": buffer}

        def restore(self, saved):
            rows = sliceable(under("replay/", saved), "rows")
            for start in range(0, len(rows), 10_000):
                buffer[start : start + 10_000] = rows[start : start + 10_000]

    train(tmp_path, "run.steps=1", task=Buffered)
    buffer[:] = 0
    tracemalloc.start()
    train(tmp_path, "run.steps=2", task=Buffered)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < buffer.nbytes / 2 and (buffer == expected).all()

    newest = tmp_path / "checkpoints/step-00000002.h5"
    opened = open_checkpoint(newest)
    content = bytearray(newest.read_bytes())
    content[len(content) // 2] ^= 1
    newest.unlink()
    newest.write_bytes(content)
    assert (opened.task["replay/rows"] == expected).all()
    with pytest.raises(UserError, match="'task/replay/rows' fails its checksum"):
        open_checkpoint(newest)


@pytest.mark.parametrize("name", ["metrics.jsonl", "config.yaml", "report.html"])
@pytest.mark.parametrize("link", [Path.symlink_to, lambda copy, original: os.link(original, copy)])
def test_a_copy_that_links_to_a_file_of_the_original_leaves_it_alone(tmp_path, name, link):
    original = train(tmp_path / "original", "run.steps=2") / name
    copy = shutil.copytree(original.parent, tmp_path / "copy")
    (copy / name).unlink()
    link(copy / name, original)
    before = original.read_bytes()
    assert logged_steps(train(copy, "run.steps=4")) == [2, 4]
    assert original.read_bytes() == before


def test_a_lock_that_is_a_link_leaves_its_target_alone(tmp_path):
    run = train(tmp_path / "run", "run.steps=2")
    (tmp_path / "thesis").write_text("mine")
    (run / ".lock").unlink(missing_ok=True)
    (run / ".lock").symlink_to(tmp_path / "thesis")
    assert saved_steps(train(run, "run.steps=3")) == [2, 3]
    assert (tmp_path / "thesis").read_text() == "mine"


def test_a_linked_folder_of_an_inner_run_is_refused_too(tmp_path):
    run = train(tmp_path / "run", "run.steps=2")
    (tmp_path / "elsewhere").mkdir()
    (run / "random-1").mkdir()
    (run / "random-1/samples").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(UserError, match="random-1/samples leads to"):
        fit(load_config(Settings, run, ["run.steps=3"]), Toy)


def test_a_linked_folder_is_written_to_only_once_the_user_gives_run_dir(tmp_path):
    run = train(tmp_path / "run", "run.steps=2")
    elsewhere = (run / "checkpoints").rename(tmp_path / "elsewhere")
    (run / "checkpoints").symlink_to(elsewhere)
    with pytest.raises(UserError, match="outside the run"):
        fit(load_config(Settings, run, ["run.steps=3"]), Toy)
    assert saved_steps(run) == [2]
    assert saved_steps(train(run, "run.steps=3")) == [2, 3]
