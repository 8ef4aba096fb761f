import numpy as np
import pytest

from nnabla_core.engine.xla.banded import banded
from tests.support import assert_close


@pytest.mark.parametrize("new", [(5,), (2, 3)])
@pytest.mark.parametrize("axis", range(3))
def test_it_is_the_dense_product(axis, new):
    random = np.random.default_rng(axis)
    x = random.normal(size=(4, 6, 7)).astype(np.float32)
    matrix = random.normal(size=(*new, x.shape[axis]))
    matrix *= random.random(matrix.shape) < 0.3
    places = np.arange(len(new))
    dense = np.moveaxis(np.tensordot(matrix, x, (-1, axis)), places, places + axis)
    assert_close(np.asarray(banded(x, matrix, axis)), dense, 1e-6)


def test_a_nan_reaches_only_the_rows_that_use_it():
    x, matrix = np.array([np.nan, 1, 2], np.float32), np.array([[1, 1, 0], [0, 0, 3.0]])
    np.testing.assert_array_equal(banded(x, matrix, 0), [np.nan, 6])
