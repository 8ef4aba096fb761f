"""The changes to what GAN runs store."""

from __future__ import annotations

from nnabla_core.migrate.stored import StoredKeys, StoredRun

RENAMED = {
    "model.mapping_layers": "generator.mapping_layers",
    "model.stddev_group": "discriminator.stddev_group",
    "train.generator_rate": "train.generator_learning_rate",
    "train.discriminator_rate": "train.discriminator_learning_rate",
    "train.beta1": "train.optimizer.beta1",
    "train.beta2": "train.optimizer.beta2",
    "train.r1_gamma": "regularisers.r1.weight",
    "regularisers.r1.gamma": "regularisers.r1.weight",
    "train.r1_every": "regularisers.r1.every",
    "train.path_length_weight": "regularisers.path_length.weight",
    "train.path_length_every": "regularisers.path_length.every",
    "adapt.cdc_weight": "regularisers.cdc.weight",
    "adapt.anchor_share": "regularisers.cdc.anchor_share",
    "adapt.ewc_weight": "regularisers.ewc.weight",
    "adapt.fisher_examples": "regularisers.ewc.fisher_examples",
    "eval.images": "eval.samples",
}
_IMPLIED = {
    "generator.name": "stylegan2",
    "discriminator.name": "stylegan2",
    "train.loss": "logistic",
    "train.optimizer.name": "adam",
}


def update_keys(keys: StoredKeys) -> None:
    """Give a GAN's config today's keys."""
    keys.rename(RENAMED)
    keys.imply(_IMPLIED)


def update_checkpoint(run: StoredRun) -> None:
    """Keep only the shapes in the fact `model`. Early runs also list settings there."""
    shapes = run.facts.get("model", {})
    for setting in ("mapping_layers", "stddev_group"):
        shapes.pop(setting, None)
    if "latent_size" in shapes:
        shapes.setdefault("first_shape", [4, 4])
