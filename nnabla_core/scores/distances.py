"""How two sets of feature vectors, (count, width) each, differ."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

NEIGHBOURS = 3
_ROWS = 1024  # pairwise tables are made this many rows at a time


def compare(real: np.ndarray, fake: np.ndarray) -> dict[str, float]:
    """Every score of `fake` against `real`, by name."""
    real = real.astype(np.float64)
    fake = fake.astype(np.float64)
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
    a = _covariance_root(x)
    b = _covariance_root(y)
    spread = (a**2).sum() + (b**2).sum() - 2 * np.linalg.norm(a @ b.T, "nuc")
    return float(((x.mean(0) - y.mean(0)) ** 2).sum() + spread)


def kernel_distance(x: np.ndarray, y: np.ndarray) -> float:
    """The unbiased squared MMD under a cubic kernel (Bińkowski et al. 2018)."""

    def total(a: np.ndarray, b: np.ndarray) -> float:
        return sum(((rows @ b.T / a.shape[1] + 1) ** 3).sum() for rows in _blocks(a))

    def within(a: np.ndarray) -> float:
        diagonal = (((a**2).mean(1) + 1) ** 3).sum()
        return (total(a, a) - diagonal) / (len(a) * (len(a) - 1))

    return float(within(x) + within(y) - 2 * total(x, y) / (len(x) * len(y)))


def coverage(x: np.ndarray, by: np.ndarray) -> float:
    """The share of x inside the nearest-neighbour balls of `by` (Kynkäänniemi et al. 2019)."""
    radii = np.concatenate([np.partition(d, NEIGHBOURS)[:, NEIGHBOURS] for d in _distances(by, by)])
    return float(np.concatenate([(d <= radii).any(1) for d in _distances(x, by)]).mean())


def diversity(x: np.ndarray) -> float:
    """The mean distance between two different members."""
    return float(sum(d.sum() for d in _distances(x, x)) / (len(x) * (len(x) - 1)))


def _covariance_root(x: np.ndarray) -> np.ndarray:
    return np.asarray(np.linalg.qr((x - x.mean(0)) / np.sqrt(len(x) - 1), mode="r"))


def _blocks(x: np.ndarray) -> list[np.ndarray]:
    return np.split(x, range(_ROWS, len(x), _ROWS))


def _distances(x: np.ndarray, y: np.ndarray) -> Iterator[np.ndarray]:
    for rows in _blocks(x):
        yield np.sqrt(np.maximum((rows**2).sum(1)[:, None] + (y**2).sum(1) - 2 * rows @ y.T, 0))
