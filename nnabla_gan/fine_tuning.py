"""Start a run from another one: its networks, its classes and its weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnabla_core import Checkpoint, Engine, Scope, UserError, open_checkpoint
from nnabla_core.config import OnResume, differences
from nnabla_core.io import warn
from nnabla_core.run import begun_run
from nnabla_gan.config import GanConfig
from nnabla_gan.model import AVERAGE
from nnabla_gan.networks import DISCRIMINATORS, GENERATORS, GanArchitecture

_LABEL_EMBEDDING = "label/W"


def source_header(config: GanConfig) -> Checkpoint | None:
    """The settings and facts of the model that this run is fine-tuned from, if any.

    A run that has begun has them itself, so it resumes even after its source is gone.
    """
    begun = begun_run(config)
    if begun is not None:
        return begun if begun.settings(GanConfig).run.init_from else None
    if config.run.init_from is None:
        return None
    return open_checkpoint(config.run.init_from, GanConfig.kind, header_only=True)


def shape_keys(architecture: GanArchitecture) -> dict[str, Any]:
    """The keys that give this architecture."""
    return {
        "model.latent_size": architecture.latent_size,
        "model.generator_widths": architecture.generator_widths,
        "model.discriminator_widths": architecture.discriminator_widths,
        "model.conditional": architecture.classes > 0,
        "data.size": architecture.size,
        "data.channels": architecture.channels,
    }


def with_networks_of(source: Checkpoint, config: GanConfig) -> GanConfig:
    """The config with the source's networks. A key that was given, and conflicts, is refused."""
    architecture = GanArchitecture(**source.facts["model"])
    stored = source.settings(GanConfig)
    shapes = shape_keys(architecture)
    networks = {
        "generator": GENERATORS.resolved(stored.generator),
        "discriminator": DISCRIMINATORS.resolved(stored.discriminator),
    }
    if config.was_given("growth.start_size") and config.growth.start_size is not None:
        raise _conflict("growth.start_size", config.growth.start_size, "has all its resolutions")
    inherited = config.changed({**shapes, **networks, "growth.start_size": None})
    kept = {}
    for key, own, theirs, on_resume in differences(config, inherited):
        if own is None and key in shapes:  # left open
            continue
        if on_resume is OnResume.REFUSED:
            if config.was_given(key):
                raise _conflict(key, own, f"has {theirs}")
        elif own is not None and theirs is not None:  # it does not alter what the weights mean
            kept[key] = own
    _check_width_rule(config, inherited)
    return inherited.changed(kept)


def _check_width_rule(config: GanConfig, inherited: GanConfig) -> None:
    """Refuse a given channel_base or channel_max that the source's widths go against."""
    model = config.model
    widths: list[tuple[int, int]] = []
    for key in ("generator_widths", "discriminator_widths"):
        if getattr(model, key) is None:
            widths += zip(inherited.sizes, getattr(inherited.model, key))
    if not widths:
        return
    largest = max(width for _, width in widths)
    theirs = f"has the widths {list(inherited.model.generator_widths or ())}"
    base = model.channel_base if config.was_given("model.channel_base") else None
    if base is not None and any(min(base // size, largest) != width for size, width in widths):
        raise _conflict("model.channel_base", base, theirs)
    reachable = min(model.channel_max, inherited.channel_base // 4)
    if config.was_given("model.channel_max") and largest not in (model.channel_max, reachable):
        raise _conflict("model.channel_max", model.channel_max, theirs)


def _conflict(key: str, own: Any, theirs: str) -> UserError:
    return UserError(
        f"{key} is {own}, but the model of run.init_from {theirs}, and fine-tuning keeps its "
        f"networks. Leave {key} out."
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
    if np.any(source.weights(AVERAGE).get("lod", 0)):
        warn("The model of run.init_from had not finished growing. It now has its full resolution.")
    source_classes = source.facts["classes"]
    weights = _fitted(source.weights(AVERAGE), engine.read(generators[0]), source_classes, classes)
    for scope in generators:
        engine.write(weights, scope)
    fresh = engine.read(discriminator)
    weights = _fitted(source.weights(discriminator.name), fresh, source_classes, classes)
    engine.write(weights, discriminator)


def _fitted(
    source: dict[str, np.ndarray],
    fresh: dict[str, np.ndarray],
    source_classes: Sequence[str],
    classes: Sequence[str],
) -> dict[str, np.ndarray]:
    """The source's weights. CDC's patch heads, and the embeddings of new classes, start afresh."""
    weights = {name: value for name, value in source.items() if not name.startswith("patch/")}
    weights.update({name: value for name, value in fresh.items() if name.startswith("patch/")})
    for name in weights.keys() & fresh.keys():
        if name.endswith(_LABEL_EMBEDDING):
            known = dict(zip(source_classes, source[name]))
            weights[name] = np.stack([known.get(c, row) for c, row in zip(classes, fresh[name])])
    return weights
