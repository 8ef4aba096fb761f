import pytest

from tests.nnabla_core.run.toy import train
from tests.support import with_charts


@pytest.fixture(scope="session")
def whole(tmp_path_factory):
    """An undisturbed run of the toy task, with its charts."""
    with with_charts():
        return train(tmp_path_factory.mktemp("whole") / "<i>run", "run.eval_every=10")
