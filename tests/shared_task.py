"""A small trainer that several processes can share: python -m tests.shared_task [key=value ...]

It has what makes sharing hard: batch statistics, noise, and a batch in parts.
"""

import sys

import nnabla_core as core

# isort: split

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np

from tests.support import quick_runs


class Settings(core.Experiment):
    shared_batch = "batch_size"

    batch_size: int = 8
    """Examples in each iteration."""


class Regression(core.Task):
    def __init__(self, settings, engine):
        self.engine = engine
        self.shape = (settings.batch_size, 3)
        x = nn.Variable((settings.batch_size // 2, 3))
        with engine.scope("model") as scope:
            h = PF.affine(x + 0.1 * F.randn(shape=x.shape), 4, with_bias=False, name="hidden")
            y = PF.affine(F.tanh(PF.batch_normalization(h)), 3, name="out")
        scope.buffer("ballast", np.arange(300_000))  # so that a checkpoint is sent in pieces
        loss = F.mean((y - x) ** 2)
        step = core.Step("train", {"x": x}, {"loss": loss}, loss, core.Adam(scope, 1e-3), parts=2)
        self.update = engine.compile(step)

    def advance(self, iteration):
        return self.update(iteration, x=np.random.default_rng(iteration).normal(size=self.shape))


def main(*keys):
    command = core.Command(lambda settings: core.fit(settings, Regression), Settings, __doc__)
    with quick_runs():
        return core.run_command("shared_task", command, list(keys))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
