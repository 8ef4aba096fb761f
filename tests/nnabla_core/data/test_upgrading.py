"""A run of an earlier release goes on with the corrected reading, if its files are the same."""

import pytest

from nnabla_core import DataConfig
from nnabla_core.data import open_data
from nnabla_core.migrate.images import TrainedData
from tests.nnabla_core.data.reread import write_set
from tests.nnabla_core.data.samples import PIXELS, class_names, png

# What the releases' own code gave for these sets, at 8 pixels: a fingerprint and the classes.
RELEASED = [
    ("array", "6 images, sha256 5c8ae07645cea2f2", []),
    ("array", "6 images, sha256 b0211c42a8e7611c", []),
    ("listed", "2 images, sha256 6a4fd4af80614259", ["a", "b"]),
    ("listed", "2 images, sha256 d787ef2221d99390", []),
    ("loose", "3 images, sha256 61f66ba80f1e889a", []),
    ("masks", "4 images, sha256 e5b72989dace081a", ["images", "masks"]),
    ("no_suffix", "1 images, sha256 33d33b269f42bbee", []),
    ("no_suffix", "2 images, sha256 d787ef2221d99390", []),
    ("numbered", "3 images, sha256 24402e940e859883", ["1", "10", "2"]),
    ("one_hot", "2 images, sha256 d787ef2221d99390", []),
    ("pages", "2 images, sha256 d787ef2221d99390", []),
    ("profile", "2 images, sha256 d787ef2221d99390", []),
    ("skipped", "1 images, sha256 33d33b269f42bbee", []),
    ("skipped", "2 images, sha256 d787ef2221d99390", []),
    ("splits", "2 images, sha256 6a4fd4af80614259", ["a", "b"]),
    ("splits", "3 images, sha256 c8b9babe5feb00d8", ["test", "train"]),
    ("test_file", "3 images, sha256 f2a08278c0c7a0be", []),
    ("train_masks", "2 images, sha256 d787ef2221d99390", []),
    ("train_masks", "3 images, sha256 24402e940e859883", ["test", "train", "train_masks"]),
    ("twelve_bits", "2 images, sha256 116ebbb1956b6494", []),
    ("twelve_bits", "2 images, sha256 63ef292f10ec5028", []),
]
UNCHECKED_PIXELS = ("pages", "twelve_bits", "skipped", "array")


def resumed(config, fingerprint, classes):
    """The images of a resume, and whether it accepts them."""
    facts = {"data.path": fingerprint} | ({} if classes is None else {"classes": classes})
    trained = TrainedData(facts, {})
    with trained.reading():
        images = open_data(config)
    return images, trained.is_same(fingerprint) or images.fingerprint == fingerprint


@pytest.mark.parametrize(("name", "fingerprint", "classes"), RELEASED)
def test_unchanged_files_resume_twice_and_changed_ones_do_not(tmp_path, name, fingerprint, classes):
    config = DataConfig(path=write_set(tmp_path, name), size=8, skip_unreadable=name == "skipped")
    images, is_accepted = resumed(config, fingerprint, classes)
    assert is_accepted and list(images.classes) == classes
    assert (images[:] == open_data(config)[:]).all()
    again, is_accepted = resumed(config, images.fingerprint, classes)
    assert is_accepted and class_names(again) == class_names(images)

    if name not in ("skipped", "array"):
        first = next(path for path in sorted(config.path.rglob("0.png"), key=lambda p: p.parts))
        first.write_bytes(png(PIXELS[5]))
        assert resumed(config, fingerprint, classes)[1] == (name in UNCHECKED_PIXELS)
        assert not resumed(config, images.fingerprint, classes)[1]
        first.with_name("9.png").write_bytes(png(PIXELS[4]))
        assert not resumed(config, fingerprint, classes)[1]


def released(name):
    return next((fingerprint, classes) for own, fingerprint, classes in RELEASED if own == name)


@pytest.mark.parametrize(("name", "is_said"), [("profile", 1), ("masks", 1), ("numbered", 0)])
def test_only_a_reading_that_differs_is_mentioned(tmp_path, capsys, name, is_said):
    resumed(DataConfig(path=write_set(tmp_path, name), size=8), *released(name))
    assert ("corrected reading" in capsys.readouterr().out) == is_said


def test_a_task_that_stored_no_classes_keeps_their_order(tmp_path):
    config = DataConfig(path=write_set(tmp_path, "numbered"), size=8)
    fingerprint = released("numbered")[0]
    for _ in range(2):
        images, is_accepted = resumed(config, fingerprint, None)
        assert is_accepted and images.classes == ("1", "10", "2")
        fingerprint = images.fingerprint


def test_a_run_that_chose_its_pictures_as_a_class_goes_on(tmp_path):
    config = DataConfig(path=write_set(tmp_path, "masks"), size=8, classes=["images"])
    fingerprint = f"2 (6522df69) of {released('masks')[0]}"
    for _ in range(2):
        images, is_accepted = resumed(config, fingerprint, ["images"])
        assert is_accepted and images.names == ["images/0.png", "images/1.png"]
        fingerprint = images.fingerprint


def test_a_run_without_classes_is_not_asked_about_its_loose_pictures(tmp_path):
    config = DataConfig(path=write_set(tmp_path, "many_loose"), size=8)
    fingerprint = "4 images, sha256 ccaa7a644185613b"
    for _ in range(2):
        images, is_accepted = resumed(config, fingerprint, [])
        assert is_accepted and (len(images), images.labels) == (4, None)
        fingerprint = images.fingerprint
