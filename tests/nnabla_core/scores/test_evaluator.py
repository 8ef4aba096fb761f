"""What an ImageEvaluator says about models whose faults are known."""

import re

import numpy as np
import pytest

from nnabla_core import DataConfig, Engine, open_images
from nnabla_core.io import to_unit_range
from nnabla_core.scores import ImageEvalConfig, ImageEvaluator
from nnabla_core.scores.advice import advise
from nnabla_core.scores.neighbours import Neighbours
from nnabla_core.scores.scorer import ScoredData


@pytest.fixture(scope="module")
def clothes():
    """(training images, 200 others as a network would give them)."""
    images = open_images(size=16, channels=1)
    return images.subset(np.arange(1000)), to_unit_range(images[1000:1200])


@pytest.fixture(scope="module")
def evaluate(clothes):
    evaluator = ImageEvaluator(clothes[0], ImageEvalConfig(samples=200, grid=9), Engine("nnabla"))
    return lambda samples: evaluator.evaluate(lambda *_: [samples], {})


def test_new_real_pictures_score_the_floor_and_are_no_copies(clothes, evaluate):
    evaluation = evaluate(clothes[1])
    scores = evaluation.scores
    assert scores["swd"] == pytest.approx(scores["swd/floor"], rel=0.4)
    assert scores["copies"] < 0.03 and scores["variety"] == pytest.approx(1, abs=0.15)
    assert evaluation.real.shape == (48, 48, 1)


def test_noisy_and_mirrored_copies_are_counted_and_shown_over_their_originals(clothes, evaluate):
    images, new = clothes
    copies = to_unit_range(images[np.arange(0, 1000, 10)])
    copies[50:] = copies[50:, :, :, ::-1]
    copies += np.random.default_rng(0).normal(0, 0.03, copies.shape)
    evaluation = evaluate(np.concatenate([new[:100], copies]))
    assert evaluation.scores["copies"] == pytest.approx(0.5, abs=0.02)
    original = evaluation.pictures["nearest"][16:, :16, 0]
    assert (images[np.arange(0, 1000, 10)][:, 0] == original).all(axis=(1, 2)).any()
    assert evaluation.advice({name: [v] for name, v in evaluation.scores.items()}).startswith("Mem")


@pytest.mark.parametrize("noises", [(0, 3), (0, 2, 5, 9), (3,) * 12])
def test_near_duplicates_hide_neither_memorising_nor_a_collapse(clothes, noises):
    random = np.random.default_rng(0)

    def noisy(images, noise):
        pixels = np.moveaxis(images, 1, -1)
        return random.normal(pixels, noise).clip(0, 255).astype(np.uint8)

    originals = clothes[0][:100]
    versions = np.concatenate([noisy(originals, noise) for noise in noises])
    neighbours = Neighbours(open_images(versions, 16, 1))
    assert neighbours.compare(noisy(originals, 5)).copies > 0.95
    new = neighbours.compare(noisy(clothes[0][500:700], 0))
    assert new.copies < 0.03 and 0.7 < new.variety < 1.3
    assert neighbours.compare(noisy(np.tile(originals[:5], (40, 1, 1, 1)), 3)).variety < 0.3


def test_a_model_with_five_pictures_has_no_variety(clothes, evaluate):
    noise = np.random.default_rng(0).normal(0, 0.02, clothes[1].shape)
    assert evaluate(np.tile(clothes[1][:5], (40, 1, 1, 1)) + noise).scores["variety"] < 0.15


@pytest.mark.parametrize(("known", "said"), [(150, "Memorising"), (5, "Collapsed")])
def test_blurred_repeats_of_a_small_set_are_told_from_a_collapse(clothes, known, said):
    images = clothes[0].subset(np.arange(150))
    sharp = to_unit_range(images[np.random.default_rng(0).integers(known, size=200)])
    blurred = sum(np.roll(sharp, shift, (2, 3)) for shift in np.ndindex(2, 2)) / 4
    evaluator = ImageEvaluator(images, ImageEvalConfig(samples=200), Engine("nnabla"))
    evaluation = evaluator.evaluate(lambda *_: [blurred], {})
    assert evaluation.scores["copies"] < 0.2
    history = {name: [score] * 2 for name, score in evaluation.scores.items()}
    assert evaluation.advice(history).startswith(said)


@pytest.mark.parametrize(("count", "size", "channels"), [(1, 4, 1), (6, 50, 4)])
def test_any_set_finds_its_own_pictures_even_among_duplicates(count, size, channels):
    shape = (count, size, size, channels)
    pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    images = open_images(np.concatenate([pixels, pixels]), size, channels)
    own = np.moveaxis(images[:count], 1, -1)
    neighbours = Neighbours(images)
    assert (neighbours.compare(own).copies, neighbours.compare(255 - own).copies) == (1, 0)
    np.testing.assert_array_equal(*np.split(neighbours.compare(own).picture, 2))


@pytest.mark.parametrize(
    ("swd", "variety", "said"),
    [
        ([300], [0.1], "Too early"),
        ([300, 200], [0.1, 0.2], "Still improving"),
        ([300, 200, 150, 140, 130, 139], [0.9], "Still improving.* 130 lately and 140 before"),
        ([300, 200, 100, 104, 98, 101], [0.9], "Stalled.*my.key"),
        ([300, 200, 100, 250], [0.9], "Getting worse"),
        ([300, 200, 150], [0.5, 0.9, 0.2], "Collapsed"),
        ([300, 300], [0.1, 0.1], "Collapsed"),
        ([300, 24], [0.9], "At the floor"),
    ],
)
def test_advice_follows_the_history(swd, variety, said):
    history = {"swd": swd, "swd/floor": [20], "copies": [0.1], "variety": variety}
    assert re.match(said, advise({"stalled": "Try my.key."}, history))


def test_the_floor_of_a_few_samples_is_not_called_success():
    history = {"swd": [158], "swd/floor": [240], "copies": [0.06], "variety": [0.87]}
    assert advise({}, history, samples=16).startswith("Too few samples")
    assert advise({}, history, samples=200).startswith("At the floor")
    assert advise({}, {**history, "copies": [0.5]}, samples=16).startswith("Memorising")
    assert advise({}, {**history, "copies": [0.25]}, samples=16).startswith("Too few")
    assert advise({}, {**history, "copies": [0.5]}, samples=16, may_copy=True).startswith("Too few")


def test_other_real_images_are_opened_without_the_keys_of_the_training_files(tmp_path):
    trained_on = DataConfig(path=tmp_path / "a", split="val", classes=["x"], limit=9, size=8)
    assert ScoredData().applied_to(trained_on) is trained_on
    test = ScoredData(split="test").applied_to(trained_on)
    assert (test.split, test.classes, test.limit) == ("test", ("x",), None)
    other = ScoredData(path=tmp_path / "b").applied_to(trained_on)
    assert (other.path.name, other.split, other.classes, other.size) == ("b", None, (), 8)
