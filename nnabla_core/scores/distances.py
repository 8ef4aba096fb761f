"""How two sets of feature vectors, (count, width) each, differ.

A set may be a file's memory map. It is read in blocks, so memory hardly grows with its count.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

NEIGHBOURS = 3
_ROWS = 1024  # in a block
_SPLITS = 10
_SHUFFLE_SEED = 2020  # torch-fidelity's, so that both split a set alike


def compare(real: np.ndarray, fake: np.ndarray) -> dict[str, float]:
    """Every score of `fake` against `real`, by name."""
    return {
        "frechet": frechet_distance(real, fake),
        "kernel": kernel_distance(real, fake),
        "precision": coverage(fake, by=real),
        "recall": coverage(real, by=fake),
        "diversity": diversity(fake),
    }


def frechet_distance(x: np.ndarray, y: np.ndarray) -> float:
    """The squared Fréchet distance between Gaussians fitted to each set (Heusel et al. 2017)."""
    # With covariances AᵀA and BᵀB, the trace of the root of their product is the nuclear
    # norm of ABᵀ. That holds with fewer samples than features too.
    mean_x, a = _mean_and_covariance_root(x)
    mean_y, b = _mean_and_covariance_root(y)
    spread = (a**2).sum() + (b**2).sum() - 2 * np.linalg.norm(a @ b.T, "nuc")
    return float(((mean_x - mean_y) ** 2).sum() + spread)


def kernel_distance(x: np.ndarray, y: np.ndarray) -> float:
    """The unbiased squared MMD under a cubic kernel (Bińkowski et al. 2018)."""

    def total(a: np.ndarray, b: np.ndarray) -> float:
        tables = (p @ q.T / a.shape[1] + 1 for p in _blocks(a) for q in _blocks(b))
        return sum(np.vdot(table * table, table) for table in tables)

    def within(a: np.ndarray) -> float:
        diagonal = sum((((rows**2).mean(1) + 1) ** 3).sum() for rows in _blocks(a))
        return (total(a, a) - diagonal) / (len(a) * (len(a) - 1))

    return float(within(x) + within(y) - 2 * total(x, y) / (len(x) * len(y)))


def coverage(x: np.ndarray, by: np.ndarray) -> float:
    """The share of x inside the nearest-neighbour balls of `by` (Kynkäänniemi et al. 2019)."""
    is_inside = np.zeros(len(x), bool)
    for centres in _blocks(by):
        nearest = np.empty((len(centres), 0))  # each centre's own distance of 0 is among these
        for table in _squared_distances(centres, by):
            nearest = np.partition(np.hstack([nearest, table]), NEIGHBOURS)[:, : NEIGHBOURS + 1]
        radii = nearest[:, NEIGHBOURS:]
        is_inside |= np.concatenate([(d <= radii).any(0) for d in _squared_distances(centres, x)])
    return float(is_inside.mean())


def diversity(x: np.ndarray) -> float:
    """The mean distance between two different members."""
    total = sum(np.sqrt(d).sum() for rows in _blocks(x) for d in _squared_distances(rows, x))
    return float(total / (len(x) * (len(x) - 1)))


def inception_score(features: np.ndarray, classifier: np.ndarray) -> tuple[float, float]:
    """exp E KL(p(y|x) ‖ p(y)): its mean and spread over 10 splits (Salimans et al. 2016).

    `classifier` is the last layer's weight, (classes, width). The authors leave its bias out.
    """
    from scipy.special import entr, softmax  # slow to import

    order = np.random.RandomState(_SHUFFLE_SEED).permutation(len(features))
    splits = min(_SPLITS, len(order) // 2)
    scores = []
    for split in np.split(order, np.arange(1, splits) * len(order) // splits):
        total = np.zeros(len(classifier))
        entropy = 0.0
        for rows in np.split(split, range(_ROWS, len(split), _ROWS)):
            p = softmax(features[rows].astype(np.float64) @ classifier.T, axis=1)
            total += p.sum(0)
            entropy += entr(p).sum()
        scores.append(np.exp(entr(total / len(split)).sum() - entropy / len(split)))
    return float(np.mean(scores)), float(np.std(scores))


def _mean_and_covariance_root(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = x.mean(0, dtype=np.float64)
    root = np.empty((0, x.shape[1]))
    for rows in _blocks(x, factor=4):  # each costs as much as the root that it joins
        root = np.asarray(np.linalg.qr(np.vstack([root, rows - mean]), mode="r"))
    return mean, root / np.sqrt(len(x) - 1)


def _blocks(x: np.ndarray, factor: int = 1) -> Iterator[np.ndarray]:
    rows = factor * _ROWS
    return (np.array(x[start : start + rows], np.float64) for start in range(0, len(x), rows))


def _squared_distances(rows: np.ndarray, y: np.ndarray) -> Iterator[np.ndarray]:
    """A table (rows, block) for each block of y."""
    for block in _blocks(y):
        table = (-2 * rows) @ block.T
        table += (rows**2).sum(1)[:, None]
        table += (block**2).sum(1)
        yield np.maximum(table, 0, out=table)
