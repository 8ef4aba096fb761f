"""Each format gives the pixels and the classes that were put into it."""

import json
import os
import shutil
import zipfile

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import feather, parquet

from nnabla_core import DataConfig, UserError, open_images
from nnabla_core.data import open_data
from nnabla_core.data.formats import tables
from nnabla_core.io import clear_caches
from tests.nnabla_core.data.samples import (
    NAMES,
    NCHW,
    NUMBERS,
    PIXELS,
    assert_samples,
    class_names,
    png,
    write_files,
    write_tar,
)

BY_CLASS = [1, 2, 4, 0, 3, 5]
IN_FOLDERS = {f"./set/{name}/{n}.png": png(PIXELS[n]) for n, name in enumerate(NAMES)}


def hugging_face_table(rows=slice(None), labels=NUMBERS):
    features = {"label": {"names": ["fox", "owl"], "_type": "ClassLabel"}}
    cells = [{"bytes": png(pixels), "path": None} for pixels in PIXELS[rows]]
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    return pa.table({"image": cells, "label": labels[rows]}, metadata=metadata)


def write_stream(table, path):
    with pa.ipc.new_stream(str(path), table.schema) as stream:
        stream.write_table(table, max_chunksize=4)


def web_samples(numbers, **endings):
    parts = {"png": lambda n: png(PIXELS[n]), **endings}
    return {f"s{n}.{ending}": make(n) for n in numbers for ending, make in parts.items()}


@pytest.mark.parametrize("suffix", ["", ".gz", ".bz2", ".xz"])
def test_tar_archives(tmp_path, suffix):
    files = {**IN_FOLDERS, "./set/fox/._1.png": b"macOS"}
    images = open_images(write_tar(tmp_path / f"a.tar{suffix}", files, f"w:{suffix[1:]}"), 8)
    assert np.array_equal(images[:], NCHW[BY_CLASS]) and class_names(images) == sorted(NAMES)


@pytest.mark.parametrize("length", [100, 1024, 2100, 3000])
def test_a_tar_archive_that_is_cut_short_is_refused(tmp_path, length):
    path = write_tar(tmp_path / "a.tar", IN_FOLDERS)
    os.truncate(path, length)
    with pytest.raises(UserError, match=r"a\.tar is a damaged tar archive"):
        open_images(path, 8)


def test_webdataset_shards_and_their_splits(tmp_path, capsys):
    shards = {"a-1k-train-0.tar": [0, 1], "a-1k-train-1.tar": [2, 3], "a-1k-test-0.tar": [4, 5]}
    endings = {
        "cls": lambda n: b"%d" % NUMBERS[n],
        "json": lambda n: json.dumps({"animal": NAMES[n]}).encode(),
        "txt": lambda n: b"a caption",
    }
    for name, numbers in shards.items():
        write_tar(tmp_path / name, web_samples(numbers, **endings))
    assert_samples(open_images(tmp_path, 8), NUMBERS, slice(0, 4))
    assert_samples(open_images(tmp_path, 8, split="test", labels="animal"), rows=slice(4, 6))
    assert capsys.readouterr().err == ""


def test_a_webdataset_is_read_without_its_masks(tmp_path):
    masks = {f"s{n}.Seg.PNG": png(PIXELS[5 - n]) for n in range(2)}
    files = {**web_samples(range(5)), "s5.PNG": png(PIXELS[5]), **masks}
    path = write_tar(tmp_path / "a.tar", files)
    for column in (None, "png"):
        assert_samples(open_images(path, 8, image_column=column), None)
    for column in ("seg", "seg.png", "masks"):
        assert_samples(open_images(path, 8, image_column=column), None, [5, 4])


@pytest.mark.parametrize("complete", [1, 4])
def test_a_webdataset_with_two_views_needs_a_choice(tmp_path, complete):
    left = {f"s{n}.left.png": png(PIXELS[0]) for n in range(complete)}
    path = write_tar(tmp_path / "a.tar", {**web_samples(range(6)), **left})
    with pytest.raises(UserError, match=r"left\.png, png\. Set data\.image_column"):
        open_images(path, 8)
    assert_samples(open_images(path, 8, image_column="png"), None)


def naming_table(path, names):
    kind = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    cells = pa.array([{"bytes": None, "path": str(name)} for name in names], kind)
    parquet.write_table(pa.table({"image": cells}), path)
    return path


@pytest.mark.parametrize("name", ["../secret.png", "link/secret.png", "{}/secret.png", "zipped"])
def test_a_row_names_no_picture_outside_its_data_set(tmp_path, name):
    write_files(tmp_path, {"secret.png": png(PIXELS[0]), "set/README.md": ""})
    (tmp_path / "set/link").symlink_to(tmp_path)
    named = "secret.png" if name == "zipped" else name.format(tmp_path)
    path = naming_table(tmp_path / "set/a.parquet", [named])
    if name == "zipped":
        with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
            archive.write(path, "a.parquet")
        path = tmp_path / "set.zip"
    with pytest.raises(UserError, match="is not inside the data set"):
        open_images(path, 8, skip_unreadable=True)


def test_a_row_may_name_a_picture_beside_it_and_a_change_to_that_is_seen(tmp_path):
    path = naming_table(tmp_path / "a.parquet", ["pictures/0.png"])
    for number in range(2):
        write_files(tmp_path, {"pictures/0.png": png(PIXELS[number])})
        assert_samples(open_images(path, 8), None, [number])


@pytest.mark.parametrize(
    "layout",
    [
        "{config}/{split}/0000.parquet",
        "{config}/partial-{split}/0000.parquet",
        "{config}/{split}-00000-of-00001-9f3c.parquet",
        "data/{config}_{split}.parquet",
        "{config}/{split}/data-00000-of-00001.arrow",
        "{config}/{split}-000.tar",
    ],
)
def test_one_config_of_a_repository_is_read(tmp_path, layout):
    write_files(tmp_path, {"teaser.png": png(PIXELS[5])})
    parts = [("full", "train"), ("full", "test"), ("cropped", "train"), ("cropped", "test")]
    for number, (config, split) in enumerate(parts):
        path = tmp_path / layout.format(config=config, split=split)
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".tar":
            write_tar(path, web_samples([number]))
        else:
            parquet.write_table(hugging_face_table(slice(number, number + 1)), path)
    with pytest.raises(UserError, match="one of cropped/train, full/train"):
        open_images(tmp_path, 8)
    for split, rows in {"full/train": [0], "cropped/test": [3], "all/train": [2, 0]}.items():
        assert np.array_equal(open_images(tmp_path, 8, split=split)[:], NCHW[rows])


def test_a_tables_column_of_masks_is_neither_pictures_nor_classes(tmp_path):
    columns = {"label": [png(PIXELS[0])] * 6, "pixel_values": list(map(png, PIXELS)), "text": NAMES}
    parquet.write_table(pa.table(columns), tmp_path / "a.parquet")
    images = open_images(tmp_path, 8)
    assert_samples(images, None)
    assert images.subset(np.array([5, 1])).column("text") == ["owl", "fox"]


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.parquet", parquet.write_table),
        ("a.arrow", write_stream),
        ("a.feather", feather.write_feather),
    ],
)
def test_tables(tmp_path, name, write):
    write(hugging_face_table(), tmp_path / name)
    assert_samples(open_images(tmp_path / name, 8))
    assert_samples(open_images(tmp_path, 8))
    os.truncate(tmp_path / name, 1500)
    with pytest.raises(UserError, match=f"{name} is damaged"):
        open_images(tmp_path, 8)


def test_a_hugging_face_repository(tmp_path):
    write_files(tmp_path, {"README.md": "", "data/teaser.png": png(PIXELS[0])})
    parquet.write_table(
        hugging_face_table(slice(0, 2)), tmp_path / "data/train-00000-of-00002.parquet"
    )
    parquet.write_table(
        hugging_face_table(slice(2, 4)), tmp_path / "data/train-00001-of-00002.parquet"
    )
    unlabelled = hugging_face_table(slice(4, 6), [-1] * 6)
    parquet.write_table(unlabelled, tmp_path / "data/test-00000-of-00001.parquet")
    assert_samples(open_images(tmp_path, 8), rows=slice(0, 4))
    assert_samples(open_images(tmp_path, 8, split="test"), None, slice(4, 6))


def test_a_table_with_two_columns_of_pictures_and_a_broken_row(tmp_path):
    after = [*map(png, PIXELS[:5]), None]
    columns = {"before": [png(PIXELS[0])] * 6, "after": after, "category": NAMES}
    parquet.write_table(pa.table(columns), tmp_path / "a.parquet")
    with pytest.raises(UserError, match=r"before, after\. Set data\.image_column"):
        open_images(tmp_path, 8)
    with pytest.raises(UserError, match=r"row 5 of a\.parquet: it has no image"):
        open_images(tmp_path, 8, image_column="after")
    images = open_images(tmp_path, 8, image_column="after", skip_unreadable=True)
    assert_samples(images, rows=slice(0, 5))


def test_a_table_without_pyarrow_names_the_extra(tmp_path, monkeypatch):
    parquet.write_table(hugging_face_table(), tmp_path / "a.parquet")
    monkeypatch.setattr(tables, "find_spec", lambda name: None)
    with pytest.raises(UserError, match="the extra 'parquet'"):
        open_images(tmp_path)


def test_cifar_batches(tmp_path):
    planes = np.random.default_rng(3).integers(256, size=(6, 3, 32, 32), dtype=np.uint8)
    rows = [bytes([label]) + image.tobytes() for label, image in zip(NUMBERS, planes)]
    ten = {
        "data_batch_1.bin": b"".join(rows[:2]),
        "data_batch_2.bin": b"".join(rows[2:5]),
        "test_batch.bin": rows[5],
        "batches.meta.txt": "fox\nowl\n\n",
    }
    archive = shutil.make_archive(tmp_path / "ten", "gztar", write_files(tmp_path / "ten", ten))
    for path in (tmp_path / "ten", archive):
        images = open_images(path)
        assert np.array_equal(images[:], planes[:5]) and class_names(images) == NAMES[:5]
    assert class_names(open_images(tmp_path / "ten/test_batch.bin")) == ["owl"]

    hundred = write_files(tmp_path / "hundred", {"train.bin": b"".join(b"\7" + r for r in rows)})
    images = open_images(hundred)
    assert np.array_equal(images[:], planes) and images.labels.tolist() == NUMBERS
    assert open_images(hundred, labels="coarse_label").classes == ("7",)
    os.truncate(hundred / "train.bin", 4000)
    with pytest.raises(UserError, match=r"train\.bin is cut short"):
        open_images(hundred)


@pytest.mark.parametrize("suffix", ["npz", "zip", "tar", "parquet"])
def test_a_file_without_a_suffix_and_a_link_to_it(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    files = {f"{n}.png": png(pixels) for n, pixels in enumerate(PIXELS)}
    writers = {
        "npz": lambda: np.savez(path, PIXELS),
        "zip": lambda: shutil.make_archive(
            tmp_path / "a", "zip", write_files(tmp_path / "x", files)
        ),
        "tar": lambda: write_tar(path, files),
        "parquet": lambda: parquet.write_table(hugging_face_table(), path),
    }
    writers[suffix]()
    path.symlink_to(path.rename(tmp_path / "9c1e"))
    for given in (path, tmp_path / "9c1e"):
        assert np.array_equal(open_images(given, 8)[:], NCHW)


def test_pictures_without_a_suffix_are_known_by_their_contents(tmp_path):
    files = {str(n): png(pixels) for n, pixels in enumerate(PIXELS)}
    assert_samples(open_images(write_files(tmp_path, {**files, "LICENSE": "text"}), 8), None)


@pytest.mark.parametrize(
    "images", [PIXELS, NCHW / 255, list(PIXELS), [Image.fromarray(p) for p in PIXELS]]
)
def test_images_from_python(images):
    assert_samples(open_images(images, 8), None)
    assert_samples(open_images((images, NUMBERS), 8), NUMBERS)
    assert_samples(open_images((images, np.array(NAMES, object)), 8))
    assert_samples(open_images(images[:2], 8), None, slice(0, 2))
    with pytest.raises(UserError, match="labels"):
        open_images((images, NAMES[:5]), 8)


def test_pil_images_of_any_mode_and_size():
    images = [Image.new("CMYK", (9, 4), (255, 0, 0, 0)), Image.new("I;16", (5, 5), 257 * 200)]
    assert open_images(images, 2)[:][:, :, 0, 0].tolist() == [[0, 255, 255], [200, 200, 200]]


def test_a_config_names_a_copy_of_images_from_python(tmp_path, monkeypatch):
    monkeypatch.setenv("NNABLA_LAB_CACHE", str(tmp_path))
    config = DataConfig(size=8).changed({"path": (PIXELS, NAMES)})
    assert config.path == DataConfig(path=(PIXELS.copy(), NAMES)).path
    assert config.path != DataConfig(path=(PIXELS, NAMES[::-1])).path
    assert_samples(open_data(config))
    clear_caches()
    with pytest.raises(UserError, match="Pass them again"):
        open_data(config)
