"""Start a run from another one: its architecture, its classes and its weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnabla_core import Checkpoint, Engine, Scope, UserError, open_checkpoint
from nnabla_core.run.folder import begun_run
from nnabla_gan.architecture import Architecture
from nnabla_gan.config import GanConfig
from nnabla_gan.model import AVERAGE

_EMBEDDINGS = ("mapping/label/W", "head/label/W")


def inherited_facts(config: GanConfig) -> dict[str, Any] | None:
    """The facts of the model that run.init_from names, if any.

    A run that has begun has them itself, so it resumes even after its source is gone.
    """
    source = config.run.init_from
    if source is None:
        return None
    return (begun_run(config) or open_checkpoint(source, GanConfig.kind, header_only=True)).facts


def with_architecture(config: GanConfig, architecture: Architecture) -> GanConfig:
    shared = {"latent_size", "mapping_layers", "generator_widths", "discriminator_widths"}
    return config.changed(
        {
            **{f"model.{key}": value for key, value in architecture if key in shared},
            "model.conditional": architecture.classes > 0,
            "data.size": architecture.size,
            "data.channels": architecture.channels,
        }
    )


def copy_weights(
    source: Checkpoint,
    engine: Engine,
    generators: Sequence[Scope],
    discriminator: Scope,
    classes: Sequence[str],
) -> None:
    """Every generator becomes the source's averaged one, which is the one that people sample."""
    if not source.weights(discriminator.name):
        raise UserError("run.init_from has no discriminator. Import it along with the generator.")
    fresh = engine.read(generators[0])
    weights = _fitted(source.weights(AVERAGE), fresh, source.facts["classes"], classes)
    for scope in generators:
        engine.write(weights, scope)
    fresh = engine.read(discriminator)
    weights = _fitted(source.weights(discriminator.name), fresh, source.facts["classes"], classes)
    engine.write(weights, discriminator)


def _fitted(
    old: dict[str, np.ndarray],
    fresh: dict[str, np.ndarray],
    old_classes: list[str],
    classes: Sequence[str],
) -> dict[str, np.ndarray]:
    """Patch heads, and the embeddings of new classes, keep their fresh values."""
    weights = {name: value for name, value in old.items() if not name.startswith("patch/")}
    weights.update({name: value for name, value in fresh.items() if name.startswith("patch/")})
    for name in set(_EMBEDDINGS) & weights.keys():
        known = dict(zip(old_classes, old[name]))
        weights[name] = np.stack([known.get(c, row) for c, row in zip(classes, fresh[name])])
    return weights
