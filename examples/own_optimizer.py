"""Your own optimiser: Lion, from Chen et al. (2023), algorithm 2.

    python examples/own_optimizer.py [key=value ...]

trains a tiny diffusion model with it. From any folder that holds this file, every trainer takes

    train.optimizer=own_optimizer:Lion train.optimizer.beta2=0.98
"""

import sys

import diffusion
from nnabla_core.config import Decay, NonNegative, Tunable, VariantConfig
from nnabla_core.optimizers import Optimizer

# isort: split

import nnabla as nn
import nnabla.functions as F
import numpy as np


class Lion(Optimizer):
    """Moves every weight by the learning rate, against the sign of its momentum."""

    class Config(VariantConfig):
        beta1: Decay = 0.9
        """The momentum's share in the direction of a move."""
        beta2: Decay = 0.99
        """Decay of the momentum."""
        weight_decay: Tunable[NonNegative] = 0.0
        """Each update shrinks the weights by this times the learning rate."""

    config: Config
    decays = ("beta1", "beta2")

    def initial_state(self, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
        """The momentum, which checkpoints will hold."""
        return {"momentum": np.zeros(shape)}

    def update(
        self,
        parameter: nn.Variable,
        gradient: nn.Variable,
        state: dict[str, nn.Variable],
        rate: nn.Variable,
        count: nn.Variable,
    ) -> tuple[nn.Variable, dict[str, nn.Variable]]:
        """The new parameter and momentum, as an nnabla graph that either engine runs."""
        beta1 = self.config.beta1
        beta2 = self.config.beta2
        direction = F.sign(beta1 * state["momentum"] + (1 - beta1) * gradient, alpha=0)
        moved = parameter - rate * (direction + self.config.weight_decay * parameter)
        momentum = beta2 * state["momentum"] + (1 - beta2) * gradient
        return moved, {"momentum": momentum}


if __name__ == "__main__":
    # Lion's moves are larger than Adam's, so its authors advise a lower learning rate.
    lion = ["train.optimizer=own_optimizer:Lion", "train.learning_rate=1e-4"]
    diffusion.train("diffusion/tiny", [*lion, "run.dir=runs/own_optimizer", *sys.argv[1:]])
