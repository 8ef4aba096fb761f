import pytest


@pytest.fixture(autouse=True)
def optimiser():
    """These tests compile thousands of tiny loops, so LLVM's optimiser stays off."""
