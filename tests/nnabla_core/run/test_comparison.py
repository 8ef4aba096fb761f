"""The page that compares runs."""

import json
import sys
from functools import partial

import numpy as np
import pytest
from scipy import stats

from nnabla_core import UserError
from nnabla_core.run import charts, write_comparison
from nnabla_core.run.pages.comparison import interquartile_mean, mean_and_spread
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
    assert "<td>loss</td><td>not finite</td><td>3 ± 2.646</td>" in page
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


@pytest.mark.parametrize(
    ("first", "second", "groups"),
    [
        ("steps: 5", "steps: 9", 2),
        ("log_every: 1", "log_every: 2", 2),
        ("minutes: 1, steps: 5", "minutes: 2, steps: 5", 2),
        ("minutes: 1, steps: 5, plan: [[1, 0, 0, 5]]", "minutes: 1, steps: 9, plan: []", 1),
    ],
)
def test_only_runs_that_differ_in_nothing_but_the_seed_are_averaged(
    tmp_path, monkeypatch, first, second, groups
):
    monkeypatch.setattr(charts, "as_png", lambda _: b"")
    logged(tmp_path / "a", f"run: {{seed: 0, dir: a, {first}}}", [1])
    logged(tmp_path / "b", f"run: {{seed: 1, dir: b, {second}}}", [2])
    page = write_comparison([tmp_path], tmp_path / "out.html").read_text()
    assert f"2 runs in {groups} group" in page


def test_last_values_are_of_one_step_and_do_not_hide_a_run_that_diverged(tmp_path):
    for seed, values in enumerate([[9, 4, 0], [9, 6], [9, None, None]]):
        logged(tmp_path / str(seed), f"run: {{seed: {seed}}}", values)
    page = write_comparison([tmp_path], tmp_path / "out.html").read_text()
    assert "<td>5 ± 1.414 (at step 2, 1 not finite, 2 of 3 runs)</td>" in page


def test_a_config_is_read_within_limits_and_imports_nothing(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "named_by_a_run.py").write_text("class A: ...")
    logged(tmp_path / "a", "algorithm: {name: 'named_by_a_run:A'}", [1])
    write_comparison([tmp_path / "a"], tmp_path / "out.html")
    assert "named_by_a_run" not in sys.modules

    doubled = "".join(f"k{i + 1}: &k{i + 1} [*k{i}, *k{i}]\n" for i in range(25))
    logged(tmp_path / "b", f"k0: &k0 [x]\n{doubled}", [1])
    with pytest.raises(UserError, match="aliases"):
        write_comparison([tmp_path / "b"], tmp_path / "out.html")


@pytest.mark.parametrize("count", [1, 24, 25, 51, 333, 1000])
def test_the_moving_mean_is_the_mean_of_each_window_also_after_a_spike_or_a_gap(count):
    values = np.random.default_rng(count).normal(size=count)
    values[count // 3] = 1e30
    values[count // 2] = np.nan
    reach = count // 25
    expected = [
        np.nanmean(values[max(i - reach, 0) : i + reach + 1]) if i != count // 2 else np.nan
        for i in range(count)
    ]
    np.testing.assert_allclose(charts.moving_mean(values), expected)


def test_seeds_have_an_interquartile_mean_that_an_outlier_does_not_move(tmp_path, monkeypatch):
    monkeypatch.setattr(charts, "as_png", lambda _: b"")
    values = [3, 1, 4, 1.5, 5, 9, 2, 600]
    for seed, last in enumerate(values):
        logged(tmp_path / str(seed), f"run: {{seed: {seed}}}", [last])
    assert "<td>3.5 (" in write_comparison([tmp_path], tmp_path / "out.html").read_text()

    values = np.random.default_rng(0).normal(size=20)
    trimmed = partial(stats.trim_mean, proportiontocut=0.25)
    peer = stats.bootstrap([values], trimmed, method="percentile", random_state=0)
    expected = [trimmed(values), *peer.confidence_interval]
    np.testing.assert_allclose(interquartile_mean(values), expected, atol=0.03)
