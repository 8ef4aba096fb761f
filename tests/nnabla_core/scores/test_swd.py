import numpy as np
import pytest

from nnabla_core import open_images
from nnabla_core.io.pictures import grid, to_pixels, to_unit_range
from nnabla_core.scores.swd import patch_descriptors, sliced_wasserstein


def distance(real, fake):
    return sliced_wasserstein(patch_descriptors([real]), patch_descriptors([fake]))


def test_a_shift_in_brightness_has_its_closed_form():
    images = np.random.default_rng(0).normal(size=(64, 1, 16, 16))
    # A unit direction's entries sum to about N(0, 1), whose mean magnitude is sqrt(2 / pi).
    assert distance(images, images + 0.5) == pytest.approx(500 * np.sqrt(2 / np.pi), rel=0.15)
    assert distance(images, images) == 0


def test_the_colour_of_clear_pixels_does_not_count():
    images = np.random.default_rng(0).uniform(-1, 1, (8, 4, 16, 16))
    images[:, 3, :8] = -1
    repainted = images.copy()
    repainted[:, :3, :8] = 1
    assert distance(images, repainted) == 0 < distance(images, images[..., ::-1, :])


def test_worse_images_score_worse():
    real, other = np.split(to_unit_range(open_images(channels=1)[:1000]), 2)
    noise = np.random.default_rng(0).normal(size=real.shape)
    scores = [distance(real, other + level * noise) for level in (0, 0.2, 0.6)]
    assert scores == sorted(scores) and scores[2] > 5 * scores[0]


def test_pixels_survive_the_round_trip_and_fill_a_grid_row_by_row():
    pixels = np.arange(256, dtype=np.uint8).reshape(4, 1, 8, 8)
    picture = grid(to_pixels(to_unit_range(pixels)), columns=3)
    assert picture.shape == (16, 24, 1)
    assert np.array_equal(picture[8:, :8, 0], pixels[3, 0]) and not picture[8:, 8:].any()
