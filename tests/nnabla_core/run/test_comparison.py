"""The page that compares runs."""

import json

import numpy as np
import pytest

from nnabla_core import UserError
from nnabla_core.run import write_comparison
from nnabla_core.run.comparison import mean_and_spread
from tests.nnabla_core.run.toy import train


def logged(folder, config, values):
    folder.mkdir(parents=True)
    (folder / "config.yaml").write_text(config)
    lines = (json.dumps({"step": step, "loss": value}) for step, value in enumerate(values, 1))
    (folder / "metrics.jsonl").write_text("\n".join(lines))


def test_seeds_are_grouped_and_only_the_keys_that_differ_are_listed(tmp_path):
    for seed, last in enumerate([1, 2, 6]):
        logged(tmp_path / f"a/{seed}", f"run: {{seed: {seed}}}\nname: x\nsame: 1", [9, last])
    logged(tmp_path / "<b>", "run: {seed: 0}\nname: <script>\nsame: 1", [5, None])
    page = write_comparison([tmp_path, tmp_path / "a/0"], tmp_path / "out.html").read_text()
    assert "4 runs in 2 groups" in page and "<td>0, 1, 2</td>" in page
    assert "<td>loss</td><td>5</td><td>3 ± 2.646</td>" in page
    assert "<td>name</td><td>&lt;script&gt;</td><td>x</td>" in page and "<td>same" not in page
    assert "<b>" not in page and page.count("src=") == page.count('src="data:image/png') == 1


def test_a_run_whose_rate_changed_is_no_repeat_of_one_that_always_had_it(tmp_path):
    train(tmp_path / "changed", "run.steps=2")
    for name in ("changed", "steady"):
        train(tmp_path / name, "run.steps=4", "rate=0.5")
    page = write_comparison([tmp_path], tmp_path / "out.html").read_text()
    assert "<td>rate</td><td>0.1, after step 2 0.5</td><td>0.5</td>" in page


def test_curves_of_other_lengths_and_intervals_count_where_they_exist():
    steps, mean, spread = mean_and_spread([np.array([[0, 0], [4, 4]]), np.array([[2, 4], [6, 0]])])
    np.testing.assert_allclose([steps, mean], [[0, 2, 4, 6], [0, 3, 3, 0]])
    np.testing.assert_allclose(spread, [0, 2**0.5, 2**0.5, 0])


def test_bad_input_is_refused(whole, tmp_path):
    for runs, out, complaint in [
        ([tmp_path / "none"], tmp_path / "a.html", "is no run's folder"),
        ([whole], tmp_path / "a.png", "must end in"),
        ([whole], whole / "report.html", "belongs to the run"),
    ]:
        with pytest.raises(UserError, match=complaint):
            write_comparison(runs, out)
