import nnabla_core  # noqa: F401  (first, because it imports nnabla quietly)

# isort: split

import gc
import math
import os

os.environ["JAX_PLATFORMS"] = os.environ.get("TEST_PLATFORMS", "cpu")  # see `make test-gpu`

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each new process would compile our modules

import nnabla as nn
import pytest

from nnabla_core.engine.acceleration import payoff
from nnabla_core.engine.xla import backend
from tests.support import quick_runs

gc.set_threshold(50_000)  # at the usual 700, collecting takes a tenth of the tests' time

# Most tests run a few steps, and would spend their time in LLVM's optimiser. These keep it on.
OPTIMISED = ("nnabla_core/engine/", "nnabla_core/scores/", "test_exchange.py")
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NNABLA_LAB_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def runs_are_quick():
    with quick_runs():
        yield


@pytest.fixture(autouse=True)
def empty_global_scope():
    nn.clear_parameters()


@pytest.fixture(autouse=True)
def small_graphs_are_accelerated_too(monkeypatch):
    monkeypatch.setattr(payoff, "CROSSING", -math.inf)


@pytest.fixture(autouse=True)
def optimiser(request, monkeypatch):
    node, usual = request.node, backend.compiler_options
    if node.get_closest_marker("learning") or any(part in node.nodeid for part in OPTIMISED):
        level = {"xla_backend_optimization_level": 2}
        monkeypatch.setattr(backend, "compiler_options", lambda *given: {**usual(*given), **level})


@pytest.fixture(params=["nnabla", "xla"])
def engine_name(request):
    return request.param
