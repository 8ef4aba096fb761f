"""The kernel that updates state in place, and the cache of the kernels' machine code."""

import importlib.util

import jax
import nnabla as nn
import nnabla.functions as F
import numba
import numpy as np
import pytest

from nnabla_core import Engine, Step, assign_all
from nnabla_core.engine.xla.kernels import native, updates

FORMULAS = {
    "an average": (lambda a, b, k: b + (a - b) * (1 - k), True),
    "roots and quotients": (lambda a, b, k: (a**2 + 1) ** 0.5 / (2 / (b * b + k)), True),
    "beyond the kernel": (lambda a, b, k: F.tanh(a) + b * k, False),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_assigns_match_nnabla(name, monkeypatch):
    formula, is_for_the_kernel = FORMULAS[name]
    calls, update = [], updates.update
    monkeypatch.setattr(updates, "update", lambda *given: calls.append(1) or update(*given))

    def state(engine_name):
        engine, random, k = Engine(engine_name), np.random.default_rng(0), nn.Variable(())
        pairs = []
        for index, shape in enumerate([(1,), (7, 5), (3, 4, 2, 2), (70_001,)]):
            with engine.scope(f"case{index}"):
                a, b = (
                    nn.parameter.get_parameter_or_create(f"{n}{index}", shape, values)
                    for n, values in zip("ab", random.normal(size=(2, *shape)).astype("f"))
                )
            pairs.append((a, formula(a, b, F.reshape(k, (1,) * len(shape)))))
        # One array's new value reads another that is assigned too, and must see the old one.
        pairs.append((b, b + a))
        step = engine.compile(Step("case", {"k": k}, {}, assigns=[assign_all(pairs)]))
        step(k=0.25)
        step(k=0.5)
        return engine.read()

    actual = state("xla")
    assert bool(calls) == is_for_the_kernel
    for key, expected in state("nnabla").items():
        np.testing.assert_allclose(actual[key], expected, 1e-5, 1e-5, err_msg=key)


def test_every_thread_treats_tiny_numbers_alike():
    """If only some flushed them to zero, a result would depend on which thread took a task."""
    code = [("array", 0, 0), ("multiply", 0, 0)]

    def squared(x):
        return updates.update(code, [(0, 1)], [[x]], np.zeros((1, 1), "f"), [0], np.ones(1, "f"))

    (y,) = jax.jit(squared)(np.full(2**22, 1e-20, "f"))[0]
    assert len(np.unique(np.asarray(y).view("i"))) == 1


def test_the_sum_of_squares():
    random = np.random.default_rng(0)
    arrays = [random.normal(size=size).astype("f") for size in (1, 17, 70_001, *[3] * 20)]
    expected = sum((array.astype("d") ** 2).sum() for array in arrays)
    assert float(updates.sum_of_squares(arrays)) == pytest.approx(expected, 1e-6)


def test_machine_code_is_cached_and_a_damaged_file_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    source = tmp_path / "own.py"
    source.write_text("def twice(x: 'int') -> 'int':\n    return 2 * x\n")

    def loaded_from_the_cache():
        module = importlib.util.module_from_spec(
            importlib.util.spec_from_file_location("os", source)
        )
        module.__spec__.loader.exec_module(module)
        routine = native.Routine(module.twice)
        routine.address()
        assert routine._compiled.ctypes(21) == 42
        return routine._compiled.cache_hits

    assert [loaded_from_the_cache(), loaded_from_the_cache()] == [0, 1]
    for path in tmp_path.glob("__pycache__/*.nb?"):
        path.write_bytes(path.read_bytes()[:20])
    assert [loaded_from_the_cache(), loaded_from_the_cache()] == [0, 1]
