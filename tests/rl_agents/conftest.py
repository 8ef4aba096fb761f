import sys

import pytest


@pytest.fixture(autouse=True)
def allocator_left_alone(monkeypatch):
    monkeypatch.setattr("nnabla_core.cli.keep_freed_memory", lambda: None)


@pytest.fixture
def own_folder(tmp_path, monkeypatch):
    """A user's folder as the current one. What is imported from it is forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)
