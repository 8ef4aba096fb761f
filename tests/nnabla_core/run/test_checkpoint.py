import errno
import os

import h5py
import numpy as np
import pytest

from nnabla_core import Checkpoint, RunError, UserError, open_checkpoint
from tests.support import assert_same_state

STATE = {"net/w": np.arange(6, dtype=np.float32).reshape(2, 3), "net/s": np.float32(2)[...]}
SAVED = Checkpoint(
    "kind", 7, "run: {seed: 1}", {"classes": ["é"]}, STATE, {"none": np.zeros((0, 2))}, 1.5
)


@pytest.fixture
def path(tmp_path):
    SAVED.save(tmp_path / "a.h5")
    return tmp_path / "a.h5"


def assert_whole(checkpoint):
    assert (checkpoint.kind, checkpoint.step, checkpoint.seconds) == ("kind", 7, 1.5)
    assert (checkpoint.config, checkpoint.facts) == (SAVED.config, SAVED.facts)
    assert_same_state(checkpoint.state, STATE)
    assert checkpoint.task["none"].shape == (0, 2)


def test_a_checkpoint_reads_back_and_is_plain_hdf5(path):
    assert_whole(open_checkpoint(path))
    with h5py.File(path) as file:
        assert file.attrs["format_version"] == 2 and file["state/net/w"][1, 2] == 5


def test_no_altered_or_cut_file_is_read_as_something_else(path):
    content, random, refused = path.read_bytes(), np.random.default_rng(0), 0
    for place in random.integers(len(content), size=300):
        altered = bytearray(content)
        altered[place] ^= 1 << random.integers(8)
        path.write_bytes(altered if place % 4 else content[:place])
        try:
            assert_whole(open_checkpoint(path))  # the byte was padding
        except UserError:
            refused += 1
    assert refused > 100


def test_edits_made_through_hdf5_are_noticed(path):
    with h5py.File(path, "r+") as file:
        del file["state/net/s"]
    with pytest.raises(UserError, match="damaged"):
        open_checkpoint(path)
    with h5py.File(path, "r+") as file:
        file["state/net/w"][0, 0] = 9
    with pytest.raises(UserError, match="'state/net/w' fails"):
        open_checkpoint(path)


def test_a_newer_format_and_another_kind_are_refused(path):
    with pytest.raises(UserError, match="holds a kind run"):
        open_checkpoint(path, "other")
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = 3
    with pytest.raises(UserError, match="Upgrade"):
        open_checkpoint(path)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    def disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(RunError, match="No space left"):
        Checkpoint("new", 8, "", {}, {}).save(path)
    assert list(path.parent.iterdir()) == [path]
    assert_whole(open_checkpoint(path))
