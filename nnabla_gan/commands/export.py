"""The export command: write a generator for use without this project."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Annotated

import nnabla as nn
import nnabla.functions as F
import numpy as np
from pydantic import Field

from nnabla_core import Config, UserError, constant, save_nnp
from nnabla_core.conditions import centred
from nnabla_core.config import FullPath
from nnabla_core.io import check_output, save_onnx, say
from nnabla_gan.config import warn_unused
from nnabla_gan.formats import sony
from nnabla_gan.model import StyleGan, load


class ExportConfig(Config):
    """The keys of the export command."""

    out: FullPath = Path("generator.nnp")
    """x.onnx runs anywhere, x.nnp runs in plain nnabla, and x.h5 is weights in Sony's layout."""
    ema: bool = True
    """Use the averaged generator, not the latest weights."""
    psi: float = 1.0
    """The truncation built into an .onnx or .nnp file."""
    batch_size: Annotated[int, Field(ge=1, le=4096)] = 1
    """The batch size built into an .nnp file."""


def export(run: str, config: ExportConfig) -> None:
    """Write the generator in the format that the suffix of `out` names."""
    writers = {".onnx": _write_onnx, ".nnp": _write_nnp, ".h5": _write_h5}
    suffix = config.out.suffix.lower()
    if suffix not in writers:
        raise UserError(f"out={config.out} must end in .onnx, .nnp or .h5.")
    model = load(run, "nnabla", "cpu", config.ema)
    check_output(config.out)
    writers[suffix](model, config)
    say(f"Wrote {config.out}")


def _write_onnx(model: StyleGan, config: ExportConfig) -> None:
    warn_unused(config, ["batch_size"], "on an .onnx file, which takes any batch size")
    rows = 3
    examples = {"z": model.latents(rows)}
    if model.classes:
        examples["label"] = np.arange(rows, dtype=np.int64) % len(model.classes)
    notes = {"classes": list(model.classes), "psi": config.psi}
    origins = {}
    if model.attributes is not None:
        origins["attributes"] = model.attributes.origin
        offsets = model.attributes.example(np.random.default_rng(0), rows)
        examples["attributes"] = model.attributes.origin + offsets
        notes["attributes"] = model.attributes.facts
    build = partial(_sampling_graph, model, config.psi)
    save_onnx(config.out, "generator", build, examples, model.engine, notes, origins=origins)


def _write_nnp(model: StyleGan, config: ExportConfig) -> None:
    inputs = {"z": nn.Variable((config.batch_size, model.latent_size))}
    if model.classes:
        inputs["label"] = nn.Variable((config.batch_size,))
    shifted = {}
    if model.attributes is not None:
        inputs["attributes"] = nn.Variable((config.batch_size, *model.attributes.shape))
        shifted["attributes"] = centred(inputs["attributes"], model.attributes.origin)
    outputs = _sampling_graph(model, config.psi, **{**inputs, **shifted})
    save_nnp(config.out, "generator", inputs, outputs, model.engine, variable_batch_size=False)


def _write_h5(model: StyleGan, config: ExportConfig) -> None:
    warn_unused(config, ["psi", "batch_size"], "on an .h5 file, which holds only weights")
    if model.attributes is not None:
        raise UserError("Sony's layout has no place for attributes. Export an .onnx or .nnp file.")
    sony.write(config.out, model)


def _sampling_graph(
    model: StyleGan,
    psi: float,
    z: nn.Variable,
    label: nn.Variable | None = None,
    attributes: nn.Variable | None = None,
) -> dict[str, nn.Variable]:
    """The whole generator, with its truncation and its constant noise."""
    if label is None:
        label = F.constant(0, z.shape[:1])
    if model.attributes is not None:
        standardised = attributes / constant([model.attributes.spread])
        label = F.concatenate(F.reshape(label, (z.shape[0], 1)), standardised, axis=1)
    G = model.generator
    ws = G.styles(z, label, constant(np.full(G.style_layers, psi)))
    return {"image": G.synthesis(ws, G.constant_noise).image}
