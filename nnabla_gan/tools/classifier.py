"""A small convolutional classifier, trained on the spot to sort generated images."""

from __future__ import annotations

from collections.abc import Sequence

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np

from nnabla_core import Adam, Engine, ImageSet, Step, batch_indices, cosine_decay
from nnabla_core.io import progress, to_unit_range
from nnabla_core.run import Inference

_BATCH = 32


class Classifier:
    """A classifier that trains on one set of images for each class, drawing equally from all."""

    def __init__(self, engine: Engine, examples: Sequence[ImageSet], steps: int, seed: int) -> None:
        self.scope = engine.scope("classifier")
        self.classes = len(examples)
        per_class = max(_BATCH // self.classes, 2)
        labels = np.arange(self.classes).repeat(per_class)[:, None]
        image = nn.Variable((len(labels), *examples[0][0].shape))
        label = nn.Variable(labels.shape)
        # The noise keeps it from relying on fine texture, which generated images get wrong.
        logits = self._logits(image + F.randn(0, 0.1, image.shape))
        loss = F.mean(F.softmax_cross_entropy(logits, label))
        solver = Adam(self.scope, cosine_decay(3e-3, steps))
        update = engine.compile(
            Step("classify", {"image": image, "label": label}, {}, loss, solver)
        )
        for iteration in progress(range(steps), "Training the classifier", steps):
            batch = [one[batch_indices(len(one), per_class, seed, iteration)] for one in examples]
            update(iteration, image=to_unit_range(np.concatenate(batch)), label=labels)

        def predict(image: nn.Variable) -> dict[str, nn.Variable]:
            return {"p": F.softmax(self._logits(image), 1)}

        self._predict = Inference(engine, "predict", predict, {"image": image.shape[1:]}, _BATCH)

    def probabilities(self, images: np.ndarray) -> np.ndarray:
        """Each class's probability: (N, C, H, W) in [-1, 1] -> (N, classes)."""
        return self._predict(image=images)["p"]

    def _logits(self, x: nn.Variable) -> nn.Variable:
        factor = x.shape[2] // 64
        if factor > 1:
            x = F.average_pooling(x, (factor, factor))
        with self.scope:
            width = 16
            while x.shape[2] > 4:
                x = PF.convolution(x, width, (3, 3), (1, 1), (2, 2), name=f"conv{width}")
                x = F.leaky_relu(x, 0.1)
                width *= 2
            return PF.affine(x, self.classes)
