"""The commands of `nnabla-lab enas`, and the two that train as Python functions."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import nnabla as nn
import numpy as np

from enas.config import RetrainConfig, SearchConfig
from enas.model import load
from enas.networks.layers import Mode
from enas.retraining import run_retraining
from enas.searching import run_search
from nnabla_core import Command, Config, UserError, save_nnp
from nnabla_core.config import FullPath
from nnabla_core.io import check_output, save_onnx, say
from nnabla_core.run import ConfigSource, Overrides, train_model

_PRESET = "enas/fashion-macro"


class ExportConfig(Config):
    """The settings of `export`."""

    out: FullPath = Path("classifier.onnx")
    """x.onnx or x.nnp. Either takes `image`, float32 NCHW in [-1, 1], and gives `logits`."""


def export(run: str, config: ExportConfig) -> None:
    """Write the network of a retraining run, or of the one inside a search's folder."""
    if config.out.suffix.lower() not in (".onnx", ".nnp"):
        raise UserError(f"out={config.out} must end in .onnx or .nnp.")
    classifier = load(run, "nnabla", "cpu")
    check_output(config.out)

    def network(image: nn.Variable) -> dict[str, nn.Variable]:
        logits, _ = classifier.heads(Mode(), image)
        return {"logits": logits}

    shape = classifier.image.shape[1:]
    if config.out.suffix.lower() == ".onnx":
        images = np.random.default_rng(0).uniform(-1, 1, (3, *shape)).astype(np.float32)
        notes = {"classes": classifier.classes}
        save_onnx(config.out, "classifier", network, {"image": images}, classifier.engine, notes)
    else:
        inputs = {"image": nn.Variable((1, *shape))}
        outputs = network(**inputs)
        engine = classifier.engine
        save_nnp(config.out, "classifier", inputs, outputs, engine, variable_batch_size=False)
    say(f"Wrote {config.out}. Its logits are for the classes {', '.join(classifier.classes)}.")


COMMANDS = {
    "search": Command(run_search, SearchConfig, "Search for an architecture, or resume.", _PRESET),
    "retrain": Command(
        run_retraining, RetrainConfig, "Train an architecture from scratch, and test it.", _PRESET
    ),
    "export": Command(
        export, ExportConfig, "Write a retrained network as .onnx or .nnp.", target="RUN"
    ),
}


def search(config: ConfigSource = None, overrides: Overrides = ()) -> Any:
    """Search or resume, and return the `Run`, whose folder holds architecture.yaml."""
    return train_model(COMMANDS["search"], config, overrides)


def retrain(config: ConfigSource = None, overrides: Overrides = ()) -> Any:
    """Train an architecture or resume, and return the `Classifier`, with its metrics and folder."""
    return train_model(COMMANDS["retrain"], config, overrides, load)
