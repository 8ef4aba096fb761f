import os

import filelock
import pytest

from nnabla_core import UserError
from nnabla_core.io.cache import cache_folder, clear_caches, list_caches, mark_used, trim_caches

FILES = [  # from the one used longest ago
    f"arrays/{'0' * 32}.npz",
    f"xla/jit_step-{'1' * 64}-cache",
    f"images/{'2' * 32}.pixels",
    f"traces/{'3' * 64}",
    f"images/{'4' * 32}.pixels",
    f"arrays/{'5' * 32}.npz",
]


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("NNABLA_LAB_CACHE", str(tmp_path))
    for age, name in enumerate(FILES):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(bytes(1000))
        os.utime(tmp_path / name, (1e9 + age, 1e9 + age))
    return tmp_path


def left(root):
    return [number for number, name in enumerate(FILES) if (root / name).exists()]


@pytest.mark.parametrize(
    ("limit", "kept"),
    [(6000, [0, 1, 2, 3, 4, 5]), (4500, [0, 3, 4, 5]), (3000, [0, 4, 5]), (0, [4, 5])],
)
def test_the_first_use_deletes_the_oldest_entries_beyond_the_limit(root, monkeypatch, limit, kept):
    monkeypatch.setenv("NNABLA_LAB_CACHE_GB", str(limit / 1e9))
    assert cache_folder("xla") == root / "xla"
    assert left(root) == kept


def test_an_entry_that_was_just_used_stays(root, monkeypatch):
    monkeypatch.setenv("NNABLA_LAB_CACHE_GB", "5.5e-6")
    mark_used(root / FILES[1])
    trim_caches()
    assert left(root) == [0, 1, 3, 4, 5]


def test_listing_and_clearing_touch_only_entries_that_are_ours_and_idle(root):
    foreign = [root / "images/cat.json", root / f"images/{'a' * 32}.jpg"]
    being_written = root / f"images/.{'6' * 32}.pixels.77.partial"
    abandoned = root / f"images/.{'7' * 32}.pixels.78.partial"
    for path in (*foreign, being_written, abandoned):
        path.write_text("abc")
    os.utime(abandoned, (1e9, 1e9))
    sizes = {cache.name: cache.size for cache in list_caches()}
    empty = {"encoded": 0, "features": 0}
    assert sizes == {"images": 2003, "xla": 1000, "traces": 1000, "arrays": 2000, **empty}
    assert clear_caches("xla") == 1000
    with filelock.FileLock(root / f"images/{'2' * 32}.lock"):
        assert clear_caches() == 4003
    assert left(root) == [2]
    assert all(path.exists() for path in (*foreign, being_written))


@pytest.mark.parametrize("text", ["20G", "-1", "nan"])
def test_a_bad_limit_or_name_is_refused(root, monkeypatch, text):
    monkeypatch.setenv("NNABLA_LAB_CACHE_GB", text)
    with pytest.raises(UserError, match=f"NNABLA_LAB_CACHE_GB is '{text}'"):
        cache_folder("images")
    with pytest.raises(UserError, match="no cache 'pixels'"):
        clear_caches("pixels")
