import tracemalloc

import numpy as np
import pytest
from PIL import Image

from nnabla_core import UserError
from nnabla_core.io import check_samples, check_video, grid, save_samples, seed_names

PIXELS = np.random.default_rng(0).integers(256, size=(5, 1, 1, 3), dtype=np.uint8)
PIXELS = np.tile(PIXELS, (1, 8, 16, 1))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("name", "kind"), [("x.jpg", "JPEG"), ("x.JPEG", "JPEG"), ("x.webp", "WEBP"), ("x.png", "PNG")]
)
def test_a_grid_has_the_format_of_its_name(tmp_path, name, kind):
    save_samples([PIXELS[:3], PIXELS[3:]], 5, tmp_path / name)
    with Image.open(tmp_path / name) as image:
        assert image.format == kind
        assert np.abs(np.asarray(image).astype(int) - grid(PIXELS)).max() <= 3


def test_a_jpeg_lays_transparency_on_white(tmp_path):
    save_samples([np.zeros((1, 8, 8, 4), np.uint8)], 1, tmp_path / "x.jpg")
    assert np.asarray(Image.open(tmp_path / "x.jpg")).min() == 255


def test_an_npz_is_written_in_constant_memory(tmp_path):
    batches = (np.full((4, 64, 64, 3), number, np.uint8) for number in range(200))
    tracemalloc.start()
    save_samples(batches, 800, tmp_path / "x.npz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    written = np.load(tmp_path / "x.npz")["arr_0"]
    assert peak < written.nbytes / 10
    np.testing.assert_array_equal(written[:, 5, 7, 1], np.repeat(np.arange(200), 4))


def test_seeds_name_their_files(tmp_path):
    save_samples([PIXELS[:3]], 3, tmp_path, names=seed_names([7, 12345, 7]))
    assert sorted(contents(tmp_path)) == ["seed0007 (2).png", "seed0007.png", "seed12345.png"]
    np.testing.assert_array_equal(Image.open(tmp_path / "seed12345.png"), PIXELS[1])


def test_earlier_samples_are_all_replaced_or_all_kept(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    save_samples([PIXELS[:3]], 3, tmp_path)
    before = contents(tmp_path)
    with pytest.raises(UserError, match=r"mix with: 1, as 000002\.png"):
        save_samples([PIXELS[3:]], 2, tmp_path)
    assert contents(tmp_path) == before

    def interrupted():
        yield PIXELS[4:]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        save_samples(interrupted(), 3, tmp_path)
    assert sorted(contents(tmp_path)) == ["000000.png", "notes.txt"]
    np.testing.assert_array_equal(Image.open(tmp_path / "000000.png"), PIXELS[4])


def test_a_users_picture_with_a_samples_name_is_kept(tmp_path):
    Image.new("L", (2, 2)).save(tmp_path / "000000.png")
    with pytest.raises(UserError, match="would overwrite"):
        save_samples([PIXELS], 5, tmp_path)
    assert Image.open(tmp_path / "000000.png").size == (2, 2)


@pytest.mark.parametrize(
    ("name", "count", "message"),
    [
        ("folder", 10**9, "count=1000000000 is over the limit"),
        ("x.png", 200, "Lower count"),
        ("x.npz", 10**6, "is free"),
        ("x.gif", 1, "must end in"),
        ("x.npy", 1, "must end in"),
    ],
)
def test_too_many_samples_and_odd_names_are_refused(tmp_path, name, count, message):
    with pytest.raises(UserError, match=message):
        check_samples(tmp_path / name, count, (3, 4096, 4096))


def test_too_long_a_film_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"10,001 frames.*Lower frames or stops"):
        check_video(tmp_path / "x.mp4", frames=10_001, keys="frames or stops")
    with pytest.raises(UserError, match=r"write an \.mp4"):
        check_video(tmp_path / "x.gif", frames=1000, size=(1024, 1024))
    check_video(tmp_path / "x.mp4", frames=1000, size=(1024, 1024))
