"""Engines, steps and threads leave each other alone, and the user's random numbers too."""

import sys
from concurrent.futures import ThreadPoolExecutor

import nnabla as nn
import nnabla.functions as F
import nnabla.initializer as I
import nnabla.parametric_functions as PF
import numpy as np
import pytest

import diffusion
import enas
import nnabla_gan
import rl_agents
from nnabla_core import Engine, Scope, Step
from tests.stored.test_release_1 import FIXTURES, OUTPUTS
from tests.support import assert_close, python

PACKAGES = {
    "stylegan2": nnabla_gan,
    "agent": rl_agents,
    "diffusion": diffusion,
    "enas-retrain": enas,
}


def initial_weights(engine, name="model"):
    with engine.scope(name) as scope:
        PF.affine(nn.Variable((1, 3)), 4)
    return engine.read(scope)["affine/W"].tolist()


def users_draws(meanwhile):
    """From NumPy, nnabla's initializers and nnabla's functions, before and after `meanwhile`."""

    def draw():
        noise = F.rand(shape=(1,))
        noise.forward()
        return [np.random.rand(), I.NormalInitializer()((1,)).item(), noise.d.item()]

    np.random.seed(5)
    nn.seed(5)
    before = draw()
    meanwhile()
    return before + draw()


def test_building_leaves_the_users_generators_as_they_were(engine_name):
    after_building = users_draws(lambda: initial_weights(Engine(engine_name, seed=1)))
    assert after_building == users_draws(lambda: None)


@pytest.mark.parametrize("kind", OUTPUTS)
def test_loading_and_using_a_model_leave_them_too(kind):
    after_use = users_draws(lambda: OUTPUTS[kind](FIXTURES / kind, "nnabla"))
    assert after_use == users_draws(lambda: None)


@pytest.mark.parametrize("kind", PACKAGES)
def test_a_loaded_model_does_not_compare_its_weights_at_each_call(kind):
    model = PACKAGES[kind].load(FIXTURES / kind, "nnabla")
    assert not model.engine._state.follows_variables


def test_after_a_step_that_draws_the_users_numbers_do_not_follow_the_engines_seed():
    def run(seed):
        Engine("nnabla", seed=seed).compile(Step("s", outputs={"z": F.randn(shape=(2,))}))()

    assert users_draws(lambda: run(1)) == users_draws(lambda: run(2))


def test_initial_weights_follow_the_engines_seed_whatever_else_is_built():
    alone = Engine("nnabla", seed=1)
    expected = [initial_weights(alone, "first"), initial_weights(alone, "second")]
    engine = Engine("nnabla", seed=1)
    first = initial_weights(engine, "first")
    other = initial_weights(Engine("nnabla", seed=2))
    with Scope("nobodys"):
        PF.affine(nn.Variable((1, 3)), 4)
    assert [first, initial_weights(engine, "second")] == expected
    assert other not in expected and expected[0] != expected[1]


def test_two_steps_of_one_name_draw_different_noise_and_do_so_again(engine_name):
    def draws():
        engine = Engine(engine_name)
        steps = [Step("noise", outputs={"z": F.randn(shape=(3,))}) for _ in range(2)]
        return [np.asarray(engine.compile(step)(4)["z"]).tolist() for step in (*steps, steps[0])]

    first, second, first_again = draws()
    assert first == first_again != second
    assert draws() == [first, second, first_again]


@pytest.fixture
def quick_switching():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


def test_a_loaded_model_serves_several_threads(engine_name, quick_switching):
    latents = np.random.default_rng(0).normal(size=(24, 2, 4))

    def generate(model, z):
        return model.generate(z, labels=[0, 1])

    shared = nnabla_gan.load(FIXTURES / "stylegan2", engine_name)
    with ThreadPoolExecutor(4) as threads:  # the first calls also build the graph
        together = list(threads.map(generate, [shared] * len(latents), latents))
    assert_close(together, [generate(shared, z) for z in latents], 1e-6)


def test_engines_in_different_threads_keep_their_own_weights_and_noise(quick_switching):
    def run(seed):
        engine = Engine("nnabla", seed=seed)
        with engine.scope("model"):
            y = PF.affine(F.randn(shape=(8, 64)), 64)
        step = engine.compile(Step("s", outputs={"y": y}))
        return [step(iteration)["y"] for iteration in range(10)]

    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(run, range(8)))
    assert np.array_equal(together, [run(seed) for seed in range(8)])


def test_jax_logs_nothing_in_a_script_that_imports_nnabla_first(monkeypatch):
    monkeypatch.delenv("JAX_PLATFORMS")  # so that it looks for a TPU, as on a user's machine
    _, err = python("-c", "import nnabla, nnabla_core; nnabla_core.Engine('xla', 'cpu')")
    assert "[nnabla][INFO]" in err and "jax" not in err
