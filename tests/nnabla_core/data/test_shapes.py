"""Rectangles and transparency, from files to written samples and scores."""

import numpy as np
import pytest
from PIL import Image

from nnabla_core import DataConfig, UserError, load_config, open_images
from nnabla_core.data import open_data, read_picture
from nnabla_core.io import save_samples, to_pixels, to_unit_range
from nnabla_core.scores.swd import patch_descriptors, sliced_wasserstein
from tests.nnabla_core.data.samples import save

WIDE = np.random.default_rng(1).integers(256, size=(4, 12, 20, 4), dtype=np.uint8)


@pytest.mark.parametrize(
    ("written", "size"),
    [("24", 24), ("[48,64]", (48, 64)), ("48, 64", (48, 64)), ("[16,16]", 16), ("1e2", 100)],
)
def test_a_size_is_a_side_or_height_and_width(written, size):
    config = load_config(DataConfig, None, [f"size={written}"])
    assert config.size == size
    assert (config.height, config.width) == tuple(np.broadcast_to(size, 2))
    assert config.changed({"fit": "pad"}).size == size


@pytest.mark.parametrize("written", ["0", "48x64", "[48]", "[8,8,3]", "[8,5000]", "2.5", "true"])
def test_a_bad_size_gets_one_message(written):
    with pytest.raises(UserError, match=r"size is .*\[height, width\]") as caught:
        load_config(DataConfig, None, [f"size={written}"])
    assert "\n" not in str(caught.value)


def test_rectangles_of_either_direction_have_caches_of_their_own(tmp_path, capsys):
    save(tmp_path, "a.png", WIDE[0])
    wide = open_images(tmp_path, size=(12, 20), channels=4)
    assert capsys.readouterr().out == ""
    tall = open_images(tmp_path, size=(20, 12), channels=4)
    assert "of another shape, and are cropped" in capsys.readouterr().out
    assert (wide.shape, tall.shape) == ((1, 4, 12, 20), (1, 4, 20, 12))
    assert np.array_equal(wide[0], WIDE[0].transpose(2, 0, 1))
    assert np.array_equal(read_picture(tmp_path / "a.png", (12, 20), 4), wide[0])
    assert open_data(DataConfig(synthetic=2, size=(3, 5))).shape == (2, 3, 3, 5)


def test_cropping_and_padding_keep_the_centre(tmp_path):
    grey = WIDE[0, ..., 0]
    save(tmp_path, "a.png", grey)
    expected = {
        ("crop", (12, 6)): grey[:, 7:13],
        ("crop", (4, 20)): grey[4:8],
        ("pad", (12, 30)): np.pad(grey, [(0, 0), (5, 5)]),
        ("pad", (16, 20)): np.pad(grey, [(2, 2), (0, 0)]),
    }
    for (fit, size), pixels in expected.items():
        assert np.array_equal(open_images(tmp_path, size, 1, fit)[0][0], pixels), (fit, size)


def test_padding_is_clear_and_hidden_colours_do_not_bleed(tmp_path):
    sprite = np.zeros((16, 16, 4), np.uint8)
    sprite[:] = (0, 255, 0, 0)
    sprite[4:12, 4:12] = (255, 0, 0, 255)
    save(tmp_path, "a.png", sprite)
    _, green, _, alpha = open_images(tmp_path, (8, 12), 4, "pad")[0]
    assert green.max() == 0 and alpha[:, :2].max() == 0 and alpha[4, 6] == 255


def test_a_turned_photo_is_measured_upright(tmp_path, capsys):
    exif = Image.Exif()
    exif[0x0112] = 6
    save(tmp_path, "a.jpg", Image.new("RGB", (400, 200)), exif=exif)
    open_images(tmp_path, size=(8, 4))
    assert capsys.readouterr().out == (
        "1 of 1 images are shrunk to 8 px high by 4 wide, from up to 200x400 (data.size).\n"
    )


@pytest.mark.parametrize(
    ("out", "size"), [("x.npz", (12, 20)), ("x", (12, 20)), ("x.png", (24, 40))]
)
def test_written_samples_read_back_the_same(tmp_path, out, size):
    images = open_images(WIDE, size=(12, 20), channels=4)
    save_samples([to_pixels(to_unit_range(images[:]))], len(images), tmp_path / out)
    read = open_images(tmp_path / out, size=size, channels=4)[:].transpose(0, 2, 3, 1)
    as_grid = np.vstack([np.hstack(WIDE[:2]), np.hstack(WIDE[2:])])
    assert np.array_equal(read, as_grid[None] if out == "x.png" else WIDE)


def test_the_score_sees_the_far_end_of_a_rectangle_and_its_transparency():
    real = np.random.default_rng(2).uniform(-1, 1, (8, 4, 33, 70))
    opaque_end = real.copy()
    opaque_end[:, 3, :, 40:] = 1
    descriptors = patch_descriptors([real])
    assert sliced_wasserstein(descriptors, patch_descriptors([real])) == 0
    assert sliced_wasserstein(descriptors, patch_descriptors([opaque_end])) > 100
