import numpy as np
import pytest
from PIL import Image

from nnabla_core import UserError, open_images
from nnabla_core.data import class_positions, open_paired
from nnabla_core.data.pairing import pair_by_name


@pytest.mark.parametrize(
    ("names", "partners", "expected"),
    [
        ("1.jpg 10.jpg 2.jpg", "10_mask.png 1_mask.png 2_mask.png", [1, 0, 2]),
        ("a.jpg b.jpg", "B.png A.PNG c.png", [1, 0]),
        ("a.jpg b.jpg", "b.png a_mask.png", [1, 0]),
        ("img_01.jpg img_02.jpg", "seg_2.png seg_1.png", [1, 0]),
        ("x_1_left.png x_2_left.png", "x_2_depth.png x_1_depth.png", [1, 0]),
        ("cat/1.png dog/1.png", "dog/1_gt.png cat/1_gt.png", [1, 0]),
        ("cat/1.png dog/2.png", "2.png 1.png", [1, 0]),
        ("01.png 1.png", "1.png 01.png", [1, 0]),
        ("b.png", "a_mask.png b_mask.png", [1]),
    ],
)
def test_partners_are_found_by_name(names, partners, expected):
    assert list(pair_by_name(names.split(), partners.split(), "mask")) == expected


@pytest.mark.parametrize(
    ("names", "partners", "message"),
    [
        ("1.png 2.png", "1_mask.png 3_mask.png", r"no picture for 1 of the 2 images, as 2\.png"),
        ("a/1.jpg a/2.jpg b/1.jpg b/2.jpg", "a/1.png a/2.png b/1.png", r"no picture .* b/2\.jpg"),
        ("a.png b.png", "c.png d.png", "no picture for 2"),
        ("1.png 2.png", "1.png 1.jpg 2.png", r"both 1\.png and 1\.jpg"),
        ("1.png 2.png", "1.png 1_mask.png 2.png 2_mask.png", r"both 1\.png and 1_mask\.png"),
        ("cat/1.png dog/1.png", "1.png 2.png", r"only 1\.png for cat/1\.png and dog/1\.png"),
    ],
)
def test_a_missing_or_doubtful_partner_is_refused(names, partners, message):
    with pytest.raises(UserError, match=message):
        pair_by_name(names.split(), partners.split(), "mask")


def test_masks_come_in_the_order_of_their_pictures(tmp_path):
    for name in ("photos", "holes"):
        (tmp_path / name).mkdir()
    for number in (1, 2, 10):
        Image.new("L", (6, 6), number).save(tmp_path / f"photos/{number}.png")
        Image.new("L", (9, 9), 100 + number).save(tmp_path / f"holes/{number}_mask.png")
    images = open_images(tmp_path / "photos", size=4, channels=1)
    np.testing.assert_array_equal(open_paired(images, tmp_path / "holes")[:], images[:] + 100)
    assert (open_paired(images, tmp_path / "holes/2_mask.png")[:] == [[[[102]]]] * 3).all()


def test_masks_may_lie_beside_their_pictures(tmp_path):
    for name, grey in {"b": 1, "b_mask": 101, "c": 2, "c_mask": 102}.items():
        Image.new("L", (4, 4), grey).save(tmp_path / f"{name}.png")
    images = open_images(tmp_path, size=4, channels=1)
    np.testing.assert_array_equal(open_paired(images, tmp_path)[:], images[:] + 100)


@pytest.mark.parametrize(
    ("classes", "labels", "expected"),
    [
        ("0 1 10 11 2 3", [3, "10", np.int64(2)], [5, 2, 4]),
        ("001 002 003", [1, "3", "002"], [0, 2, 1]),
        ("cat dog 747", [1, "0", 747, "dog"], [1, 0, 2, 1]),
    ],
)
def test_a_number_names_a_numbered_class_and_else_a_position(classes, labels, expected):
    assert list(class_positions(labels, len(labels), classes.split())) == expected


@pytest.mark.parametrize("classes", ["1 2 3", "7 8 9", "1 2 other"])
def test_a_position_among_numbered_classes_is_refused(classes):
    with pytest.raises(UserError, match="no class 0"):
        class_positions(0, 1, classes.split())
