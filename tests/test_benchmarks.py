"""The measures that benchmarks define for themselves."""

import numpy as np
import pytest

from benchmarks.few_images import intra_cluster_distance


def test_the_intra_cluster_distance_is_that_of_pairs_about_one_training_image():
    targets = np.array([[0.0, 0], [100, 0], [0, 100]])
    assert intra_cluster_distance(np.repeat(targets, 4, axis=0), targets) == 0

    # Squared distances: 1, 4 and 5 about the first, 16 about the second, and none for the third.
    samples = np.array([[0.0, 0], [1, 0], [0, 2], [100, 0], [100, 4], [0, 99]])
    assert intra_cluster_distance(samples, targets) == pytest.approx((10 / 3 + 16) / 2)
