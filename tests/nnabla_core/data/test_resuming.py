"""A later start finds the same images: after damage to the cache, a run among them, an upgrade."""

import os

import numpy as np
import pytest
from PIL import PngImagePlugin

import nnabla_gan
from nnabla_core import DataConfig, load_config, open_checkpoint, open_images
from nnabla_core.config.building import stored_config
from nnabla_core.data import open_data
from tests.nnabla_core.data.samples import NCHW, PIXELS, png, save, write_files

# What version 0.1.0 stored in the checkpoints of runs on `write_misread_sets`.
RELEASED_FINGERPRINTS = {
    "array.npy": "6 images, sha256 5c8ae07645cea2f2",
    "floats": "2 images, sha256 dd519a54ebe45695",
    "listed": "2 images, sha256 6a4fd4af80614259",
    "no_suffix": "1 images, sha256 33d33b269f42bbee",
    "skipped": "2 images, sha256 6a4fd4af80614259",
    "splits": "2 images, sha256 e7d9c2318ba185da",
    "twelve_bits": "1 images, sha256 19b68f799423c8d6",
}


def write_misread_sets(root):
    """Sets that version 0.1.0 read otherwise than today's does."""
    pictures = [png(pixels) for pixels in PIXELS]
    grey = PIXELS[..., 0]
    write_files(root / "splits", dict(zip(["train/a/0.png", "test/a/1.png"], pictures)))
    listed = {"a/0.png": pictures[0], "b/1.png": pictures[1]}
    write_files(root / "listed", {**listed, "dataset.json": '{"labels": null}'})
    write_files(root / "no_suffix", {"0.png": pictures[0], "1": pictures[1]})
    save(root / "floats", "0.tif", np.float32(grey[0]))
    save(root / "floats", "1.tif", np.float32(grey[1] / 255))
    save(root / "twelve_bits", "0.png", np.uint16(grey[0]) * 16)
    notes = PngImagePlugin.PngInfo()
    notes.add_text("history", "edit " * 300_000, zip=True)
    save(write_files(root / "skipped", listed), "b/2.png", PIXELS[2], pnginfo=notes)
    np.save(root / "array.npy", np.uint16(PIXELS) * 16)


@pytest.mark.parametrize(("name", "fingerprint"), RELEASED_FINGERPRINTS.items())
def test_a_released_run_reads_its_data_as_it_did(tmp_path, name, fingerprint):
    write_misread_sets(tmp_path)
    keys = f"path: {tmp_path / name}\nsize: 8\nskip_unreadable: true"
    released = stored_config(DataConfig, keys)
    assert open_data(released).fingerprint == fingerprint
    assert open_data(released.changed({"limit": 9})).fingerprint == fingerprint
    today = DataConfig(path=tmp_path / name, size=8)
    assert open_data(today.changed({"limit": 9})).fingerprint != fingerprint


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
