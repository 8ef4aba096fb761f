import pytest


@pytest.fixture
def no_report(monkeypatch):
    """Plotting takes longer than these runs do."""
    monkeypatch.setattr("nnabla_core.run.records.write_report", lambda *_: None)
