"""Compare plain fine-tuning, CDC and EWC on ten bags, over several seeds.

Train stylegan2/fashion-500 first. Runs that are already in --out are not trained again.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import nnabla as nn
import nnabla.functions as F
import numpy as np

import nnabla_gan
from nnabla_core import Engine, open_checkpoint
from nnabla_core.data import open_data
from nnabla_core.io.memory import keep_freed_memory
from nnabla_core.io.pictures import grid, save_picture, to_pixels, to_unit_range
from nnabla_core.run import Inference
from nnabla_core.scores import FeatureNetwork, Scorer, as_stored
from nnabla_gan.commands.evaluate import EvaluateConfig

METHODS = ("finetune", "cdc", "ewc")
_SAMPLES = 250
_SHOWN = 64
_MARGINS = ((0, 0), (5, 5), (0, 0))
_FEATURE_SIZE = 112
_PERCEPTUAL_SIZE = 64
_BAG = "8"  # its label in Fashion-MNIST's files


class BagScores:
    """Scores samples against held-out bags, and against the ten that were trained on."""

    def __init__(self, run: Path, test_images: Path) -> None:
        trained_on = open_checkpoint(run).settings(nnabla_gan.GanConfig).data
        config = EvaluateConfig().changed({"data.path": test_images, "data.classes": [_BAG]})
        engine = Engine()
        self.held_out = open_data(config.data.applied_to(trained_on))
        features = config.features
        self.scorer = Scorer(self.held_out, features, _FEATURE_SIZE, _SAMPLES, seed=0, like=engine)

        network = FeatureNetwork(config.perceptual, _PERCEPTUAL_SIZE, engine.scope("perceptual"))
        self._vectors = Inference(
            engine,
            "vectors",
            lambda image: {"vector": perceptual_vectors(network, image)},
            {"image": self.held_out.shape[1:]},
            10,
        )
        self.targets = self.vectors(open_data(trained_on)[:])

    def vectors(self, pixels: np.ndarray) -> np.ndarray:
        """The perceptual vectors of uint8 images (N, C, H, W)."""
        return self._vectors(image=to_unit_range(pixels))["vector"]

    def row(self, pixels: np.ndarray) -> list[float]:
        """Intra-cluster distance, diversity, Fréchet distance and precision."""
        scores = self.scorer.score([pixels])
        within = intra_cluster_distance(self.vectors(pixels), self.targets)
        return [within, scores["diversity"], scores["frechet"], scores["precision"]]


def perceptual_vectors(network: FeatureNetwork, images: nn.Variable) -> nn.Variable:
    """A vector for each image. The squared distance between two is their perceptual distance."""
    maps = [h / np.sqrt(h.shape[2] * h.shape[3]) for h in network.directions(images)]
    return F.concatenate(*(F.reshape(h, (h.shape[0], -1)) for h in maps), axis=1)


def intra_cluster_distance(samples: np.ndarray, targets: np.ndarray) -> float:
    """How much the samples nearest to one training image differ (Ojha et al. 2021).

    A model that only repeats its training images gets 0, however unlike each other those are.
    """
    nearest = np.argmin([((samples - target) ** 2).sum(1) for target in targets], axis=0)
    clusters = [samples[nearest == index] for index in range(len(targets))]
    # The mean squared distance between two members is twice their variance.
    return float(np.mean([2 * c.var(0, ddof=1).sum() for c in clusters if len(c) > 1]))


def line(name: str, rows: list[list[float]]) -> str:
    """A table's row, with each seed's figure in every cell."""
    formats = (".2f", ".1f", ",.0f", ".2f")
    cells = [" / ".join(format(x, f) for x in column) for column, f in zip(zip(*rows), formats)]
    return f"| {' | '.join([name, *cells])} |"


def main() -> None:
    """Train and score every run, print the table, and draw the first seed's samples."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("test_images", type=Path, help="Fashion-MNIST's t10k-images-idx3-ubyte.gz")
    parser.add_argument("--source", default="runs/stylegan2/fashion-500")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path("runs/few-images"))
    options = parser.parse_args()
    keep_freed_memory()

    runs = {(m, seed): options.out / f"{m}-{seed}" for m in METHODS for seed in options.seeds}
    for (method, seed), run in runs.items():
        keys = {"run.init_from": options.source, "run.seed": seed, "run.dir": run}
        nnabla_gan.train(f"stylegan2/bags-{method}", keys)

    judge = BagScores(next(iter(runs.values())), options.test_images)
    lines = []
    grids = []
    for method in METHODS:
        models = [nnabla_gan.load(runs[method, seed]) for seed in options.seeds]
        samples = [model.generate(model.latents(_SAMPLES)) for model in models]
        lines.append(line(method, [judge.row(as_stored(images)) for images in samples]))
        grids.append(np.pad(grid(to_pixels(samples[0][:_SHOWN])), _MARGINS, constant_values=255))
    others = np.setdiff1d(np.arange(len(judge.held_out)), judge.scorer.compared)[:_SAMPLES]
    lines.append(line("real", [judge.row(judge.held_out[others])]))
    print("| | Intra-cluster | Diversity | Fréchet | Precision |", *lines, sep="\n")
    save_picture(np.hstack(grids), options.out / "samples.png", protect=False)


if __name__ == "__main__":
    main()
