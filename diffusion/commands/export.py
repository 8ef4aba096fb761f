"""The export command."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any, Callable, Optional

import nnabla as nn
import nnabla.functions as F
import numpy as np

from diffusion.loading import load
from diffusion.model import Diffusion
from diffusion.pretrained.pipeline import obstacle, save_pipeline, with_fixed_label
from diffusion.reading import WeightOptions
from diffusion.sampling.options import PlanOptions, SampleOptions
from diffusion.sampling.unrolled import whole_sampler
from nnabla_core import UserError, save_nnp
from nnabla_core.conditions import centred
from nnabla_core.config import FullPath
from nnabla_core.data import class_positions
from nnabla_core.io import check_output, save_onnx, say

_OTHER_FORMATS = (".h5", ".npz", ".safetensors", ".pt", ".pth", ".bin", ".pkl")


class ExportConfig(WeightOptions, PlanOptions):
    """The keys of the export command."""

    out: FullPath = Path("pipeline")
    """x.onnx or x.nnp holds the denoiser, and x-decoder.onnx or .nnp any autoencoder's decoder.
    Anything else is a folder for diffusers."""
    whole: bool = False
    """Write the whole sampler to x.onnx, from noise and conditions to the picture."""
    label: Optional[str] = None
    """Build in this class, so that the result takes no label."""
    conditional: bool = True
    """false builds in the label "any", which a model trained with label dropout knows."""


def export(source: str, config: ExportConfig) -> None:
    """Write the model in the format that `out` names."""
    suffix = config.out.suffix.lower()
    if suffix in _OTHER_FORMATS:
        raise UserError(
            f"out={config.out} names no format that is written. Give x.onnx, x.nnp or a folder."
        )
    model = load(source, "nnabla", "cpu", config.ema, "float32", config.ema_width)
    if model.process.export_obstacle is not None:
        raise UserError(
            f"A model of process={model.process.config.name} cannot be exported: "
            f"{model.process.export_obstacle}."
        )
    label = _fixed_label(model, config)
    sampling = [key for key in PlanOptions.model_fields if config.was_given(key)]
    if sampling and not config.whole:
        raise UserError(f"{sampling[0]} is for the whole sampler. Add whole=true.")
    if config.whole:
        _export_sampler(model, label, model.with_usual_guidance(config))
    elif suffix in (".onnx", ".nnp"):
        _export_graphs(model, label, config.out)
    else:
        _export_pipeline(model, label, config.out)
    if label is None and model.classes:
        names = model.recipe.labels
        say(f"Labels: {', '.join(f'{index} is {name}' for index, name in enumerate(names))}.")


def _example_inputs(model: Diffusion, label: int | None) -> dict[str, np.ndarray]:
    """A few rows of each input that the exported denoiser takes."""
    rows = 3
    random = np.random.default_rng(0)
    inputs: dict[str, np.ndarray] = {
        "x": random.standard_normal((rows, *model.process.shape), np.float32),
        "t": np.linspace(*model.process.time_range, rows, dtype=np.float32),
    }
    if model.classes and label is None:
        inputs["label"] = np.arange(rows) % len(model.recipe.labels)
    if model.process.restoration is not None:  # a user's own process may restore without a gradient
        inputs["degraded"] = model.process.restoration.degrade(inputs["x"].clip(-1, 1))
    for condition in model.recipe.conditions:
        values = condition.example(random, rows)
        values = values if condition.origin is None else values + condition.origin
        inputs.update(condition.inputs(values, np.arange(rows) != 1))
    return inputs


def _denoiser(
    model: Diffusion, fixed_label: int | None, x: nn.Variable, t: nn.Variable, **conditions: Any
) -> dict[str, nn.Variable]:
    """The graph of `model.predict`. Without a label among the conditions, it has the fixed one."""
    if "label" not in conditions:
        conditions["label"] = F.add_scalar(0 * t, fixed_label or 0)  # as long as any batch
    return model.prediction(x, t, **conditions)


def _fixed_label(model: Diffusion, config: ExportConfig) -> int | None:
    if config.label is not None:
        if not config.conditional:
            raise UserError("label and conditional=false both choose a label. Give one.")
        return int(class_positions(config.label, 1, model.classes)[0])
    if config.conditional or not model.classes:
        return None
    if not model.recipe.null_class:
        raise UserError("conditional=false needs a model trained with label dropout. Give a label.")
    return len(model.classes)


def _export_sampler(model: Diffusion, label: int | None, config: ExportConfig) -> None:
    if config.out.suffix.lower() != ".onnx":
        raise UserError(f"whole=true writes ONNX, so out={config.out} must end in .onnx.")
    plan = model.plan(
        SampleOptions(**{key: getattr(config, key) for key in PlanOptions.model_fields})
    )
    examples = _example_inputs(model, label)
    examples = {"noise": examples.pop("x"), **examples}
    del examples["t"]

    def build(noise: nn.Variable, **inputs: nn.Variable) -> dict[str, nn.Variable]:
        inputs.setdefault("label", F.constant(label or 0, noise.shape[:1]))
        sample = whole_sampler(model, plan, config, noise, inputs)
        return {"image" if sample.ndim == 4 else "point": sample}

    _save_graph(model, "sampler", build, examples, config.out)


def _export_graphs(model: Diffusion, label: int | None, out: Path) -> None:
    examples = _example_inputs(model, label)
    decoder_out = out.with_stem(f"{out.stem}-decoder")
    codec = model.codec
    check_output(out)
    if codec is not None:
        check_output(decoder_out)
    _save_graph(model, "denoiser", partial(_denoiser, model, label), examples, out)
    if codec is not None:
        codes = {"code": examples["x"]}
        _save_graph(
            model, "decoder", lambda code: {"image": codec.decoder(code)}, codes, decoder_out
        )


def _save_graph(
    model: Diffusion,
    name: str,
    build: Callable[..., dict[str, nn.Variable]],
    examples: dict[str, np.ndarray],
    out: Path,
) -> None:
    inputs = {key: nn.Variable(rows[:1].shape) for key, rows in examples.items()}
    origins = {
        c.name: c.origin
        for c in model.recipe.conditions
        if c.name in inputs and c.origin is not None
    }
    outputs = build(**inputs | {key: centred(inputs[key], at) for key, at in origins.items()})
    if out.suffix.lower() == ".nnp":
        save_nnp(out, name, inputs, outputs, model.engine)
    else:
        notes = {"process": model.process.config.model_dump(mode="json"), "classes": model.classes}
        notes.update({one.name: one.facts for one in model.recipe.conditions})
        save_onnx(out, name, build, examples, model.engine, notes, origins=origins)
    taken = ", ".join(inputs)
    say(f"Wrote {out}. Its network '{name}' takes {taken} and gives {', '.join(outputs)}.")


def _export_pipeline(model: Diffusion, label: int | None, out: Path) -> None:
    reason = obstacle(model.recipe)
    if reason is not None:
        raise UserError(f"This model cannot become a diffusers pipeline: {reason}. Try out=x.onnx.")
    weights = model.engine.read(model.network.scope)
    save_pipeline(model.recipe, weights if label is None else with_fixed_label(weights, label), out)
    say(f"Wrote {out}. diffusers.DDPMPipeline.from_pretrained loads it.")
    if label is None and model.classes:
        say(
            "Its unet needs class_labels, which calling the pipeline does not pass. For a pipeline "
            "that samples by itself, export with label=CLASS or conditional=false."
        )
