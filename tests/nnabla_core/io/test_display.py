"""Images and progress, as a terminal, a log and a notebook get them."""

import io
import itertools
import sys
import threading
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from PIL import Image

from nnabla_core import UserError
from nnabla_core.io import convert_images, progress, waiting


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_images_come_back_as_pixels_or_as_pil(channels):
    pixels = np.random.default_rng(0).integers(256, size=(4, 2, 3, channels), dtype=np.uint8)
    images = pixels.transpose(0, 3, 1, 2) / 127.5 - 1
    assert convert_images(images, "float") is images
    np.testing.assert_array_equal(convert_images(images, "uint8"), pixels, strict=True)
    pictures = convert_images(images, "pil")
    np.testing.assert_array_equal(np.atleast_3d(pictures[3]), pixels[3])
    np.testing.assert_array_equal(np.atleast_3d(pictures.grid(4)), np.hstack(pixels))
    shown = np.atleast_3d(Image.open(io.BytesIO(pictures._repr_png_())))
    np.testing.assert_array_equal(shown[-1, -1], pixels[3, -1, -1])
    with pytest.raises(UserError, match="Choose float, uint8 or pil"):
        convert_images(images, "png")


@pytest.fixture
def work(monkeypatch):
    """Three items, 20 seconds apart."""
    clock = SimpleNamespace(monotonic=itertools.count(-20, 20).__next__)
    monkeypatch.setattr(sys.modules["nnabla_core.io.progress"], "time", clock)
    return lambda: "".join(progress("abc", "Training", 10, start=2, status=lambda: "<score> 7"))


def test_a_silent_wait_is_named_and_a_short_one_is_not(monkeypatch):
    said = []
    heard = threading.Event()
    module = sys.modules["nnabla_core.io.progress"]
    monkeypatch.setattr(module, "complain", lambda line: (said.append(line), heard.set()))
    with waiting("Quick"):
        pass
    monkeypatch.setattr(module, "_FIRST_SILENCE", 0.01)
    for _ in progress([1], "Compiling", 1):
        assert heard.wait(30)
    assert len(said) == 1 and said[0].startswith("Compiling: ")


def test_a_log_gets_plain_lines(work, capsys):
    assert work() == "abc"
    first, _ = capsys.readouterr().err.splitlines()
    assert first == "Training: 4/10 (40%), 20.00s/it, 02:00 left, <score> 7"


def test_a_terminal_gets_a_bar_on_one_line(work, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    work()
    printed = capsys.readouterr().err
    assert "\rTraining:  50%|" in printed and "\n" not in printed


def test_a_notebook_gets_one_element_that_is_updated(work, capsys, monkeypatch):
    ipython = mock.Mock()
    monkeypatch.setitem(sys.modules, "IPython", ipython)
    monkeypatch.setitem(sys.modules, "IPython.display", ipython)
    work()
    ipython.display.assert_called_once()
    update, cleared = (call.args[0]["text/html"] for call in ipython.display().update.mock_calls)
    assert '<progress value="5" max="10">' in update and "&lt;score&gt;" in update
    assert cleared == capsys.readouterr().err == ""
