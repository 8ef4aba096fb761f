"""The perceptual path length of a generator (Karras et al. 2019, eq. 3)."""

from __future__ import annotations

import math

import nnabla as nn
import numpy as np

from nnabla_core.data import random_stream
from nnabla_core.io import progress
from nnabla_core.run import Inference
from nnabla_core.scores import FeatureNetwork, perceptual_distance
from nnabla_gan.model import StyleGan

PATH_STEP = 1e-4


def perceptual_path_length(
    model: StyleGan, network: FeatureNetwork, paths: int, seed: int
) -> float:
    """The mean squared perceptual speed along lines in W, less the 1% at each extreme."""

    def distance(a: nn.Variable, b: nn.Variable) -> dict[str, nn.Variable]:
        return {"distance": perceptual_distance(network.directions(a), network.directions(b))}

    batch = model.batch_size
    shape = model.architecture.image_shape
    measure = Inference(model.engine, "distance", distance, {"a": shape, "b": shape}, batch)
    random = random_stream(seed, "paths")
    speeds = []
    for _ in progress(range(0, paths, batch), "Path length", math.ceil(paths / batch)):
        labels = random.integers(len(model.classes), size=batch) if model.classes else None
        z = random.standard_normal((2, batch, model.latent_size))
        start = model.styles(z[0], labels=labels)
        end = model.styles(z[1], labels=labels)
        t = random.random((batch, 1, 1))
        a = model.render(start + t * (end - start))
        b = model.render(start + (t + PATH_STEP) * (end - start))
        speeds.append(measure(a=a, b=b)["distance"] / PATH_STEP**2)
    ordered = np.sort(np.concatenate(speeds)[:paths])
    outliers = paths // 100
    return float(ordered[outliers : paths - outliers].mean())
