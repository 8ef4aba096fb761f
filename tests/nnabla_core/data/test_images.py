import gzip
import shutil
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from nnabla_core import DataConfig, UserError, batch_indices, open_images
from nnabla_core.data import open_data
from tests.nnabla_core.data.samples import NCHW, PIXELS, save


def idx(array, code=8):
    return (
        bytes([0, 0, code, array.ndim])
        + struct.pack(f">{array.ndim}I", *array.shape)
        + array.tobytes()
    )


@pytest.fixture
def folder(tmp_path):
    names = ["cat/0.png", "cat/deep/1.PNG", "cat/é.bmp", "猫/3.Tif", "猫/4.png", "猫/5.png"]
    for name, image in zip(names, PIXELS):
        save(tmp_path / "pets", name, image)
    for stray in ("cat/.hidden.png", ".git/x.png", "__MACOSX/._0.png", "notes.txt", "猫/Thumbs.db"):
        (tmp_path / "pets" / stray).parent.mkdir(exist_ok=True)
        (tmp_path / "pets" / stray).write_text("not a picture")
    return tmp_path / "pets"


def test_a_folder_and_its_zip_give_the_same_images_and_classes(folder):
    archive = shutil.make_archive(folder.parent / "all", "zip", folder.parent, "pets")
    opened = [open_images(source, size=8) for source in (folder, archive)]
    for images in opened:
        assert np.array_equal(images[:], NCHW)
        assert (images.classes, images.labels.tolist()) == (("cat", "猫"), [0, 0, 0, 1, 1, 1])
    assert opened[0].fingerprint == opened[1].fingerprint


def test_a_loose_picture_is_left_out_and_the_classes_stay(folder, capsys):
    save(folder, "loose.png", PIXELS[0])
    save(folder.parent, "poster.png", PIXELS[0])
    assert open_images(folder, size=8).classes == ("cat", "猫")
    assert "1 of the 7 images have no class, as loose.png" in capsys.readouterr().err
    assert len(open_images(folder, size=8, labels="none")) == 7
    assert open_images(folder.parent, size=8, labels="folders").classes == ("cat", "猫")


def test_only_the_wanted_classes_are_decoded(folder):
    (folder / "cat/broken.png").touch()
    images = open_data(DataConfig(path=folder, size=8, classes=["猫"]))
    assert np.array_equal(images[:], NCHW[3:])
    assert images.names == ["猫/3.Tif", "猫/4.png", "猫/5.png"]


def test_text_beside_the_pictures_is_a_column(folder):
    (folder / "猫/4.txt").write_text("asleep\n")
    assert open_images(folder, size=8).column("txt") == [None] * 4 + ["asleep", None]


def test_links_are_followed_but_not_in_circles(folder):
    (folder / "cat/again").symlink_to(folder)
    (folder / "twin").symlink_to(folder / "猫")
    assert len(open_images(folder, size=8)) == 9


def flat(mode, colour):
    return Image.new(mode, (8, 8), colour)


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("bits.png", flat("1", 1), (255, 255, 255)),
        ("grey.png", flat("L", 100), (100, 100, 100)),
        ("deep.png", flat("I;16", 100 * 257), (100, 100, 100)),
        ("float.tif", flat("F", 0.4), (102, 102, 102)),
        ("palette.gif", flat("RGB", (255, 0, 0)).convert("P"), (255, 0, 0)),
        ("print.tif", flat("CMYK", (255, 0, 0, 0)), (0, 255, 255)),
        ("clear.png", flat("RGBA", (9, 9, 9, 0)), (255, 255, 255)),
        ("half.png", flat("LA", (0, 128)), (127, 127, 127)),
    ],
)
def test_colour_modes(tmp_path, name, image, expected):
    save(tmp_path, name, image)
    assert tuple(open_images(tmp_path, size=4, channels=3)[0][:, 0, 0]) == expected


def test_transparency_is_kept_with_four_channels(tmp_path):
    save(tmp_path, "a.png", flat("RGBA", (200, 0, 0, 100)))
    save(tmp_path, "b.png", flat("RGB", (1, 2, 3)), transparency=(1, 2, 3))
    save(tmp_path, "c.png", flat("L", 7))
    assert open_images(tmp_path, size=8, channels=4)[:][:, 3, 0, 0].tolist() == [100, 0, 255]


def test_channels_follow_the_images_unless_given(folder):
    assert [open_images(path, channels=None).channels for path in (None, folder)] == [1, 3]
    assert open_images(folder, channels=1)[0].shape == (1, 32, 32)


def test_exif_rotation(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # turn a quarter clockwise to view
    save(tmp_path, "a.png", PIXELS[0], exif=exif)
    assert np.array_equal(open_images(tmp_path, size=8)[0], np.rot90(NCHW[0], -1, (1, 2)))


def test_the_three_ways_to_become_square(tmp_path):
    wide = np.full((8, 16), 200, np.uint8)
    wide[:, :4] = 100
    save(tmp_path, "a.png", wide)
    crop, pad, stretch = (
        open_images(tmp_path, 8, 1, fit)[0][0] for fit in ("crop", "pad", "stretch")
    )
    assert (crop == 200).all()
    assert (pad[:2] == 0).all() and (pad[6:] == 0).all() and pad[3, 7] == 200
    assert stretch[0, 0] == pytest.approx(100, abs=3) and stretch[0, 7] == 200


def test_all_unreadable_files_are_named_at_once_and_may_be_skipped(folder):
    (folder / "cat/empty.jpg").touch()
    (folder / "dog").mkdir()
    (folder / "dog/cut.png").write_bytes((folder / "cat/0.png").read_bytes()[:120])
    (folder / "dog/gone.png").symlink_to("nowhere")
    with pytest.raises(UserError, match=r"(?s)cat/empty.jpg.*dog/cut.png.*gone.*skip_unreadable"):
        open_images(folder, size=8)
    images = open_images(folder, size=8, skip_unreadable=True)
    assert np.array_equal(images[:], NCHW) and images.classes == ("cat", "猫")


def test_a_huge_picture_is_refused_by_name(tmp_path):
    save(tmp_path, "huge.png", Image.new("1", (11_000, 11_000)))
    with pytest.raises(UserError, match=r"huge\.png: 11000x11000"):
        open_images(tmp_path)


def test_the_cache_is_used_and_notices_changes(folder, monkeypatch):
    before = open_images(folder, size=8)
    with monkeypatch.context() as patch:
        patch.setattr(Image, "open", None)
        assert open_images(folder, size=8).fingerprint == before.fingerprint
    save(folder, "cat/é.bmp", PIXELS[5])  # the same name and the same length
    after = open_images(folder, size=8)
    assert np.array_equal(after[2], NCHW[5]) and after.fingerprint != before.fingerprint
    assert np.array_equal(before[2], NCHW[2])  # a run in progress keeps its images


@pytest.mark.parametrize(
    "array",
    [PIXELS, NCHW, np.asfortranarray(PIXELS), PIXELS / 255, NCHW / 127.5 - 1, PIXELS * 1.0,
     PIXELS.astype(np.int64), PIXELS.astype(np.uint16) * 257],
)  # fmt: skip
def test_array_layouts_and_ranges(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    np.savez_compressed(tmp_path / "a.npz", x=array, y=[7, 7, 3, 3, 3, 7])
    assert np.array_equal(open_images(tmp_path / "a.npy", size=8)[:], NCHW)
    images = open_images(tmp_path / "a.npz", size=8)
    assert np.array_equal(images[:], NCHW)
    assert (images.classes, images.labels.tolist()) == (("3", "7"), [1, 1, 0, 0, 0, 1])


def test_idx_with_its_labels(tmp_path):
    path = tmp_path / "train-images-idx3-ubyte.gz"
    path.write_bytes(gzip.compress(idx(PIXELS[..., 0])))
    (tmp_path / "train-labels-idx1-ubyte").write_bytes(idx(np.uint8([0, 1, 2, 0, 1, 2])))
    images = open_images(path, size=8, channels=1)
    assert np.array_equal(images[:], NCHW[:, :1]) and images.labels.tolist() == [0, 1, 2, 0, 1, 2]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, 15), st.integers(0, 255), st.integers(0, 400))
def test_a_corrupted_idx_file_is_read_whole_or_refused(tmp_path_factory, place, byte, length):
    content = bytearray(idx(PIXELS[..., 0]))
    content[place] = byte
    path = tmp_path_factory.mktemp("idx") / "images"
    path.write_bytes(content[:length])
    try:
        images = open_images(path, size=8)
    except UserError as error:
        assert str(path) in str(error) or "is free" in str(error)
    else:
        assert len(images) == struct.unpack(">I", content[4:8])[0]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.zeros((5, 784))}, r"shape \(5, 784\)"),
        ({"x": PIXELS[0]}, "like one colour image"),
        ({"x": PIXELS * 3.0}, "run from 0 to 765"),
        ({"x": PIXELS * np.nan}, "nan"),
        ({"x": PIXELS, "y": [1]}, "give 6 labels"),
        ({"a": PIXELS, "b": PIXELS}, "Name the image array"),
        ({"x": np.array([None, 1])}, "Python objects"),
    ],
)
def test_bad_arrays(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(UserError, match=message):
        open_images(tmp_path / "a.npz")


def test_bad_paths(tmp_path):
    (tmp_path / "text.zip").write_text("hello")
    zipfile.ZipFile(tmp_path / "empty.zip", "w").close()
    expected = {
        "missing": "does not exist",
        "text.zip": "not a zip",
        "empty.zip": "no picture",
        ".": "no picture",
    }
    for name, message in expected.items():
        with pytest.raises(UserError, match=message):
            open_images(tmp_path / name)


def test_memory_stays_far_below_the_size_of_the_data(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", np.zeros((400, 128, 128, 3), np.uint8))
    tracemalloc.start()
    images = open_images(tmp_path / "a.npz", size=128, channels=3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < np.prod(images.shape) / 5


def test_the_bundled_images():
    images = open_images(size=28, channels=1)
    assert images[0].shape == (1, 28, 28) and np.bincount(images.labels).tolist() == [500] * 10
    assert images.classes[images.labels[0]] == "ankle boot"  # Fashion-MNIST's first image


def test_a_part_of_a_set_keeps_each_image_with_its_class():
    whole, part = (
        open_data(DataConfig(**keys)) for keys in ({}, {"classes": ["bag", "dress"], "limit": 9})
    )
    class_of = {
        image.tobytes(): whole.classes[label] for image, label in zip(whole[:], whole.labels)
    }
    assert (len(part), part.classes) == (
        9,
        ("dress", "bag"),
    ) and part.fingerprint != whole.fingerprint
    assert [class_of[image.tobytes()] for image in part[:]] == [
        part.classes[i] for i in part.labels
    ]


@pytest.mark.parametrize(("count", "batch"), [(10, 4), (3, 8), (1, 2)])
def test_batches_pass_through_whole_epochs(count, batch):
    stream = np.concatenate([batch_indices(count, batch, 0, i) for i in range(count)])
    assert (np.sort(stream.reshape(batch, count)) == np.arange(count)).all()
    assert count == 1 or len(np.unique(stream.reshape(batch, count), axis=0)) > 1
