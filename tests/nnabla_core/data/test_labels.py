"""Classes and splits, from folders and from files that list them."""

import json
import re
import shutil

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from nnabla_core import DataConfig, UserError, open_images
from nnabla_core.data import open_data
from tests.nnabla_core.data.samples import (
    NAMES,
    NUMBERS,
    PIXELS,
    assert_samples,
    class_names,
    png,
    write_files,
)

FILES = [f"0000{number // 3}/{number}.png" for number in range(6)]
PICTURES = dict(zip(FILES, map(png, PIXELS)))


def table(header="file_name,label", row="{},{}", end="\n", labels=NAMES):
    return end.join([header, *map(row.format, FILES, labels), ""])


def in_folders(root, *folders):
    files = {f"{name}/{n}.png": png(PIXELS[n]) for n, name in enumerate(folders)}
    return write_files(root, files)


def test_a_stylegan_zip_takes_its_classes_from_dataset_json(tmp_path):
    labels = [10, 2, 2, 10, 0, 0]
    listing = json.dumps({"labels": list(zip(FILES, labels))[::-1]})
    folder = write_files(tmp_path / "set", {**PICTURES, "dataset.json": listing})
    images = open_images(shutil.make_archive(tmp_path / "set", "zip", folder), 8)
    assert_samples(images, labels)
    assert images.classes == ("0", "2", "10")
    assert open_images(folder, 8, labels="folders").classes == ("00000", "00001")


def test_a_stylegan_set_without_labels_has_no_classes(tmp_path):
    write_files(tmp_path, {**PICTURES, "dataset.json": '{"labels": null}'})
    assert_samples(open_images(tmp_path, 8), None)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.csv", table()),
        ("metadata.csv", "\ufeff" + table("File Name;Label", "{};{}", "\r\n")),
        ("metadata.csv", table("n\tfile_name\tclass", '0\t"./{}"\t{} ', "\n\n")),
        ("metadata.csv", "sep=;\nAnimals, by kind\n\n" + table("file_name;label", "{};{}", "\r")),
        ("Metadata.CSV", table().replace("/", "\\")),
        ("metadata.csv", table().replace(".png", "")),
        ("metadata.csv", table().replace("0000", "C:/elsewhere/").replace("png", "PNG")),
        ("dataset.json", json.dumps({"labels": dict(zip(FILES, NAMES))})),
        ("metadata.jsonl", table("", '{{"file_name": "{}", "label": "{}"}}')),
    ],
)
def test_metadata_files_as_people_save_them(tmp_path, capsys, name, text):
    assert_samples(open_images(write_files(tmp_path, {**PICTURES, name: text}), 8))
    assert capsys.readouterr().err == ""


def test_metadata_in_parquet(tmp_path):
    write_files(tmp_path, PICTURES)
    listing = pa.table({"file_name": FILES[::-1], "label": NAMES[::-1]})
    parquet.write_table(listing, tmp_path / "metadata.parquet")
    assert_samples(open_images(tmp_path, 8))


@pytest.mark.parametrize(
    ("written", "classes"),
    [
        (["10", "1.0e+01", "10.0", "-2", "-2.", "9"], ("-2", "9", "10")),
        (["b\u00e4r", "ba\u0308r", "b\u00e4r ", "3e4", "3e4", "3e4"], ("3e4", "b\u00e4r")),
    ],
)
def test_spellings_of_one_label_are_one_class(tmp_path, written, classes):
    write_files(tmp_path, {**PICTURES, "metadata.csv": table(labels=written)})
    assert open_images(tmp_path, 8).classes == classes


def test_another_column_and_an_edit_to_the_list(tmp_path, capsys):
    write_files(tmp_path, {**PICTURES, "metadata.csv": table("file_name,animal")})
    assert open_images(tmp_path, 8).classes == ("00000", "00001")
    assert "data.labels" in capsys.readouterr().out
    assert_samples(open_images(tmp_path, 8, labels="animal"))
    codes = ["007", "7", "7", "007", "7", "007"]
    write_files(tmp_path, {"metadata.csv": table("file_name,animal", labels=codes)})
    assert_samples(open_images(tmp_path, 8, labels="animal"), codes)
    with pytest.raises(UserError, match=r"no column 'kind'.*animal"):
        open_images(tmp_path, 8, labels="kind")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("metadata.csv", table() + f"{FILES[0]},cat\n", "already has 'owl'"),
        ("metadata.csv", table() + "a.png,big,cat\n", "line 8 has more cells"),
        ("metadata.csv", table().encode("utf-16"), "not UTF-8"),
        ("metadata.csv", "file_name,label\n,owl\n", "file_name is empty"),
        ("metadata.csv", "file_name,label\nother.png,owl\n", "names none of the pictures"),
        ("metadata.csv", table(labels=NAMES[:4]), "2 of the 6 .* data.labels=label to leave"),
        ("metadata.csv", table(labels=[*NUMBERS[:5], 0.5]), "values such as '0.5'"),
        ("metadata.jsonl", "{}\n[", "line 2 is not"),
        ("dataset.json", '{"labels": [', "Cannot read dataset.json"),
    ],
)
def test_a_broken_list_is_refused(tmp_path, name, text, message):
    with pytest.raises(UserError, match=message):
        open_images(write_files(tmp_path, {**PICTURES, name: text}), 8)


@pytest.mark.parametrize(
    ("name", "text", "warning"),
    [
        ("metadata.csv", table(labels=NAMES[:5]), "1 of the 6 images have no class"),
        ("metadata.csv", table(labels=[*NAMES[:5], "Owl."]), "'Owl.' and 'owl'"),
        ("metadata.csv", table(labels=[*NUMBERS[:5], "NA"]), "no class, as 00001/5.png"),
        ("metadata.csv", table(labels=[*NUMBERS[:5], "#REF!"]), "no class, as 00001/5.png"),
        ("metadata.csv", table(labels=[*NUMBERS[:5], "1 or 0"]), "numbers and the class '1 or 0'"),
        ("metadata.csv", table() + "gone.png,owl\n", "not there, as gone.png"),
    ],
)
def test_a_list_that_does_not_fit_is_mentioned_at_every_start(
    tmp_path, capsys, name, text, warning
):
    write_files(tmp_path, {**PICTURES, name: text})
    for _ in range(2):
        open_images(tmp_path, 8)
        assert warning in capsys.readouterr().err


@pytest.mark.parametrize(
    "layout", ["{split}/{name}", "all/{split}/{name}", "{name}/{split}", "seg_{split}/{name}"]
)
def test_splits_are_not_classes(tmp_path, capsys, layout):
    splits = ["train", "train", "val", "val", "test", "test"]
    in_folders(tmp_path, *(layout.format(split=s, name=n) for s, n in zip(splits, NAMES)))
    for split, rows in {None: [1, 0], "validation": [2, 3], "test": [4, 5]}.items():
        images = open_images(tmp_path, 8, split=split)
        assert np.array_equal(images[:], PIXELS[rows].transpose(0, 3, 1, 2))
        assert class_names(images) == ["fox", "owl"]
    assert "Reading the split train, without test, validation" in capsys.readouterr().out
    everything = open_images(tmp_path, 8, split="all")
    assert (len(everything), everything.classes) == (6, ("fox", "owl"))
    with pytest.raises(UserError, match=r"no split 'extra'.*test, train, validation or all"):
        open_images(tmp_path, 8, split="extra")


def test_a_train_can_be_a_class(tmp_path):
    in_folders(tmp_path, "bus", "test_tube", "train")
    assert open_images(tmp_path, 8).classes == ("bus", "test_tube", "train")


def test_each_split_may_have_a_list_of_its_own(tmp_path):
    in_folders(tmp_path, "train", "train", "test", "test")
    lists = {
        "train/metadata.csv": "file_name,label\n0.png,owl\n1.png,fox",
        "test/metadata.csv": "file_name,label\n2.png,fox\n3.png,owl",
    }
    write_files(tmp_path, lists)
    assert_samples(open_images(tmp_path, 8), rows=slice(0, 2))
    assert_samples(open_images(tmp_path, 8, split="test"), rows=slice(2, 4))


@pytest.mark.parametrize(("x", "y"), [("x_{}", "y_{}"), ("{}_images", "{}_labels")])
def test_the_splits_of_an_npz_file(tmp_path, x, y):
    parts = {"train": slice(0, 4), "test": slice(4, 6)}
    arrays = {x.format(split): PIXELS[rows] for split, rows in parts.items()}
    arrays.update({y.format(split): NUMBERS[rows] for split, rows in parts.items()})
    np.savez(tmp_path / "a.npz", **arrays)
    assert_samples(open_images(tmp_path / "a.npz", 8), NUMBERS, parts["train"])
    assert_samples(open_images(tmp_path / "a.npz", 8, split="test"), NUMBERS, parts["test"])
    with pytest.raises(UserError, match=r"data\.split to one"):
        open_images(tmp_path / "a.npz", 8, split="all")


@pytest.mark.parametrize("key", ["split", "labels", "image_column"])
def test_a_key_that_the_files_have_no_use_for_is_refused(tmp_path, key):
    config = DataConfig(path=in_folders(tmp_path / "set", "a", "b"), size=8, **{key: "test"})
    with pytest.raises(UserError, match=f"data.{key} is 'test', but"):
        open_data(config)
    assert len(open_data(config, must_apply=False)) == 2


def test_one_hot_vectors_are_classes_and_other_vectors_are_a_column(tmp_path):
    one_hot = np.eye(4)[[3, 0, 0, 3, 1, 1]]
    np.savez(tmp_path / "a.npz", x=PIXELS, y=one_hot)
    assert_samples(open_images(tmp_path / "a.npz", 8), [3, 0, 0, 3, 1, 1])
    for vectors, labels in [(one_hot, [3, 0, 0, 3, 1, 1]), (one_hot + 0.5, None)]:
        listing = json.dumps({"labels": list(zip(FILES, vectors.tolist()))})
        images = open_images(
            write_files(tmp_path / "set", {**PICTURES, "dataset.json": listing}), 8
        )
        assert_samples(images, labels)
        assert images.column("label") == vectors.tolist()


def test_numbered_folders_are_in_the_order_of_their_numbers(tmp_path):
    images = open_images(in_folders(tmp_path, "10", "9", "0"), 8)
    assert (images.classes, images.labels.tolist()) == (("0", "9", "10"), [0, 2, 1])
    padded = DataConfig(path=in_folders(tmp_path / "padded", "01", "02", "03"), classes=[3, "01"])
    assert open_data(padded).classes == ("01", "03")


# Pictures that are read have a + and their class, and the others a -.
LAYOUTS = """
train_0+ train_1+ test_0- val_0-
0+ 1+ test_0- 7_validation-
a/cat_train_1+a a/cat_test_1- b/2+b
test_tube+ train_station+ dev_1+ 1+
test_0+ test_1+
bus/bus_1+bus train/train_1+train
cat/1+cat dog/1+dog test/1-
cat/1+cat cat_val/1- dog/1+dog
trainA/1+A trainB/1+B testA/1-
seg_train/a/1+a seg_train/b/1+b seg_test/a/1- seg_pred/1-
train/1+ test1/1-
Training_Set/a/1+a Training_Set/b/1+b Test_Set/a/1-
valid/1+valid invalid/1+invalid
train/1+ train_masks/1- test/1-
train_images/1+ train_labels/9- val_images/1-
images/a+ images/b+ annotations/x- annotations/y-
images/train/a+ images/val/b- labels/train/a- labels/val/b-
JPEGImages/1+ SegmentationClass/1- SegmentationObject/1-
leftImg8bit/train/x_leftImg8bit+ gtFine/train/x_gtFine_color-
cells/1+ cells/2+ masks/1- masks/2-
cat/a+cat dog/b+dog masks/a- masks/b-
cat/1+cat dog/1+dog masks/cat/1- masks/dog/1-
cat/images/1+cat cat/masks/1- dog/images/1+dog dog/masks/1-
1+ 2+ masks/1- masks/2-
1+ 2+ 1_mask- 2_mask- 3_mask-
img_1+ img_2+ mask_1- mask_2-
benign(1)+ benign(1)_mask- benign(1)_mask_1-
1+ 2+ 3+ carnival_mask+
masks/1+ masks/2+
hats/1+hats masks/1+masks shoes/1+shoes
with_mask/1+with_mask without_mask/1+without_mask
mask/1+mask nomask/1+nomask
ski/a+ski ski_mask/b+ski_mask 1/1+1 2/1+2 3/1+3 4/1+4 5/1+5 6/1+6 7/1+7 8/1+8
bus/1+bus train/1+train gas_mask/1+gas_mask
cat/1+cat dog/1+dog cat_masks/1- dog_masks/1-
hats/red/1+hats masks/red/1+masks shoes/red/1+shoes
train/good/1+ test/crack/1- ground_truth/crack/1_mask-
1+ 2+ test/1-
test_1/1+test_1 test_2/1+test_2
label_0/1+label_0 label_1/1+label_1 test/1-
trainset/a/1+a trainset/b/1+b testset/a/1-
trainimages/1+ trainmasks/1- testimages/2-
train/1+ trainannot/1-
trainimg1+ testimg1-
imagesTr/a_0000+ imagesTs/b_0000- labelsTr/a-
cat/1+cat dog/1+dog holdout/1-
train_cat_1+ train_owl_1+ test_dog_1-
1+ 2+ masks/m_1_x-
rgb/1+ semantic/1-
ann/1+ann bob/1+bob
glossy/1+glossy matte/1+matte
img/1+ ann/1-
trainers/1+trainers testers/1+testers
""".strip().splitlines()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_masks_and_held_out_pictures_stay_out_and_classes_stay_in(tmp_path, layout):
    entries = [re.fullmatch(r"(.+)([+-])(.*)", entry).groups() for entry in layout.split()]
    write_files(tmp_path, {f"{name}.png": png(PIXELS[0]) for name, _, _ in entries})
    images = open_images(tmp_path, 8)
    read = dict(zip(images.names, class_names(images) or [""] * len(images)))
    assert read == {f"{name}.png": kind for name, sign, kind in entries if sign == "+"}
    everything = open_images(tmp_path, 8, split="all", labels="none", image_column="all")
    assert len(everything) == len(entries)


def test_held_out_splits_alone_need_a_choice(tmp_path):
    with pytest.raises(UserError, match=r"data\.split to test, validation or all"):
        open_images(in_folders(tmp_path, "val", "test"), 8)


def test_settings_for_other_files_forget_what_described_the_first(tmp_path):
    config = DataConfig(path=tmp_path, size=8, split="test", labels="kind")
    assert config.for_path(tmp_path) is config
    other = DataConfig(path=tmp_path / "other", size=8)
    assert config.for_path(other.path).model_dump() == other.model_dump()
