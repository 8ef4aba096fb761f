"""Post-hoc EMA: a weight average whose width is chosen after training (Karras et al. 2024).

At step T, a power-function average gives step t a share proportional to t ** gamma: its profile.
Its width, the paper's sigma_rel, is the standard deviation of that profile divided by T.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import nnabla as nn
import numpy as np

from diffusion.config import DiffusionConfig
from nnabla_core import Engine, Scope, Step, UserError, move_toward, open_checkpoint
from nnabla_core.io import warn
from nnabla_core.run import checkpoint_files

_SCOPE = "network_power{}"
_ROUGH_FIT = 0.1  # the profile's relative error above which the user is told


class PowerAverages:
    """Keeps an average of `source` for each width. Compile `steps` after the steps that train."""

    def __init__(self, engine: Engine, source: Scope, widths: Sequence[float]) -> None:
        self.scopes = [engine.add(source.clone(_SCOPE.format(i))) for i in range(len(widths))]
        self._exponents = {s.name: exponent(width) for s, width in zip(self.scopes, widths)}
        self.steps = []
        for scope in self.scopes:
            rate = nn.Variable(())
            moved = move_toward(scope, source, rate)
            self.steps.append(Step(scope.name, {scope.name: rate}, assigns=[moved]))

    def inputs(self, iteration: int) -> dict[str, float]:
        """The inputs of `steps`: equation 127. The first iteration forgets the initial weights."""
        kept = iteration / (iteration + 1)
        return {name: 1 - kept ** (power + 1) for name, power in self._exponents.items()}


def exponent(width: float) -> float:
    """The gamma of the profile that has this width: equation 126."""
    return float(np.roots([1, 7, 16 - width**-2, 12 - width**-2]).real.max())


def mixing_weights(
    steps: Sequence[int], widths: Sequence[float], step: int, width: float
) -> tuple[np.ndarray, float]:
    """Fit the profile of (`step`, `width`) by those of the stored (`steps`, `widths`): algorithm 3.

    Returns the least-squares weight of each stored average, and the fit's relative error.
    """
    ends = np.array([*steps, step], np.float64)
    powers = np.array([exponent(one) for one in (*widths, width)])
    # The inner product of each two profiles: equation 151.
    shorter = np.minimum.outer(ends, ends)
    heights = (powers + 1) * (shorter / ends) ** powers / ends  # of profile j at shorter[i, j]
    products = heights * heights.T * shorter / (np.add.outer(powers, powers) + 1)

    weights = np.linalg.lstsq(products[:-1, :-1], products[:-1, -1], rcond=None)[0]
    weights /= weights.sum()
    residual = np.append(weights, -1)
    return weights, float(np.sqrt(max(residual @ products @ residual, 0) / products[-1, -1]))


def rebuilt_average(model: str | os.PathLike[str], width: float) -> dict[str, np.ndarray]:
    """The network's weights under a power-function average, from the checkpoints of its run."""
    path = Path(os.path.expanduser(model))
    last = open_checkpoint(path, DiffusionConfig.kind, header_only=True)
    widths = last.settings(DiffusionConfig).train.power_averages
    if not widths:
        raise UserError(
            f"ema_width needs a run that kept power-function averages, and {model} did not. "
            "Train with train.power_averages=[0.05,0.1]."
        )
    files = checkpoint_files(path if path.is_dir() else path.parent.parent)
    if not path.is_dir():  # the earlier checkpoints beside it count, if it still lies in its run
        files = files[files.index(path) :] if path in files else [path]
    steps = [open_checkpoint(file, header_only=True).step for file in files]
    weights, error = mixing_weights(
        np.repeat(steps, len(widths)).tolist(), widths * len(files), last.step, width
    )
    if error > _ROUGH_FIT:
        warn(
            f"{len(files)} checkpoints give the average of ema_width={width} only to within "
            f"{error:.0%}. A lower run.checkpoint_every, or a width nearer {widths}, does better."
        )
    total: dict[str, np.ndarray] = {}
    for file, shares in zip(files, weights.reshape(len(files), -1)):
        checkpoint = open_checkpoint(file)
        for index, share in enumerate(shares):
            for name, value in checkpoint.weights(_SCOPE.format(index)).items():
                total[name] = total.get(name, 0) + share * value.astype(np.float64)
    return total
