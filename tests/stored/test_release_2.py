"""Files of the second release still open, give the same results, and resume the same way."""

import shutil

import numpy as np
import pytest

from nnabla_core import SavedProgram, open_checkpoint
from tests.stored import use
from tests.support import ROOT, assert_close

FIXTURES = ROOT / "tests" / "stored" / "release_2"
RUNS = sorted(path.name for path in FIXTURES.iterdir() if path.is_dir())


@pytest.mark.parametrize("name", [name for name in RUNS if name != "enas-search"])
def test_a_model_gives_what_it_gave(name):
    expected = np.load(FIXTURES / name / "expected.npz")
    [(key, output)] = use.outputs(FIXTURES / name).items()
    assert_close(output, expected[f"output/{key}"])


@pytest.mark.parametrize("name", RUNS)
def test_a_run_goes_on_as_it_would_have(name, tmp_path):
    folder = shutil.copytree(FIXTURES / name, tmp_path / name)
    before = open_checkpoint(folder)
    use.resume(folder)
    after = open_checkpoint(folder)
    assert after.step == before.step + 2

    expected = np.load(FIXTURES / name / "expected.npz")
    names = expected["names"].astype(str)
    change = np.concatenate([(after.state[n] - before.state[n]).ravel() for n in names])
    assert np.linalg.norm(change - expected["change"]) < 0.02 * np.linalg.norm(expected["change"])
    history = (folder / "metrics.jsonl").read_text()
    assert history.startswith((FIXTURES / name / "metrics.jsonl").read_text())


def test_a_saved_program_gives_what_it_gave():
    program = SavedProgram(FIXTURES / "program.npz")
    losses = [float(program.advance()["loss"]) for _ in range(3)]
    assert_close(losses, np.load(FIXTURES / "program-expected.npz")["loss"])
