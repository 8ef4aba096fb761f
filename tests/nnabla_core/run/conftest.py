import pytest

from tests.nnabla_core.run.toy import train
from tests.support import without_charts


@pytest.fixture(scope="session")
def whole(tmp_path_factory):
    """An undisturbed run of the toy task, with its charts."""
    return train(tmp_path_factory.mktemp("whole") / "<i>run", "run.eval_every=10")


@pytest.fixture(autouse=True)
def quick_reports():
    with without_charts():
        yield
