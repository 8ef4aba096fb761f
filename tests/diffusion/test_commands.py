import re

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image

import diffusion
from diffusion.training import run_training
from nnabla_core import open_checkpoint, open_images
from nnabla_core.io import to_pixels
from tests.diffusion.helpers import command, tiny
from tests.support import ROOT, assert_close, python


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return run_training(tiny(tmp_path_factory.mktemp("images")))


@pytest.fixture(scope="module")
def points_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("points")
    keys = ("model.widths=8", "data.points=moons")
    return run_training(tiny(folder, *keys, preset="diffusion/points-sam"))


@pytest.fixture
def sample(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    return lambda model, keys="": command(
        "sample", model, "engine=nnabla", "steps=4", *keys.split()
    )


def test_the_examples_train_and_sample_without_jax_or_torch(tmp_path):
    keys = ("diffusion/tiny", "run.engine=nnabla", "run.steps=2", "eval.samples=2")
    python(ROOT / "examples/train_diffusion.py", *keys, cwd=tmp_path)
    script, keys = ROOT / "examples/sample_diffusion.py", ("engine=nnabla", "count=4", "steps=3")
    out, imports = python("-v", script, "runs/diffusion/tiny", *keys, cwd=tmp_path)
    assert "evaluations for each sample: 3" in out
    assert Image.open(tmp_path / "samples.png").size == (16, 16)
    modules = set(re.findall(r"^import '(\w+)", imports, re.MULTILINE))
    assert "nnabla" in modules
    assert not modules & {"jax", "torch"}


def test_every_form_of_out_holds_the_models_samples(run, sample):
    expected = to_pixels(diffusion.load(run, "nnabla").sample(5, steps=4, seed=2, labels=3))
    for out in ("a.npz", "a.png", "folder"):
        assert sample(run, f"count=5 seed=2 label=3 out={out}") == 0
    assert (np.load("a.npz")["arr_0"] == expected).all()
    assert (np.array(Image.open("a.png"))[8:, 8:16] == expected[4, ..., 0]).all()
    assert (np.array(Image.open("folder/000004.png")) == expected[4, ..., 0]).all()


def test_a_trajectory_as_arrays_a_strip_and_a_film(run, sample):
    np.save("noise.npy", noise := np.random.default_rng(0).normal(size=(3, 1, 8, 8)))
    for path in ("t.npz", "t.png", "t.gif"):
        assert sample(run, f"noise=noise.npy batch_size=2 every=2 trajectory={path}") == 0
    arrays, strip, film = np.load("t.npz"), np.array(Image.open("t.png")), Image.open("t.gif")
    assert arrays["times"].tolist() == [999, 112, -1]
    assert_close(arrays["x"][0], noise)
    assert strip.shape == (3 * 2 * 8, 3 * 8)
    assert (strip[32:40, 8:16] == to_pixels(arrays["x"][1, 2])[..., 0]).all()
    assert (strip[40:48, 8:16] == to_pixels(arrays["x0"][1, 2])[..., 0]).all()
    assert (film.n_frames, film.size) == (3, (32, 16))


def test_points_are_written_as_numbers_or_plots(points_run, sample, capsys):
    assert sample(points_run, "count=7 out=p.npz every=4 trajectory=p.gif") == 0
    assert_close(np.load("p.npz")["arr_0"], diffusion.load(points_run, "nnabla").sample(7, steps=4))
    assert Image.open("p.gif").n_frames == 2
    assert sample(points_run, "out=p.png") == 0
    assert (np.array(Image.open("p.png")) == (31, 119, 180)).all(-1).any()
    assert sample(points_run, "out=folder") == 2
    assert "must end in .png, .jpg or .npz" in capsys.readouterr().err


@pytest.mark.parametrize("path", ["colourisation", "super_resolution"])
def test_a_users_own_picture_is_restored(tmp_path, sample, capsys, path):
    keys = ("process=am", f"process.path={path}", "data.synthetic=4")
    small = ("model.widths=4", "model.groups=null", "run.steps=1")
    run = run_training(tiny(tmp_path / "run", *keys, *small))
    Image.new("L", (50, 30), 204).save("photo.png")
    assert sample(run, "image=photo.png out=r.npz trajectory=t.npz") == 0
    assert np.load("r.npz")["arr_0"].shape == (1, 8, 8, 3)
    assert np.load("t.npz")["x"][0, 0, :, ::2, ::2].mean() == pytest.approx(0.6, abs=0.05)
    (tmp_path / "broken.png").write_text("not a picture")
    for keys, message in [
        ("", "image=FILE"),
        ("image=broken.png", "broken.png"),
        ("image=x", "exist"),
    ]:
        assert sample(run, keys) == 2
        assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    "keys, message",
    [
        ("label=Hat out=folder", "no class 'Hat'"),
        ("sampler=langevin out=folder", "does not apply"),
        ("trajectory=t.avi", "must end in"),
        ("trajectory=samples.png", "Rename one"),
        ("count=1000000000 out=folder", "count is 1000000000"),
        ("count=1000000 trajectory=t.png out=folder", "Lower count, or raise every"),
        ("precision=half", "precision is 'half'"),
        ("every=2", "Add trajectory"),
        ("noise=missing.npy", "Cannot read noise="),
        ("image=a.png", "does not exist"),
        ("mask=a.png", "Add image="),
        ("strength=0.5", "give image="),
        ("seeds=1,2 count=3", "there are 2 seeds"),
        ("seeds=1,2 seed=3", "Give one"),
    ],
)
def test_bad_input_is_one_message_and_writes_nothing(run, sample, tmp_path, capsys, keys, message):
    assert sample(run, keys) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_samples_that_are_not_finite_are_an_error(run, sample, tmp_path, capsys):
    assert sample(run, "count=1 guidance=1e38 clip=false") == 1
    assert "not finite" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_no_output_replaces_an_input_or_a_checkpoint(run, sample, tmp_path, capsys):
    checkpoint = next(run.glob("checkpoints/*.h5"))
    (tmp_path / "weights.npz").write_bytes(checkpoint.read_bytes())
    with open("noise.npz", "wb") as file:
        np.save(file, np.zeros((1, 1, 8, 8)))
    for keys in ("noise=noise.npz out=noise.npz", "out=weights.npz", "trajectory=weights.npz"):
        assert sample("weights.npz", keys) == 2
        assert "Cannot write" in capsys.readouterr().err
    assert open_checkpoint("weights.npz").step == 2
    assert np.load("noise.npz").shape == (1, 1, 8, 8)


def test_a_key_of_another_sampler_is_named(run, sample, capsys):
    assert sample(run, "count=1 sampler=heun sampler.eta=0.5") == 2
    assert "sampler.eta does not apply" in capsys.readouterr().err


def test_a_missing_model_is_named(sample, tmp_path, capsys):
    assert sample(tmp_path / "nowhere") == 2
    assert "nowhere does not exist" in capsys.readouterr().err


def test_a_picture_is_redone_where_its_larger_mask_is_white(run, sample, capsys):
    Image.new("RGB", (40, 40), (51, 51, 51)).save("photo.png")
    mask = Image.new("1", (80, 80))
    mask.paste(1, (0, 0, 40, 80))
    mask.save("mask.png")
    assert sample(run, "image=photo.png mask=mask.png seeds=3,4 out=x.npz") == 0
    pixels = np.load("x.npz")["arr_0"]
    assert (pixels[:, :, 4:] == 51).all()
    assert (pixels[0, :, :4] != pixels[1, :, :4]).mean() > 0.5
    for out in ("photo.png", "mask.png"):
        assert sample(run, f"image=photo.png mask=mask.png out={out}") == 2


@pytest.mark.parametrize(
    "mode, ground, paint",
    [
        ("L", 0, 255),
        ("L", 0, 1),
        ("RGBA", (0, 0, 0, 0), (255, 255, 255, 255)),
        ("RGBA", (0, 0, 0, 255), (0, 0, 0, 0)),
    ],
)
def test_masks_of_any_kind_go_with_their_pictures(run, sample, tmp_path, mode, ground, paint):
    for folder in ("images", "masks"):
        (tmp_path / folder).mkdir()
    for name, row in {"a": 5, "a-b": 1, "test_a": 3}.items():
        Image.new("L", (8, 8), 100 + row).save(f"images/{name}.png")
        mask = Image.new(mode, (8, 8), ground)
        mask.paste(paint, (0, row, 8, row + 1))
        mask.save(f"masks/{name}_mask.png")
    assert sample(run, "image=images mask=masks out=x.npz") == 0
    redone = {}
    for image in np.load("x.npz")["arr_0"][..., 0]:
        grey = int(np.median(image))
        redone[grey - 100] = np.flatnonzero((image != grey).any(axis=1)).tolist()
    assert redone == {5: [5], 1: [1], 3: [3]}
    assert sample(run, "image=images/a.png mask=masks out=x.npz") == 0
    (alone,) = np.load("x.npz")["arr_0"][..., 0]
    assert np.flatnonzero((alone != 105).any(axis=1)).tolist() == [5]


def test_seeds_name_their_files_and_a_jpg_is_a_picture(run, sample, tmp_path):
    assert sample(run, "seeds=7,12 out=folder") == sample(run, "count=4 out=grid.jpg") == 0
    assert sorted(p.name for p in tmp_path.glob("folder/*")) == ["seed0007.png", "seed0012.png"]
    assert Image.open("grid.jpg").format == "JPEG"
    assert sample(run, "count=1 out=folder") == 2


def test_a_film_walks_through_the_pictures_of_its_seeds(run, sample):
    keys = ("engine=nnabla", "steps=4", "seeds=3,8", "frames=3")
    assert sample(run, "seeds=8 out=8.png") == 0
    assert command("interpolate", run, *keys) == 0
    film = Image.open("interpolation.gif")
    film.seek(3)
    assert film.n_frames == 6
    np.testing.assert_allclose(np.array(film.convert("L")), np.array(Image.open("8.png")), 0, 1)
    assert command("interpolate", run, *keys, "out=x.png") == 2

    assert command("interpolate", run, *keys, "out=x.mp4") == 0
    assert imageio_ffmpeg.count_frames_and_secs("x.mp4")[0] == 6


def test_transparent_rectangles_go_from_training_to_samples_and_exports(tmp_path, sample):
    (tmp_path / "data").mkdir()
    for index, pixels in enumerate(np.random.default_rng(0).integers(256, size=(4, 6, 12, 4))):
        Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / "data" / f"{index}.png")
    keys = ("data.path=data", "data.size=[2,4]", "data.channels=4", "model.widths=4,4")
    run = run_training(tiny(tmp_path / "run", *keys))
    picture = Image.open(run / "samples" / "generated-00000002.png")
    assert (picture.mode, picture.size) == ("RGBA", (8, 4))

    assert sample(run, "image=data/0.png strength=0 out=same trajectory=t.gif") == 0
    expected = open_images("data/0.png", (2, 4), 4)[0].transpose(1, 2, 0)
    np.testing.assert_array_equal(Image.open("same/000000.png"), expected)

    assert command("export", run, "out=pipeline") == 0
    ours, exported = (diffusion.load(source, "nnabla") for source in (run, tmp_path / "pipeline"))
    assert exported.shape == (4, 2, 4)
    options = {"steps": 2, "spacing": "trailing"}
    assert_close(exported.sample(1, **options), ours.sample(1, **options))
    again = tiny(
        "tuned", "data.path=data", "model.pretrained=pipeline", preset="diffusion/finetune"
    )
    assert open_checkpoint(run_training(again)).facts["model"]["shape"] == [4, 2, 4]
