"""Your own network on the core: python examples/train_own_model.py [CONFIG] [key=value ...]"""

import sys
from typing import Any

import nnabla_core as core

# isort: split

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF


class Settings(core.Experiment):
    """The keys of this trainer, beside those of `run`."""

    batch_size: int = 64
    """Images in each iteration."""
    learning_rate: float = 2e-3
    """Adam's learning rate."""


def network(image: nn.Variable, classes: int) -> nn.Variable:
    """Two strided convolutions and a dense layer: (N, 1, 28, 28) -> (N, classes)."""
    x = image / 255
    for index, width in enumerate((16, 32)):
        x = F.relu(PF.convolution(x, width, (3, 3), (1, 1), (2, 2), name=f"conv{index}"))
    return PF.affine(x, classes)


class Classifier(core.Task):
    """The task: it builds one training step, and runs it once in each iteration."""

    def __init__(self, settings: Settings, engine: core.Engine) -> None:
        self.settings = settings
        self.engine = engine
        self.images = core.open_images(size=28, channels=1)
        image = nn.Variable((settings.batch_size, 1, 28, 28))
        label = nn.Variable((settings.batch_size, 1))
        with engine.scope("classifier") as scope:
            logits = network(image, len(self.images.classes))
        loss = F.mean(F.softmax_cross_entropy(logits, label))
        outputs = {"loss": loss, "accuracy": 1 - F.mean(F.top_n_error(logits, label))}
        solver = core.Adam(scope, core.warm_up(settings.learning_rate, steps=20))
        step = core.Step("train", {"image": image, "label": label}, outputs, loss, solver)
        self.update = engine.compile(step)

    def advance(self, iteration: int) -> dict[str, Any]:
        """Train on this iteration's batch."""
        images = self.images
        settings = self.settings
        assert images.labels is not None
        chosen = core.batch_indices(len(images), settings.batch_size, settings.run.seed, iteration)
        return self.update(iteration, image=images[chosen], label=images.labels[chosen, None])

    def facts(self) -> dict[str, Any]:
        """Declare the data, so that a resume on other images is refused."""
        return {"data": self.images.fingerprint}


if __name__ == "__main__":
    command = core.Command(lambda settings: core.fit(settings, Classifier), Settings, __doc__)
    sys.exit(core.run_command("python examples/train_own_model.py", command))
