import numpy as np
import pytest
from scipy import linalg
from scipy.spatial.distance import pdist

from nnabla_core.scores import distances

RANDOM = np.random.default_rng(0)
X, Y = (
    RANDOM.normal(size=(1500, 4)),
    RANDOM.normal(0.5, 2, size=(1200, 4)) @ RANDOM.normal(size=(4, 4)),
)


def test_frechet_matches_the_matrix_root_and_needs_no_full_rank():
    a, b = np.cov(X.T), np.cov(Y.T)
    expected = ((X.mean(0) - Y.mean(0)) ** 2).sum() + np.trace(a + b - 2 * linalg.sqrtm(a @ b))
    assert distances.frechet_distance(X, Y) == pytest.approx(expected)
    assert distances.frechet_distance(X.T, X.T + 2) == pytest.approx(4 * 1500)


def test_kernel_distance_matches_its_definition():
    def mean_kernel(a, b):
        kernel = (a @ b.T / 4 + 1) ** 3
        return kernel[~np.eye(len(a), dtype=bool)].mean() if a is b else kernel.mean()

    expected = mean_kernel(X, X) + mean_kernel(Y, Y) - 2 * mean_kernel(X, Y)
    assert distances.kernel_distance(X, Y) == pytest.approx(expected)


def test_a_dropped_mode_costs_recall_and_a_false_one_precision():
    one, both = X[:500], np.concatenate([X[500:1000], X[1000:] + 100])
    dropped, invented = distances.compare(both, one), distances.compare(one, both)
    assert dropped["precision"] > 0.9 and dropped["recall"] == pytest.approx(0.48, abs=0.03)
    assert invented["recall"] > 0.9 and invented["precision"] == pytest.approx(0.48, abs=0.03)


def test_diversity_is_the_mean_pairwise_distance():
    assert distances.diversity(X) == pytest.approx(pdist(X).mean())


def test_the_size_of_the_blocks_changes_no_score(monkeypatch):
    x, y = np.random.default_rng(1).normal(size=(2, 45, 5))
    whole = distances.compare(x, y[:37] + 0.5)
    monkeypatch.setattr(distances, "_ROWS", 4)
    assert distances.compare(x, y[:37] + 0.5) == pytest.approx(whole)
