import sys

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image

from nnabla_core import UserError
from nnabla_core.io import check_video, save_picture


@pytest.mark.filterwarnings("ignore:os.fork")  # from the reader
@pytest.mark.parametrize(
    ("shape", "size"), [((5, 7, 3), (266, 190)), ((301, 20, 1), (40, 602)), ((256, 8, 4), (8, 256))]
)
def test_an_mp4_plays_the_frames_at_their_rate(tmp_path, shape, size):
    colours = np.random.default_rng(0).integers(256, size=(6, 1, 1, shape[2]), dtype=np.uint8)
    save_picture(np.broadcast_to(colours, (6, *shape)), tmp_path / "-a b:c.MP4", 12)
    facts, *frames = imageio_ffmpeg.read_frames(tmp_path / "-a b:c.MP4")
    assert (facts["size"], facts["fps"], facts["codec"]) == (size, 12, "h264")
    opacity = colours[:, 0, :, 3:] / 255 if shape[2] == 4 else 1
    expected = colours[:, 0, :, :3] * opacity + 255 * (1 - opacity)
    decoded = np.array([np.frombuffer(frame, np.uint8).reshape(-1, 3) for frame in frames])
    assert np.abs(decoded.astype(int) - expected).max() < 6


def test_a_transparent_gif_leaves_no_trail(tmp_path):
    frames = np.zeros((2, 4, 6, 4), np.uint8)
    frames[0, :2] = 255
    frames[1, 2:] = 255
    save_picture(frames, tmp_path / "x.gif")
    with Image.open(tmp_path / "x.gif") as film:
        film.seek(1)
        np.testing.assert_array_equal(np.asarray(film.convert("RGBA"))[..., 3], frames[1, ..., 3])


def test_a_film_is_refused_before_the_work(tmp_path, monkeypatch):
    with pytest.raises(UserError, match=r"gif=.*must end in \.gif or \.mp4"):
        check_video(tmp_path / "x.avi", "gif")
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    check_video(tmp_path / "x.gif")
    with pytest.raises(UserError, match=r"nnabla-lab\[video\]"):
        check_video(tmp_path / "x.mp4")
