"""Attributes, captions and partners, from their files to a batch."""

import json

import numpy as np
import pytest
from PIL import Image

import diffusion
from diffusion.training import run_training
from nnabla_core import UserError
from nnabla_core.conditions import TextEncoder
from tests.diffusion.conditioned import (
    COUNT,
    RECORDED,
    everything,
    task_of,
    write_set,
)
from tests.diffusion.helpers import tiny


@pytest.fixture
def files(tmp_path):
    return write_set(tmp_path)


def test_the_text_encoder_matches_transformers(engine_name):
    texts = ["A dark square", "light squares on the left, " * 3]
    recorded = np.load(RECORDED / "encoders.npz")
    for index, tokens in enumerate(TextEncoder(str(RECORDED / "bert"), engine_name)(texts)):
        np.testing.assert_allclose(tokens, recorded[f"text{index}"], atol=1e-5)


def test_a_batch_keeps_each_picture_with_its_conditions(files, monkeypatch):
    keys = [*everything(files), "train.mirror=true", "train.batch_size=400"]
    batch = task_of(monkeypatch, files, *keys).batch(0)
    index = np.rint((batch["data"][:, 0, 0, 0] + 1) * 127.5)
    np.testing.assert_allclose(batch["paired"], -batch["data"], atol=1e-6)
    assert len(np.unique(batch["data"], axis=0)) == 2 * COUNT  # with the mirror images
    np.testing.assert_array_equal(batch["attributes"], np.stack([index - 5.5] * 2, axis=1))
    tokens = batch["captions"][:, 1:].any(2).sum(1)
    np.testing.assert_array_equal(tokens, np.where(index % 2, 3, 5))
    kept = np.stack([batch[f"has_{name}"] for name in ("attributes", "captions", "paired")])
    assert np.allclose(kept.mean(1), 0.9 * 0.6, atol=0.07)
    assert np.mean(kept.sum(0) == 0) == pytest.approx(0.1 + 0.9 * 0.4**3, abs=0.05)


@pytest.mark.parametrize(
    "fault, message",
    [
        ("sketches/7_edges.png", r"no picture for 1 of the 12 images, as 007\.png"),
        ("photos/007.txt", r"1 of the 12 images have no caption, as 007\.png"),
        ("", r"no value of 'weight', as 007\.png"),
        ("heavy", r"'weight' of 007\.png is 'heavy'"),
    ],
)
def test_what_is_missing_is_named_before_the_first_step(files, fault, message):
    table = files / "photos/metadata.csv"
    if "/" in fault:
        (files / fault).unlink()
    else:
        table.write_text(table.read_text().replace(";7,5;", f";{fault};"))
    with pytest.raises(UserError, match=message):
        diffusion.train(tiny(files / "run", *everything(files)))
    assert not (files / "run").exists()


@pytest.mark.parametrize(
    "cells, numbers",
    [
        (["4,5", "12,125", "\N{MINUS SIGN}3"], [4.5, 12.125, -3]),
        (["1,250.75", "12,125", "3"], [1250.75, 12125, 3]),
        (["1,250", "12,125", "3"], None),
    ],
)
def test_a_column_tells_what_its_commas_mean(tmp_path, monkeypatch, cells, numbers):
    rows = [f"{index:03}.png;{cell}" for index, cell in enumerate(cells)]
    table = write_set(tmp_path, count=3) / "photos/metadata.csv"
    table.write_text("\n".join(["file_name;price", *rows]), "utf-8")
    keys = [f"data.path={tmp_path}/photos", "data.attributes=price"]
    if numbers is None:
        with pytest.raises(UserError, match="'1,250', whose comma may mark"):
            task_of(monkeypatch, tmp_path, *keys)
    else:
        ((condition, values),) = task_of(monkeypatch, tmp_path, *keys).examples.conditions.items()
        np.testing.assert_allclose(values[:, 0] + condition.origin, numbers, atol=1e-3)


def test_partners_of_other_proportions_are_refused_unless_stretched(files, monkeypatch):
    for path in (files / "sketches").iterdir():
        Image.open(path).resize((16, 8)).save(path)
    keys = [f"data.path={files}/photos", f"data.paired={files}/sketches"]
    with pytest.raises(UserError, match=r"1\.00 times as wide as high, and their partners 2\.00"):
        task_of(monkeypatch, files, *keys)
    assert task_of(monkeypatch, files, *keys, "data.fit=stretch").batch(0)["paired"].shape[3] == 8


def test_a_fine_tune_fits_partners_as_it_fits_its_own_pictures(files, monkeypatch):
    keys = [f"data.path={files}/photos", f"data.paired={files}/sketches"]
    source = run_training(tiny(files / "source", *keys, "run.steps=1"))
    for path in [*files.glob("photos/*.png"), *files.glob("sketches/*.png")]:
        Image.open(path).resize((16, 8), Image.NEAREST).save(path)
    keys += [f"run.init_from={source}", "data.fit=stretch"]
    batch = task_of(monkeypatch, files, *keys).batch(0)
    np.testing.assert_allclose(batch["paired"], -batch["data"], atol=0.02)


def test_a_depth_map_at_sampling_has_the_scale_of_training(files, monkeypatch):
    for index in range(COUNT):
        depths = np.full((8, 8), 900 * index, np.uint16) + np.arange(8, dtype=np.uint16) * 64
        Image.fromarray(depths).save(files / f"sketches/{index}_edges.png")
    keys = f"data.path={files}/photos", f"data.paired={files}/sketches"
    task = task_of(monkeypatch, files, *keys, "conditions.paired.mask=false")
    ((paired, rows),) = task.examples.conditions.items()
    given = paired.given(files / "sketches/3_edges.png")[np.arange(1)]
    np.testing.assert_array_equal(given, rows[np.array([3])])
    np.testing.assert_allclose(given[0, 0, 0, 0], 2 * 2700 / 16383 - 1, atol=0.01)


def test_array_partners_follow_a_limit_and_a_split(tmp_path, monkeypatch):
    pixels = np.random.default_rng(0).integers(256, size=(20, 8, 8), dtype=np.uint8)
    for name, values in (("x", pixels), ("y", 255 - pixels)):
        np.savez(tmp_path / f"{name}.npz", x_train=values[:15], x_test=values[15:])
    keys = f"data.path={tmp_path}/x.npz", f"data.paired={tmp_path}/y.npz", "data.limit=6"
    examples = task_of(monkeypatch, tmp_path, *keys).examples
    (rows,) = examples.conditions.values()
    np.testing.assert_allclose(rows[np.arange(6)], -examples[np.arange(6)], atol=1e-6)


def test_a_partner_of_another_split_is_refused(files, monkeypatch):
    (files / "photos").rename(files / "val")
    (files / "sketches").rename(files / "train")
    with pytest.raises(UserError, match="another split"):
        task_of(monkeypatch, files, f"data.path={files}/val", f"data.paired={files}/train")


def test_the_arrays_of_an_npz_are_attributes_but_for_its_classes(tmp_path, monkeypatch):
    pose = np.arange(8.0).reshape(4, 2)
    others = {"labels": [0, 1, 0, 1], "pose": pose, "notes": np.array([{}] * 4)}
    np.savez(tmp_path / "x.npz", images=np.zeros((4, 8, 8), np.uint8), **others)
    task = task_of(monkeypatch, tmp_path, f"data.path={tmp_path}/x.npz", "data.attributes=all")
    ((condition, values),) = task.examples.conditions.items()
    assert (condition.facts["names"], task.recipe.classes) == (["pose0", "pose1"], ("0", "1"))
    np.testing.assert_allclose(values + condition.origin, pose)


def test_partners_are_never_trained_on_as_a_second_class(files):
    with pytest.raises(UserError, match=r"lies inside data\.path"):
        diffusion.train(tiny(files / "run", f"data.path={files}", f"data.paired={files}/sketches"))


@pytest.mark.parametrize("name", ["dataset.json", "list_attr_celeba.txt"])
def test_vector_labels_and_celebas_list_are_attributes(files, monkeypatch, name):
    rows = {f"{index:03}.png": [int(index % 3 == 0), index % 2] for index in range(COUNT)}
    lines = [f"{file}  {a} {b}" for file, (a, b) in rows.items()]
    is_json = name == "dataset.json"
    text = json.dumps({"labels": list(rows.items())}) if is_json else "12\nBald Young \n"
    (files / "photos/metadata.csv").unlink()
    (files / "photos" / name).write_text(text + ("" if is_json else "\n".join(lines)))
    columns = "label" if is_json else "bald,young"
    task = task_of(monkeypatch, files, f"data.path={files}/photos", f"data.attributes={columns}")
    ((condition, values),) = task.examples.conditions.items()
    np.testing.assert_allclose(values + condition.origin, list(rows.values()), atol=1e-6)
    assert task.recipe.classes == ()


def test_halves_and_masks_are_cut_and_shrunk_without_new_values(tmp_path, monkeypatch):
    (tmp_path / "both").mkdir()
    classes = np.random.default_rng(0).integers(3, size=(4, 8, 8))
    for index, mask in enumerate(classes):
        halves = [np.kron(np.array([0, 1, 7])[mask], np.ones((3, 3))), np.full((24, 24), 200)]
        Image.fromarray(np.hstack(halves).astype("uint8")).save(tmp_path / f"both/{index}.png")
    task = task_of(monkeypatch, tmp_path, f"data.path={tmp_path}/both", "data.paired=left")
    ((condition, rows),) = task.examples.conditions.items()
    np.testing.assert_array_equal(rows[np.arange(4)][:, 0], classes)
    assert (task.examples.values[:] == 200).all()
    np.testing.assert_array_equal(condition.given(tmp_path / "both")[np.arange(4)][:, 0], classes)
    with pytest.raises(UserError, match="no class of the model's"):
        condition.given(np.full((1, 8, 8, 3), 90, np.uint8))[np.arange(1)]


@pytest.mark.parametrize("thickness, classes", [(1, 0), (2, 4)])
def test_lines_in_a_few_greys_are_no_mask(tmp_path, monkeypatch, thickness, classes):
    partners = np.zeros((2, 8, 8), np.uint8)
    partners[:, : 3 * thickness] = np.repeat([90, 255, 160], thickness)[:, None]
    np.save(tmp_path / "x.npy", partners)
    np.save(tmp_path / "y.npy", partners)
    keys = [f"data.path={tmp_path}/x.npy", f"data.paired={tmp_path}/y.npy"]
    (condition,) = task_of(monkeypatch, tmp_path, *keys).recipe.conditions
    assert len(condition.facts["colours"]) == classes


@pytest.mark.parametrize("thickness, classes", [(1, 0), (4, 2)])
def test_silhouettes_are_masks_and_white_lines_are_not(tmp_path, monkeypatch, thickness, classes):
    partners = np.zeros((2, 8, 8), np.uint8)
    partners[:, 2 : 2 + thickness] = 255
    for name in "xy":
        np.save(tmp_path / f"{name}.npy", partners)
    keys = [f"data.path={tmp_path}/x.npy", f"data.paired={tmp_path}/y.npy"]
    (condition,) = task_of(monkeypatch, tmp_path, *keys).recipe.conditions
    assert len(condition.facts["colours"]) == classes


@pytest.mark.parametrize("copy, shape", [("grey", (1, 8, 8)), ("small", (3, 2, 2))])
def test_colourising_and_enlarging_are_pairs(tmp_path, monkeypatch, copy, shape):
    colours = np.array([[255, 0, 0], [0, 255, 0], [0, 0, 255], [9, 9, 9]], np.uint8)
    np.save(tmp_path / "flat.npy", np.broadcast_to(colours[:, None, None], (4, 8, 8, 3)))
    keys = [f"data.path={tmp_path}/flat.npy", f"data.paired={copy}", "process=edm"]
    batch = task_of(monkeypatch, tmp_path, *keys).batch(0)
    colour = batch["data"][:, :, :1, :1]
    luma = np.einsum("nchw,c->nhw", colour, [0.299, 0.587, 0.114])[:, None]
    expected = np.broadcast_to(luma if copy == "grey" else colour, (4, *shape))
    np.testing.assert_allclose(batch["paired"], expected, atol=0.01)
