import nnabla_core  # noqa: F401  (first, because it imports nnabla quietly)

# isort: split

import nnabla as nn
import pytest


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NNABLA_LAB_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def empty_global_scope():
    nn.clear_parameters()


@pytest.fixture(params=["nnabla", "xla"])
def engine_name(request):
    return request.param
