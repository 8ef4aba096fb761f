import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from nnabla_core import UserError
from tests.diffusion.helpers import formula_model, random_model, recipe
from tests.support import assert_close

IMAGE = (3, 4, 4)


@pytest.fixture(scope="module")
def model():
    return random_model(recipe(IMAGE, {"dropout": 0.5}, ("cat", "dog"), variance="learned"))


def test_a_sample_depends_on_neither_the_batch_size_nor_the_count(model):
    options = {"sampler": "ancestral", "steps": 8, "guidance": 2, "seed": 3}
    five = model.sample(5, **options)
    assert five.shape == (5, *IMAGE)
    assert five.dtype == np.float32
    assert_close(model.sample(5, batch_size=2, **options), five)
    assert_close(model.sample(1, **options), five[:1])
    assert not np.allclose(model.sample(1, **{**options, "seed": 4}), five[:1], atol=0.1)


def test_the_engines_draw_the_same_samples():
    plan = recipe(classes=("a", "b"), variance="learned")
    first, second = (
        random_model(plan, name).sample(6, sampler="ancestral", steps=10, guidance=2)
        for name in ("nnabla", "xla")
    )
    assert_close(first, second)


def test_threads_may_share_a_model_and_build_two_at_once(engine_name):
    plan = recipe(classes=("a", "b"))
    x = np.ones((3, 2))

    def work(model, seed):
        return model.sample(3, sampler="ancestral", steps=30, seed=seed) + model.predict(x, seed)

    models = [random_model(plan, engine_name) for _ in range(2)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(work, models * 4, range(8)))
    np.testing.assert_array_equal(together, list(map(work, models * 4, range(8))))


def test_given_noise_alone_decides_a_deterministic_sample(model):
    noise = np.random.default_rng(0).normal(size=(2, *IMAGE))
    first, second = (model.sample(2, noise=noise, labels=0, steps=3, seed=s) for s in (0, 1))
    assert_close(first, second, 0)


def test_given_noise_or_images_say_how_many_samples(model):
    given = np.zeros((3, *IMAGE))
    assert len(model.sample(noise=given, steps=1)) == len(model.sample(images=given, steps=1)) == 3


def test_the_inputs_of_many_samples_are_made_a_batch_at_a_time():
    shape = (3, 64, 64)
    model = formula_model(recipe(shape), lambda x, t: x)
    given = {"images": np.zeros((1, *shape)), "mask": np.eye(64), "strength": 0.5}
    tracemalloc.start()
    next(model.traces(100_000, steps=2, **given))  # 5 GB for each input, if it were made at once
    next(model.interpolation_traces(range(10), frames=10_000, steps=2))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6


def test_predict_takes_any_count_and_any_form_of_label_and_drops_nothing_out(model):
    x = np.random.default_rng(0).normal(size=(3, *IMAGE))
    output = model.predict(x, [5, 5, 900], ["dog", "1", 0])
    assert output.shape == (3, 6, 4, 4)
    assert_close(model.predict(x[:2], 5, 1), output[:2])
    assert not np.allclose(model.predict(x[:2], 5, "cat"), output[:2], atol=1e-4)
    assert model.predict(x[:0], 5).shape == (0, 6, 4, 4)


def test_the_drift_is_the_gradient_of_the_action():
    model = formula_model(recipe(name="am"), lambda x, t: x**2)
    assert_close(model.predict([[1.0, -2.0]], 0.5), [[3, 12]])


def test_colourisation_starts_near_the_grey_image():
    model = random_model(recipe(IMAGE, name="am", path="colourisation"))
    colour, noise = np.random.default_rng(0).normal(size=(2, 2, *IMAGE))
    grey = colour.mean(1, keepdims=True)
    from_colour, from_grey = (
        model.trace(2, images=x, noise=noise, steps=2) for x in (colour, grey)
    )
    assert_close(from_colour.x[0], grey + 0.1 * noise)
    assert_close(from_grey.samples, from_colour.samples)
    assert not np.allclose(*(model.predict(noise, 0.5, images=x) for x in (grey, -grey)))


def test_super_resolution_starts_from_every_second_pixel_and_noise():
    model = random_model(recipe(IMAGE, name="am", path="super_resolution"))
    large, noise = np.random.default_rng(0).normal(size=(2, 2, *IMAGE))
    expected = noise.copy()
    expected[..., ::2, ::2] = large[..., ::2, ::2]
    for given in (large, large[..., ::2, ::2]):
        assert_close(model.trace(2, images=given, noise=noise, steps=1).x[0], expected)
    with pytest.raises(UserError, match="needs a picture"):
        model.sample(1)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda m: m.sample(0), "count is 0"),
        (lambda m: m.sample(10**9), "count is 1000000000"),
        (lambda m: m.sample(1, batch_size=10**9), "batch_size is 1000000000"),
        (lambda m: m.sample(1, steps=10**9), "steps is 1000000000"),
        (lambda m: m.interpolate([1, 2], frames=10**9), "frames is 1000000000"),
        (lambda m: m.interpolate(range(1000), frames=10**4), "seeds times frames"),
        (lambda m: m.trace(10**6, steps=1000, labels=0), "Lower count, raise every"),
        (lambda m: m.trace(1, every=0), "every is 0"),
        (lambda m: m.sample(1, labels="cow"), "no class 'cow'"),
        (lambda m: m.sample(1, labels=2), "no class 2"),
        (lambda m: m.sample(3, labels=[0, 1]), "one value, or 3"),
        (lambda m: m.sample(2, noise=np.zeros((1, *IMAGE))), "1 rows, but count is 2"),
        (lambda m: m.sample(1, noise=np.full((1, *IMAGE), np.nan)), "finite"),
        (lambda m: m.predict(np.zeros((1, *IMAGE)), 0, images=np.zeros((1, *IMAGE))), "no image"),
        (lambda m: m.predict(np.zeros(IMAGE), 0), r"needs \(N, 3, 4, 4\)"),
        (lambda m: m.predict(np.zeros((1, *IMAGE), np.uint8), 0), "from -1 to 1"),
        (lambda m: m.predict(np.zeros((1, *IMAGE)), 1000), "from 0 to 999"),
        (lambda m: m.log_likelihood(np.zeros((1, *IMAGE))), "Only am and dsm"),
        (lambda _: random_model(recipe()).sample(1, guidance=2), "guidance needs"),
        (lambda _: random_model(recipe()).sample(1, labels=0), "unconditional"),
    ],
)
def test_bad_arguments_are_refused(model, call, message):
    with pytest.raises(UserError, match=message):
        call(model)


def test_samples_come_back_as_pixels_or_pil_images_on_request(model):
    expected = np.rint(model.sample(2, steps=2).clip(-1, 1) * 127.5 + 127.5).transpose(0, 2, 3, 1)
    pixels = model.sample(2, steps=2, output="uint8")
    assert pixels.dtype == np.uint8
    np.testing.assert_array_equal(pixels, expected)
    np.testing.assert_array_equal(model.sample(2, steps=2, output="pil")[1], expected[1])
    with pytest.raises(UserError, match="is for images"):
        random_model(recipe()).sample(1, output="pil")
