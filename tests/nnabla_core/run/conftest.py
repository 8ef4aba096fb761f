import pytest

from tests.nnabla_core.run.toy import train
from tests.support import with_charts


@pytest.fixture(scope="session")
def whole(tmp_path_factory):
    """An undisturbed run of the toy task, with its charts."""
    with with_charts():
        return train(tmp_path_factory.mktemp("whole") / "<i>run", "run.eval_every=10")


class FakeClock:
    seconds = 0.0

    def perf_counter(self):
        self.seconds += 1e-9
        return self.seconds

    def pass_(self, seconds):
        self.seconds += seconds


@pytest.fixture
def clock(monkeypatch):
    """The time as a run sees it, which passes only when a test says so."""
    fake = FakeClock()
    monkeypatch.setattr("nnabla_core.io.stopwatch.time", fake)
    return fake
