import json
import tracemalloc

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image, ImageSequence

import nnabla_gan
from nnabla_core import Engine, UserError, constant, open_checkpoint, open_images
from nnabla_core.io import to_pixels, to_unit_range
from nnabla_gan import StyleGan
from nnabla_gan.commands import sampling
from nnabla_gan.commands.direction import AttributeClassifier, DirectionConfig, mean_difference
from nnabla_gan.commands.evaluate import perceptual_path_length
from nnabla_gan.commands.project import psnr
from tests.nnabla_core.scores.seeded import write_vgg
from tests.support import assert_same_run


@pytest.fixture(scope="module")
def model(tiny_run):
    return nnabla_gan.load(tiny_run, "nnabla")


@pytest.fixture(scope="module")
def vgg(tmp_path_factory):
    return write_vgg(tmp_path_factory.mktemp("vgg"))


@pytest.fixture
def tool(command, tiny_run):
    def run(name, *arguments):
        assert command(name, tiny_run, "engine=nnabla", *arguments) == 0

    return run


def cells(path):
    picture = np.asarray(Image.open(path).convert("L"))
    return picture.reshape(len(picture) // 8, 8, -1, 8).swapaxes(1, 2)


def grey(images):
    return to_pixels(images)[..., 0]


def test_the_mixing_table_takes_coarse_layers_from_the_left(tool, model):
    tool("mix", "rows=2", "columns=3", "cutoff=1")
    table, ws = cells("mix.png"), model.styles(model.latents(5))
    assert np.array_equal([*table[1:, 0], *table[0, 1:]], grey(model.render(ws)))
    assert np.array_equal(table[2, 3], grey(model.render([[ws[1, 0], *ws[4, 1:]]]))[0])


def test_an_interpolation_visits_its_stops(tool, model):
    tool("interpolate", "count=1", "stops=2", "frames=4")
    with Image.open("interpolation.gif") as gif:
        gif.seek(4)
        assert gif.n_frames == 8
        assert np.array_equal(gif.convert("L"), grey(model.generate(model.latents(2)))[1])


@pytest.mark.parametrize("noise", ["constant", "random"])
def test_a_seed_names_one_picture_whatever_else_is_drawn(tool, noise):
    def sampled(*keys):
        tool("sample", f"noise={noise}", "out=a.npz", *keys)
        return np.load("a.npz")["arr_0"]

    many = sampled("seeds=1,5,10-40")
    assert len(np.unique(many, axis=0)) == 33
    assert np.array_equal(sampled("seeds=40,5"), many[[32, 1]])
    assert np.array_equal(sampled("seed=40", "count=2")[0], many[32])


def test_the_tools_work_on_the_pictures_of_seeds(tool, model):
    pictures = grey(model.generate(model.latents_of([7, 3, 9])))
    tool("interpolate", "seeds=7,3,9", "frames=2")
    with Image.open("interpolation.gif") as gif:
        frames = [np.asarray(frame.convert("L")) for frame in ImageSequence.Iterator(gif)]
    assert len(frames) == 6 and np.array_equal(frames[::2], pictures)
    tool("mix", "seeds=7,3,9", "rows=1")
    assert np.array_equal(cells("mix.png")[[1, 0, 0], [0, 1, 2]], pictures)
    np.savez("d.npz", direction=np.ones(16, np.float32))
    tool("edit", "seeds=7,3,9", "direction=d.npz", "strengths=0")
    assert np.array_equal(cells("edit.png")[:, 0], pictures)


def test_seeds_name_their_files_and_a_grid_may_be_a_jpeg(tool, model, tmp_path):
    tool("sample", "seeds=12,3", "out=named")
    tool("edit", "mode=morphs", "seeds=12,3")
    (expected,) = grey(model.generate(model.latents_of([3])))
    for name in "named/seed0003.png", "morphs/second/seed0012-seed0003.png":
        assert np.array_equal(cells(name)[0, 0], expected)
    tool("mix", "rows=1", "columns=1", "out=mix.jpg")
    with Image.open("mix.jpg") as picture:
        assert (picture.format, picture.size) == ("JPEG", (16, 16))


def test_bulk_sampling_holds_one_batch_at_a_time(tool, model, monkeypatch):
    def first_batch_only(batches, count, *others, **options):
        tracemalloc.start()
        pixels.append(next(batches))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()

    pixels, peaks = [], []
    monkeypatch.setattr(sampling, "save_samples", first_batch_only)
    monkeypatch.setattr(StyleGan, "latents", None)  # which would hold every z
    tool("sample", "count=1000000", "out=folder")
    monkeypatch.undo()
    assert peaks[0] < 10e6  # the z alone are 64 MB
    assert np.array_equal(pixels[0][..., 0], grey(model.generate(model.latents(25))))


def test_a_numbered_class_is_chosen_by_its_name(command, tmp_path):
    names = [1, 2, 3, 10]
    np.savez("set.npz", images=np.zeros((4, 8, 8), np.uint8), labels=names)
    keys = {"data.path": "set.npz", "run.engine": "nnabla", "run.steps": 1, "eval.samples": 4}
    model = nnabla_gan.train("stylegan2/tiny", keys)
    z = model.latents(2)
    ws = model._map(z, np.full(2, model.classes.index("3")), np.ones(4))
    assert np.array_equal(model.styles(z, labels=3), ws)
    assert command("mix", model.folder, "engine=nnabla", "label=3", "rows=1", "columns=1") == 0
    assert np.array_equal(cells("mix.png")[[1, 0], [0, 1]], grey(model.render(ws)))
    assert command("sample", model.folder, "engine=nnabla", "label=0") == 2


@pytest.mark.parametrize(
    ("direction", "message"),
    [
        (np.zeros(10_000), "too large"),
        (np.zeros(3), "has shape (3,)"),
        (np.full(16, np.nan), "finite numbers"),
        (np.full(16, "a"), "finite numbers"),
        (np.array([{}] * 16), "Object arrays"),
    ],
)
def test_a_direction_file_is_only_numbers(command, tiny_run, capsys, direction, message):
    np.savez_compressed("d.npz", direction=direction)
    assert command("edit", tiny_run, "engine=nnabla", "direction=d.npz") == 2
    assert message in capsys.readouterr().err


def test_a_projection_replaces_no_picture_that_it_did_not_make(command, tiny_run, capsys):
    for name in "cat.jpg", "cat.png":
        Image.new("L", (8, 8)).save(name)
    assert command("project", tiny_run, "image=cat.jpg", "out=cat.npz") == 2
    assert "would overwrite" in capsys.readouterr().err


def test_a_walk_can_be_an_mp4(tool, model):
    tool("interpolate", "seeds=7,3", "frames=3", "out=walk.mp4")
    facts, *frames = imageio_ffmpeg.read_frames("walk.mp4", "gray", bits_per_pixel=8)
    scale = facts["size"][0] // 8
    fourth = np.frombuffer(frames[3], np.uint8).reshape(8, scale, 8, scale).mean((1, 3))
    assert len(frames) == 6
    assert np.abs(fourth - grey(model.generate(model.latents_of([3])))[0]).max() < 6


@pytest.mark.parametrize("space", ["w", "w+"])
def test_a_projection_fits_and_renders_again(tool, vgg, space):
    tool("sample", "count=1", "out=target.png")
    perceptual = [
        f"perceptual={vgg}",
        "perceptual_size=32",
        f"perceptual_weight={0.01 * (space == 'w')}",
    ]
    tool("project", "image=target.png", f"space={space}", "steps=200", "candidates=25", *perceptual)
    assert psnr(cells("projection.png"), cells("target.png")) > 30
    assert np.ptp(np.load("projection.npz")["ws"], axis=1).any() == (space == "w+")
    tool("sample", "projection=projection.npz")
    assert np.array_equal(cells("samples.png"), cells("projection.png"))


def test_noise_beside_a_projection_replaces_its_own(tool, model, capsys):
    ws = model.styles(model.latents(1))
    own = [40 * values for values in model.constant_noise()]
    np.savez("p.npz", ws=ws, **{f"noise{i}": values for i, values in enumerate(own)})
    np.savez("d.npz", direction=np.ones(16, np.float32))
    assert not np.array_equal(grey(model.render(ws, own)), grey(model.render(ws)))
    for keys, noise in ([], own), (["noise=constant"], "constant"), (["noise=none"], "none"):
        tool("sample", "projection=p.npz", *keys)
        tool("edit", "projection=p.npz", "direction=d.npz", "strengths=0", *keys)
        for picture in "samples.png", "edit.png":
            assert np.array_equal(cells(picture)[0], grey(model.render(ws, noise)))
    assert "no effect" not in capsys.readouterr().err
    tool("sample", "projection=p.npz", "psi=0.5")
    assert "psi has no effect beside projection" in capsys.readouterr().err


def test_the_classifier_tells_trousers_from_bags():
    images = open_images(size=16, channels=1)
    sets = [images.subset(np.flatnonzero(images.labels == label)) for label in (1, 8)]
    classifier = AttributeClassifier(
        Engine("nnabla"), [s.subset(np.arange(400)) for s in sets], 60, seed=0
    )
    for label, one in enumerate(sets):
        assert (classifier.probabilities(to_unit_range(one[400:]))[:, label] > 0.65).mean() > 0.9


def test_a_direction_from_two_folders_does_what_it_says(tool, model, tmp_path):
    samples = model.generate(model.latents(200, seed=9))
    by_brightness = grey(samples)[samples.clip(-1, 1).mean((1, 2, 3)).argsort()]
    for name, part in ("dark", by_brightness[:40]), ("light", by_brightness[-40:]):
        (tmp_path / name).mkdir()
        for index, image in enumerate(part):
            Image.fromarray(image).save(tmp_path / name / f"{index}.png")
    tool("direction", "positive=light", "negative=dark", "count=200", "classifier_steps=150")
    tool("edit", "direction=direction.npz", "strengths=-1,0,1", "count=30")
    strip = cells("edit.png")
    assert np.array_equal(strip[:, 1], grey(model.generate(model.latents(30))))  # strength 0
    assert (np.diff(strip.mean((0, 2, 3))) > 5).all()


def test_a_class_with_no_confident_sample_is_an_error():
    config = DirectionConfig(positive="a", negative="b", count=3)
    with pytest.raises(UserError, match="None of 3 samples is 'b'"):
        mean_difference([(np.ones((3, 2)), np.array([[True, False]] * 3))], config)


def test_paired_sets_share_noise_and_keep_a_short_last_batch(tool, model, tmp_path):
    def folder(name):
        return np.array([np.asarray(Image.open(p)) for p in sorted(tmp_path.glob(f"{name}/*"))])

    np.savez("d.npz", direction=np.ones(16, np.float32))
    tool("edit", "mode=pairs", "direction=d.npz", "strength=0", "count=27", "noise=random")
    expected = grey(model.generate(model.latents(27), noise="random"))
    assert all(np.array_equal(folder(f"pairs/{n}"), expected) for n in ("source", "plus", "minus"))
    tool("edit", "mode=morphs", "count=3", "cutoff=0")
    assert np.array_equal(folder("morphs/morph"), folder("morphs/second"))
    assert not np.array_equal(folder("morphs/morph"), folder("morphs/first"))


def test_path_length_of_a_linear_generator_has_its_closed_form(model, monkeypatch):
    class Pixels:
        def directions(self, image):
            return [image * constant(np.ones(image.shape))]

    monkeypatch.setattr(model, "styles", lambda z, labels: z[:, None].repeat(4, 1))
    monkeypatch.setattr(model, "render", lambda ws: 3 * ws.reshape(-1, 1, 8, 8))
    # Each pixel moves at 3 (z2 - z1), whose mean square is 18.
    assert perceptual_path_length(model, Pixels(), 500, seed=0) == pytest.approx(18, rel=0.05)


def test_evaluate_records_how_it_scored(tool, vgg, tmp_path):
    tool(
        "evaluate",
        f"features={vgg}",
        f"perceptual={vgg}",
        "feature_size=32",
        "count=30",
        "paths=5",
        "seed=3",
        "out=s.json",
    )
    record = json.loads((tmp_path / "s.json").read_text())
    assert (record["extractor"], record["real_count"], record["seed"]) == (str(vgg), 30, 3)
    assert record["scores"]["frechet"] > record["floor"]["frechet"] > 0
    assert record["perceptual_path_length"]["score"] > 0 and "bicubic" in record["resize_filter"]


def test_scores_in_training_keep_the_best_and_leave_the_weights_alone(
    command, tiny_run, vgg, tmp_path
):
    scoring = [f"eval.features={vgg}", "eval.feature_size=32", "eval.samples=20"]
    assert command("train", "stylegan2/tiny", "run.engine=nnabla", "run.dir=run", *scoring) == 0
    lines = map(json.loads, (tmp_path / "run/metrics.jsonl").read_text().splitlines())
    best = min(
        (line for line in lines if "swd" in line), key=lambda line: line["frechet/generated"]
    )
    assert open_checkpoint("run/best.h5").step == best["step"]
    assert_same_run("run", tiny_run)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["project"], "'image' is required"),
        (["project", "image=none.png"], "Cannot read image="),
        (["project", "image=projection.png"], "would overwrite"),
        (["direction", "positive=bag", "negative=hat"], "'hat' is no class"),
        (["edit"], "direction=FILE"),
        (["edit", "direction=none.npz"], "Make it with the direction command"),
        (["mix", "out=table.txt"], "must end in .png"),
        (["mix", "seeds=1,2"], "Add some for the columns"),
        (["sample", "seeds=1,2", "seed=0"], "seed and seeds both"),
        (["edit", "mode=morphs", "seeds=1-3"], "in pairs"),
        (["interpolate", "out=walk.avi"], "must end in .gif or .mp4"),
        (["sample", "count=1000001"], "count"),
        (["mix", "rows=1001"], "rows"),
        (["mix", "seeds=0-999999", "rows=500000"], "rows"),
        (["interpolate", "frames=5000"], "20,000 frames"),
        (["interpolate", "seeds=1-600"], "12,000 frames"),
        (["edit", "mode=morphs", "count=1000001"], "count"),
        (["edit", "mode=morphs", "out=x.jpg"], "writes folders"),
        (["project", "image=a.png", "candidates=10001"], "candidates"),
        (["direction", "positive=a", "negative=b", "count=1000001"], "count"),
        (["evaluate", "paths=1000001"], "paths"),
        (["evaluate", "count=2"], "at least 4"),
    ],
)
def test_bad_input(command, tiny_run, capsys, arguments, message):
    assert command(arguments[0], tiny_run, "engine=nnabla", *arguments[1:]) == 2
    assert message in capsys.readouterr().err
