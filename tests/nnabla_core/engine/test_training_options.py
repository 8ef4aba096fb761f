"""Mixed precision, gradient accumulation, saved programs and the cache of traces."""

import json
import threading
from unittest import mock

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np
import pytest

from benchmarks import gpu
from nnabla_core import Adam, Engine, Momentum, Prefetcher, SavedProgram, Step, UserError
from nnabla_core.engine.xla import backend, precision, traces
from nnabla_core.io.cache import list_caches
from nnabla_core.io.memory import release_freed_memory
from tests.support import assert_close, assert_same_state, python

IMAGES = np.random.default_rng(0).normal(size=(6, 3, 6, 6))


def network(engine, parts=1, noise=0.0, solver=Momentum, **options):
    x, gain = nn.Variable((6 // parts, 3, 6, 6)), nn.Variable(())
    with engine.scope("net") as scope:
        h = F.relu(PF.convolution(x + noise * F.randn(shape=x.shape), 8, (3, 3), name="first"))
        h = PF.group_normalization(PF.convolution(h, 8, (3, 3), name="second"), 2)
        loss = F.mean(PF.affine(h, 1) ** 2) * gain
    moved = F.assign(scope.buffer("mean", [0.0]), F.reshape(F.mean(x), (1,)))
    inputs, outputs = {"x": x, "gain": gain}, {"loss": loss}
    return engine.compile(
        Step("train", inputs, outputs, loss, solver(scope, 0.1), [moved], parts=parts, **options)
    )


def one_step(engine, **options):
    return {**network(engine, **options)(x=IMAGES, gain=1), **engine.read()}


def test_accumulating_equals_the_whole_batch(engine_name):
    whole, in_parts = one_step(Engine("nnabla")), one_step(Engine(engine_name), parts=3)
    for name in whole:
        assert_close(in_parts[name], whole[name], 1e-4, name)


def test_each_part_has_draws_of_its_own(engine_name):
    engine, noise = Engine(engine_name), F.randn(shape=(2000,))
    with engine.scope("s") as scope:
        loss = F.sum(nn.parameter.get_parameter_or_create("w", (2000,)) * noise)
    step = Step("train", {}, {"noise": noise}, loss, Momentum(scope, 1.0), parts=4)
    assert np.std(engine.compile(step)()["noise"]) == pytest.approx(0.5, abs=0.03)


def test_one_bad_part_skips_the_whole_step(engine_name):
    step = network(engine := Engine(engine_name), parts=3)
    before, spoiled = engine.read(), IMAGES.copy()
    spoiled[4] = np.nan
    step(x=spoiled, gain=1)
    assert_same_state(engine.read(), {**before, "health/train": np.int32([1, 1, 1])})


@pytest.mark.parametrize(("kind", "tolerance"), [("bfloat16", 0.1), ("float16", 0.01)])
def test_16_bits_round_the_gradient_and_keep_the_state_in_32(kind, tolerance):
    exact, rounded = one_step(Engine("nnabla")), one_step(Engine("xla", precision=kind))
    for name in exact:
        assert rounded[name].dtype == exact[name].dtype
        assert_close(rounded[name], exact[name], tolerance, name)
    name = "solver/m/net/first/conv/W"
    assert np.abs(rounded[name] - exact[name]).max() > 1e-4 * np.abs(exact[name]).max()


def test_a_head_of_many_channels_keeps_32_bits():
    """As a diffusion model's that gives a mean and a variance for each of three colours."""
    x = nn.Variable(IMAGES.shape)
    engine = Engine("xla", precision="bfloat16")
    with engine.scope("net") as scope:
        hidden = PF.convolution(x, 8, (3, 3), name="hidden")
        head = PF.convolution(hidden, 6, (3, 3), name="head")
    outputs = {"hidden": hidden, "head": head}
    step = Step("train", {"x": x}, outputs, F.mean(head**2), Momentum(scope, 0.1))
    results = engine.compile(step)(x=IMAGES)
    low_bits = {name: np.asarray(y).view(np.uint32) & 0xFFFF for name, y in results.items()}
    assert np.mean(low_bits["hidden"] != 0) == 0
    assert np.mean(low_bits["head"] != 0) > 0.99


def test_an_overflow_in_float16_skips_the_step_and_lowers_the_scale_which_then_recovers():
    with mock.patch.object(precision, "GROWTH_INTERVAL", 3):
        step = network(engine := Engine("xla", precision="float16"), solver=Adam)
    step(0, x=IMAGES, gain=1)
    before, scale = engine.read(), engine.loss_scales()["train"]
    assert np.isfinite(step(1, x=IMAGES, gain=1e4)["loss"])  # only the scaled gradient overflows
    after = engine.read()
    assert all(np.isfinite(value).all() for value in after.values())
    changes = {
        "health/train": np.int32([2, 1, 1]),
        "solver/loss_scale/train": np.float32([scale / 2, 0]),
    }
    assert_same_state(after, {**before, **changes})
    scales = [(step(i, x=IMAGES, gain=0.01), engine.loss_scales()["train"])[1] for i in (2, 3, 4)]
    assert scales == [scale / 2, scale / 2, scale]


def test_the_nnabla_engine_refuses_16_bits():
    with pytest.raises(UserError, match=r"cannot train in float16.*xla"):
        Engine("nnabla", precision="float16")


@pytest.mark.cpu_only
def test_a_saved_program_goes_on_as_the_engine_would_without_nnabla(tmp_path, monkeypatch):
    step = network(engine := Engine("xla", seed=3), noise=1.0, solver=Adam)
    step(0, x=IMAGES, gain=1)
    with engine.saving_program(tmp_path / "step.npz"):
        step(1, x=IMAGES, gain=1)
    step(2, x=IMAGES, gain=2)
    script = (
        "import sys, numpy; sys.modules['nnabla'] = None\n"
        "sys.modules['filelock'] = None  # JAX takes it if it is there\n"
        "sys.modules['yaml'] = None  # and so does Numba\n"
        "from nnabla_core import SavedProgram\n"
        "program = SavedProgram('step.npz'); program.advance(); program.advance(gain=2)\n"
        "numpy.savez('state.npz', **program.read())\n"
        "assert not {'pydantic', 'h5py', 'PIL', 'tqdm'} & set(sys.modules)"
    )
    monkeypatch.delenv("XLA_FLAGS")  # so that it is optimised, as this test's own engine is
    python("-c", script, cwd=tmp_path)
    assert_same_state(dict(np.load(tmp_path / "state.npz")), engine.read())

    content = (tmp_path / "step.npz").read_bytes()
    for damaged in (content[:-100], content[:999] + b"?" + content[1000:], b""):
        (tmp_path / "step.npz").write_bytes(damaged)
        with pytest.raises(UserError, match="damaged"):
            SavedProgram(tmp_path / "step.npz")


@pytest.mark.parametrize(
    ("solver", "kind", "settings"),
    [
        (Adam, "adam", {"beta1": 0.5, "beta2": 0.9, "eps": 1e-3}),
        (Momentum, "momentum", {"momentum": 0.5}),
    ],
)
def test_a_program_of_format_1_names_its_optimiser(solver, kind, settings, tmp_path):
    engine = Engine("nnabla")
    with engine.scope("net") as scope:
        loss = F.sum(nn.parameter.get_parameter_or_create("w", (2,), np.float32([1, -2])) ** 4)
    step = engine.compile(Step("s", loss=loss, solver=solver(scope, 0.01, 0.3, **settings)))
    step(0)
    with engine.saving_program(tmp_path / "new.npz"):
        step(1)
    step(2)

    arrays = dict(np.load(tmp_path / "new.npz"))
    header = {**json.loads(arrays["header"].tobytes()), "format_version": 1}
    update = header["calls"][0]["programs"][0]["update"]
    del update["programs"]
    update.update(kind=kind, settings=settings, weight_decay=0.3, trained=["net/w"])
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez(tmp_path / "old.npz", **arrays)
    program = SavedProgram(tmp_path / "old.npz")
    for _ in range(2):
        program.advance()
    for name, expected in engine.read().items():
        assert_close(program.read()[name], expected, 1e-5, name)


def test_a_trace_is_reused_only_for_the_same_program_and_only_if_whole(tmp_path, monkeypatch):
    monkeypatch.setenv("NNABLA_LAB_CACHE", str(tmp_path))
    monkeypatch.setattr(traces, "_WORTH_KEEPING", 0)
    with mock.patch.object(backend, "run_iterations", wraps=backend.run_iterations) as tracing:
        first = one_step(Engine("xla"), noise=1.0)
        assert_same_state(one_step(Engine("xla"), noise=1.0), first)
        assert tracing.call_count == 1
        (kept,) = (tmp_path / "traces").iterdir()
        kept.write_bytes(kept.read_bytes()[:-9])
        assert_same_state(one_step(Engine("xla"), noise=1.0), first)
        assert tracing.call_count == 2
        assert one_step(Engine("xla"), noise=2.0)["loss"] != first["loss"]


def test_a_damaged_compiled_program_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("NNABLA_LAB_CACHE", str(tmp_path))
    script = (
        "import jax, nnabla_core as core\n"
        "engine = core.Engine('xla')\n"
        "jax.config.update('jax_persistent_cache_min_compile_time_secs', 0)\n"
        "events = []; jax.monitoring.register_event_listener(lambda e, **_: events.append(e))\n"
        "import nnabla as nn, pathlib\n"
        "def run():\n"
        "    events.clear(); jax.clear_caches(); x = nn.Variable(())\n"
        "    y = engine.compile(core.Step('s', {'x': x}, {'y': x * 2}))(x=21)['y']\n"
        "    print(float(y), any('cache_hits' in event for event in events))\n"
        "run(); run()\n"
        "for path in pathlib.Path('xla').iterdir():\n"
        "    path.write_bytes(path.read_bytes()[:-9])\n"
        "run(); run()\n"
    )
    assert python("-c", script, cwd=tmp_path) == ("42.0 False\n42.0 True\n" * 2, "")
    assert {cache.name: cache.size for cache in list_caches()}["xla"] > 0  # so the limit counts it


@pytest.mark.cpu_only
def test_only_a_large_step_gives_freed_memory_back_and_its_result_is_the_same(monkeypatch):
    with mock.patch.object(backend, "release_freed_memory", wraps=release_freed_memory) as release:
        small = one_step(Engine("xla"))
        assert not release.called
        monkeypatch.setattr(backend, "_LARGE_SCRATCH", 1000)
        assert_same_state(one_step(Engine("xla")), small)
        assert release.call_count == 1


def test_a_step_that_recomputes_counts_as_large_sooner():
    spied = backend.XlaBackend._finish_compiling
    with mock.patch.object(backend.XlaBackend, spied.__name__, autospec=True) as finish:
        finish.side_effect = spied
        for recompute in (False, True):
            one_step(Engine("xla"), recompute=recompute)
    usual, recomputing = (call.args[-1] for call in finish.call_args_list)
    assert recomputing < usual


def test_batches_are_made_ahead_and_once_and_an_error_waits_for_its_turn():
    made, ahead = [], threading.Event()

    def make(iteration):
        made.append(iteration)
        if iteration == 7:
            ahead.set()
            raise OSError("unreadable")
        return -iteration

    batches = Prefetcher(make)
    assert batches(5) == -5 and ahead.wait(30) and batches(6) == -6
    with pytest.raises(OSError, match="unreadable"):
        batches(7)
    assert made[:3] == [5, 6, 7] and len(set(made)) == len(made)


def test_the_check_for_a_gpu_passes_the_same_program_and_fails_another(tmp_path, capsys):
    step = network(engine := Engine("nnabla"), solver=Adam)
    with engine.saving_program(tmp_path / "unet.npz"):
        step(0, x=IMAGES, gain=1)
    arguments = ["--out", str(tmp_path), "--device", "cpu", "--workloads", "unet", "--steps", "1"]
    assert gpu.main([*arguments, "--precisions", "float32", "bfloat16"]) == 0
    exact, rounded = capsys.readouterr().out.splitlines()
    assert "gradients 0.0e+00" in exact and "gradients 0.0e+00" not in rounded

    with engine.saving_program(tmp_path / "unet.npz"):
        step(1, x=IMAGES, gain=1)
    assert gpu.main([*arguments, "--precisions", "float32"]) == 1
    assert "DIFFERS" in capsys.readouterr().out
