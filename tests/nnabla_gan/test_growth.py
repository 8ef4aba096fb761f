"""The first StyleGAN, and progressive growing."""

import shutil

import numpy as np
import pytest
from scipy import ndimage

import nnabla_gan
from nnabla_core import constant, open_checkpoint
from nnabla_gan.growth import Growth, GrowthConfig, at_level, faded
from tests.nnabla_gan.small import assert_engines_agree, build, value
from tests.support import assert_close, assert_same_run

STYLEGAN = {"generator": "stylegan", "discriminator": "stylegan", "data.size": 16}
IMAGES = np.float32(np.random.default_rng(0).uniform(-1, 1, (4, 3, 16, 16)))
WS = np.random.default_rng(1).normal(size=(4, 6, 6))
# lod is 2, 2, 2, 1.67, 1.33, 1, 1, 1, 0.67, 0.33, 0, ...
SHORT = [
    *("train", "stylegan/fashion", "run.engine=nnabla", "data.size=16", "data.limit=20"),
    *("model.latent_size=6", "model.channel_max=4", "train.batch_size=4", "eval.samples=4"),
    *("growth.start_size=4", "growth.stable_images=8", "growth.fade_images=12", "eval.grid=4"),
    *("run.log_every=1", "regularisers.r1.every=2"),
    "train.cool_down=0",  # the tests stop by run.steps, which a falling rate would follow
]


@pytest.fixture(scope="module")
def gan():
    return build("nnabla", STYLEGAN)[1]


def images_at(gan, lod, level):
    G = at_level(gan.generator, level)
    G.lod.d = lod
    return value(G.synthesis(constant(WS), G.constant_noise).image)


def logits_at(gan, lod, level):
    D = at_level(gan.discriminator, level)
    D.lod.d = lod
    return value(D.discriminate(constant(IMAGES), constant([0, 2, 1, 2]), 1).logits)


@pytest.mark.parametrize("output_at", [images_at, logits_at])
@pytest.mark.parametrize("lod", [1, 2])
def test_both_networks_are_continuous_at_each_change_of_resolution(gan, output_at, lod):
    before = output_at(gan, lod, level=lod)
    assert_close(output_at(gan, lod - 1e-4, level=lod - 1), before, 1e-3)
    assert_close(output_at(gan, lod, level=0), before, 1e-5)  # the graph that samples
    assert (
        np.abs(output_at(gan, lod - 1, level=lod - 1) - before).max() > 0.1 * np.abs(before).max()
    )


def test_generated_and_real_images_fade_linearly_between_blocky_resolutions(gan):
    for image_at in lambda lod: images_at(gan, lod, int(lod)), lambda lod: faded(IMAGES, lod):
        assert_close(image_at(1.25), 0.75 * image_at(1) + 0.25 * image_at(2), 1e-5)
        assert_close(image_at(0.5), 0.5 * image_at(0) + 0.5 * image_at(1), 1e-5)
        assert_close(image_at(2), image_at(2)[..., ::4, ::4].repeat(4, 2).repeat(4, 3), 1e-6)
    assert_close(faded(IMAGES, 2)[..., 5, 9], IMAGES[..., 4:8, 8:12].mean((2, 3)), 1e-5)


def test_the_generator_matches_the_papers_layers_in_numpy(gan):
    p = {name: v.d.astype(np.float64) for name, v in gan.generator.scope.variables().items()}

    def convolve(name, x):
        w = p[f"synthesis/{name}/W"]
        maps = [sum(ndimage.correlate(*pair, mode="constant") for pair in zip(x, one)) for one in w]
        return np.array(maps) / np.sqrt(w[0].size)

    def finish(name, x, index):
        own = {key.split(f"{name}/")[-1]: v for key, v in p.items() if f"/{name}/" in key}
        x = x + p[f"noise/{index}"][0] * own["noise_strength"][0] + own["b"][0]
        x = np.maximum(x, 0.2 * x)
        x = (x - x.mean((1, 2), keepdims=True)) / x.std((1, 2), keepdims=True)
        scale, shift = (
            WS[0, index] @ own[f"{n}/W"] / 6**0.5 + own[f"{n}/b"] for n in ("scale", "shift")
        )
        return x * scale[:, None, None] + shift[:, None, None]

    x = p["synthesis/constant"][0]
    for level, size in enumerate([4, 8, 16]):
        if level:
            x = convolve(f"{size}/up", x.repeat(2, 1).repeat(2, 2))
            for axis in 1, 2:
                x = ndimage.correlate1d(x, [0.25, 0.5, 0.25], axis, mode="constant")
        x = finish(f"{size}/up", x, 2 * level)
        x = finish(f"{size}/conv", convolve(f"{size}/conv", x), 2 * level + 1)
    expected = convolve("16/to_image", x) + p["synthesis/16/to_image/b"][:, None, None]
    assert_close(images_at(gan, 0, 0)[0], expected)


def test_the_schedule_holds_then_fades_each_resolution():
    growth = Growth(GrowthConfig(start_size=8, stable_images=4, fade_images=8), [4, 8, 16, 32], 2)
    fade = [0, 0, 0, 0.25, 0.5, 0.75]
    assert [growth.lod(i) for i in range(14)] == [*(s - f for s in (2, 1) for f in fade), 0, 0]
    assert [i for i in range(99) if growth.adds_resolution(i)] == [3, 9]


def test_an_early_level_has_none_of_the_large_layers_and_mixes_only_its_own():
    _, gan, steps = build("nnabla", STYLEGAN, lod=1.5)
    shapes = set()
    for step in steps.values():
        step.loss.visit(lambda function: shapes.add(function.outputs[0].shape[1:]))
    assert (5, 8, 8) in shapes and (5, 16, 16) not in shapes
    assert set(value(gan.generate(constant(np.zeros(500))).draw.cutoff)) == {1, 2, 3, 4}


@pytest.mark.parametrize("step", ["generator", "discriminator", "r1"])
def test_the_engines_agree_in_a_fade(step):
    # A bias hardly changes the slope of a piecewise linear network, and that is all that R1 sees.
    assert_engines_agree(step, STYLEGAN, lod=1.5, cancelling=("/b",) if step == "r1" else ())


def test_a_run_grows_and_a_resume_in_a_fade_is_exact(command, capsys):
    assert command(*SHORT, "run.dir=whole", "run.steps=12") == 0
    assert "full resolution" not in capsys.readouterr().err
    states = {}
    for steps in 3, 4, 9, 12:
        assert command(*SHORT, "run.dir=parts", f"run.steps={steps}") == 0
        states[steps] = open_checkpoint("parts").state
        shutil.copytree("parts", f"step{steps}")
    assert "The run ends before it reaches full resolution" in capsys.readouterr().err
    assert_same_run("whole", "parts")

    for scope in "generator", "generator_ema", "discriminator":
        assert [s[f"{scope}/lod"][0] for s in states.values()] == pytest.approx(
            [2, 5 / 3, 2 / 3, 0]
        )
    largest = [state["generator/synthesis/16/conv/W"] for state in states.values()]
    assert np.array_equal(largest[0], largest[1]) and not np.array_equal(largest[1], largest[2])
    # The optimiser starts afresh with each resolution, in iterations 3 and 8.
    assert [state["solver/counts/generator/all"].max() for state in states.values()] == [3, 1, 1, 4]

    model = nnabla_gan.load("step4", "nnabla")
    image = model.generate(model.latents(1))
    assert_close(image, image[..., ::2, ::2].repeat(2, 2).repeat(2, 3), 1e-6)
    assert_close(*model.generate(model.latents(2), psi=0), 1e-5)

    assert command("sample", "step9", "engine=nnabla", "count=1", "out=a.png") == 0
    np.savez("d.npz", direction=np.ones(6, np.float32))
    for name, *keys in [
        ("mix", "rows=1", "columns=1"),
        ("interpolate", "seeds=1,2", "frames=1"),
        ("project", "image=a.png", "steps=2", "candidates=1", "perceptual_weight=0"),
        ("edit", "direction=d.npz", "projection=projection.npz"),
    ]:
        assert command(name, "step9", "engine=nnabla", *keys) == 0, name
    assert command("export", "step9", "out=g.onnx") == 0  # which checks the file against the model

    keys = [
        "run.engine=nnabla",
        "run.steps=1",
        "train.batch_size=4",
        "eval.samples=4",
        "eval.grid=1",
    ]
    keys += [
        "run.init_from=step9",
        "regularisers.cdc.weight=1",
        "adapt.frozen_sizes=1",
        "run.dir=tuned",
    ]
    assert command("train", "stylegan/fashion", "data.limit=20", *keys) == 0
    assert open_checkpoint("tuned").state["generator/lod"] == 1  # its source was at 2 / 3


@pytest.mark.parametrize(
    ("key", "message"),
    [("generator=stylegan2", "StyleGan2Generator cannot grow"), ("growth.start_size=64", "one of")],
)
def test_bad_growth(command, capsys, key, message):
    assert command("train", "stylegan/fashion", key) == 2
    assert message in capsys.readouterr().err
