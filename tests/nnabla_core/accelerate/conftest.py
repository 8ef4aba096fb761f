"""Compare a script under `nnabla-lab run` with the same on plain nnabla."""

import warnings

import numpy as np
import pytest

from nnabla_core.engine.acceleration.automatic import accelerating
from tests.nnabla_core.accelerate.scripts import (
    observed,
)
from tests.support import assert_close


@pytest.fixture
def compare(capsys):
    """Runs a script both ways, compares all that it yields, and gives what was printed."""

    def both(script, check=False):
        expected = observed(lambda _: script(), None)
        with warnings.catch_warnings(), accelerating(check):
            warnings.simplefilter("error", UserWarning)
            actual = observed(lambda _: script(), None)
        assert len(actual) == len(expected)
        for index, (ours, theirs) in enumerate(zip(actual, expected)):
            assert ours.dtype == theirs.dtype and np.isfinite(theirs).all(), index
            assert_close(ours.astype(float), theirs.astype(float), 1e-4, f"value {index}")
        return capsys.readouterr().err

    return both
