"""report.html is filled from report.json, which an older run's page is turned into."""

import json
import re
import shutil
from collections import Counter
from html import unescape
from pathlib import Path

import numpy as np
import pytest

from nnabla_core import Evaluation, Experiment, Table
from nnabla_core.run import publish_tables
from nnabla_core.run.report import Report
from nnabla_core.run.results import read_results
from tests.nnabla_core.run.toy import train

# As the releases wrote them, but without the content of the pictures that have files of their own.
RELEASED_PAGES = sorted(Path(__file__).with_name("released_pages").glob("*.html"))
HOSTILE = "</table></section><script>"


def page_of(folder):
    return (folder / "report.html").read_text()


def words_of(page):
    return Counter(unescape(re.sub(r"(?s)<style>.*?</style>|<[^>]*>", " ", page)).split())


def evaluated(folder, step=5):
    report = Report(folder, {}, [])
    table = Table(HOSTILE, [HOSTILE], [[HOSTILE]], HOSTILE)
    scores = {"swd": 1.23456789, HOSTILE: float("nan")}
    report.note_results(step, Evaluation(scores, tables=[table]), HOSTILE)
    report.write(step, Experiment(), {"step": HOSTILE})
    return report


def test_results_are_plain_json_and_come_back_without_the_page(tmp_path):
    evaluated(tmp_path)
    first = page_of(tmp_path)
    assert "<script>" not in first and "not finite" in first
    stored = json.loads((tmp_path / "report.json").read_text(), parse_constant=pytest.fail)
    assert stored["scores"] == {"swd": 1.23456789, HOSTILE: None}

    (tmp_path / "report.html").write_text("<article><script></article>")
    Report(tmp_path, {}, []).write(5, Experiment(), {"step": HOSTILE})
    assert page_of(tmp_path) == first


def test_late_tables_replace_the_earlier_ones_and_nothing_else(whole, tmp_path):
    run = shutil.copytree(whole, tmp_path / whole.name)
    (run / "report.html").unlink()
    for title in ("Early", "Late"):
        publish_tables(run, [Table(title, ["a"], [["b"]])])
    assert words_of(page_of(run)) == words_of(page_of(whole)) + Counter(["Late", "a", "b"])
    assert page_of(run).count("<img") == page_of(whole).count("<img")


def test_a_run_that_went_back_does_not_show_later_scores(tmp_path):
    evaluated(tmp_path, step=9)
    Report(tmp_path, {}, []).write(4, Experiment(), {})
    assert "swd" not in page_of(tmp_path)


@pytest.mark.parametrize("content", ["", '{"step": 1', "[]", '{"changes": [{}]}', "[" * 10_000])
def test_damaged_results_do_not_stop_a_run(tmp_path, capsys, content):
    train(tmp_path, "run.steps=2")
    (tmp_path / "report.json").write_text(content)
    train(tmp_path, "run.steps=4")
    assert "report.json is damaged" in capsys.readouterr().err
    assert read_results(tmp_path).evaluated_step == 4


def test_a_link_puts_no_other_file_on_the_page(tmp_path):
    evaluated(tmp_path / "private").note_real(np.zeros((4, 4, 1), np.uint8))
    (tmp_path / "run/samples").mkdir(parents=True)
    (tmp_path / "run/samples/a-00000001.png").symlink_to(tmp_path / "private/report-real.png")
    evaluated(tmp_path / "run")
    assert "<img" not in page_of(tmp_path / "run")


@pytest.mark.parametrize("released", RELEASED_PAGES, ids=lambda path: path.stem)
def test_all_that_a_released_page_said_is_on_the_rebuilt_one(tmp_path, released):
    old = released.read_text()
    run = tmp_path / re.search(r"<h1>[^:]*: ([^<]*)", old)[1]
    run.mkdir()
    (run / "report.html").write_text(old)
    publish_tables(run, read_results(run).tables)

    picture_section = r'(?s)<h2>[^<]*</h2>\s*<(img|div class="(pictures|strip)").*?(?=<h2>)'
    assert page_of(run) != old
    assert not words_of(re.sub(picture_section, "", old)) - words_of(page_of(run))
    assert (run / "report-real.png").exists() == ('alt="real"' in old)
