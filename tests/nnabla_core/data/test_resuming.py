"""A later start finds the same images: after damage to the cache, or with a run among them."""

import os

import numpy as np
import pytest

import nnabla_gan
from nnabla_core import load_config, open_checkpoint, open_images
from tests.nnabla_core.data.samples import NCHW, PIXELS, png, write_files


def test_a_run_inside_its_data_folder_is_not_data(tmp_path):

    write_files(tmp_path, {f"{n}.png": png(pixels) for n, pixels in enumerate(PIXELS)})
    folder = tmp_path / "runs/first"
    keys = [f"data.path={tmp_path}", f"run.dir={folder}", "run.engine=nnabla"]
    for steps in (1, 2):
        overrides = [*keys, f"run.steps={steps}"]
        nnabla_gan.train(load_config(nnabla_gan.GanConfig, "stylegan2/tiny", overrides))
    assert open_checkpoint(folder).step == 2 and any(folder.glob("samples/*.png"))
    assert np.array_equal(open_images(tmp_path, 8)[:], NCHW)


@pytest.mark.parametrize("suffix", [".pixels", ".json"])
@pytest.mark.parametrize(
    "damage",
    [lambda content: b"", lambda content: content[:-9], lambda content: content[:-9] + bytes(9)],
)
def test_a_damaged_cache_is_rebuilt(tmp_path, monkeypatch, suffix, damage):
    monkeypatch.setenv("NNABLA_LAB_CACHE", str(tmp_path / "cache"))
    np.save(tmp_path / "a.npy", PIXELS)
    open_images(tmp_path / "a.npy", 8)
    (entry,) = tmp_path.glob(f"cache/images/*{suffix}")
    before = entry.stat()
    entry.write_bytes(damage(entry.read_bytes()))
    os.utime(entry, ns=(before.st_atime_ns, before.st_mtime_ns))  # as a failing disk leaves it
    assert np.array_equal(open_images(tmp_path / "a.npy", 8)[:], NCHW)
