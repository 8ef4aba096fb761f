"""`export`: write a retrained network for use without this project."""

from __future__ import annotations

from pathlib import Path

import nnabla as nn
import numpy as np

from enas.model import load
from enas.networks.layers import Mode
from nnabla_core import Config, UserError, save_nnp
from nnabla_core.config import FullPath
from nnabla_core.io import check_output, save_onnx, say


class ExportConfig(Config):
    """The settings of `export`."""

    out: FullPath = Path("classifier.onnx")
    """x.onnx or x.nnp. Either takes `image`, float32 NCHW in [-1, 1], and gives `logits`."""


def export(run: str, config: ExportConfig) -> None:
    """Write the network of a retraining run, or of the one inside a search's folder."""
    if config.out.suffix not in (".onnx", ".nnp"):
        raise UserError(f"out={config.out} must end in .onnx or .nnp.")
    classifier = load(run, "nnabla", "cpu")
    check_output(config.out)

    def network(image: nn.Variable) -> dict[str, nn.Variable]:
        logits, _ = classifier.heads(Mode(), image)
        return {"logits": logits}

    shape = classifier.image.shape[1:]
    if config.out.suffix == ".onnx":
        images = np.random.default_rng(0).uniform(-1, 1, (3, *shape)).astype(np.float32)
        notes = {"classes": classifier.classes}
        save_onnx(config.out, "classifier", network, {"image": images}, classifier.engine, notes)
    else:
        inputs = {"image": nn.Variable((1, *shape))}
        outputs = network(**inputs)
        engine = classifier.engine
        save_nnp(config.out, "classifier", inputs, outputs, engine, variable_batch_size=False)
    say(f"Wrote {config.out}. Its logits are for the classes {', '.join(classifier.classes)}.")
