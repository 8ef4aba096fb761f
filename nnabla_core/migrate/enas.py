"""The changes to what searches and their retraining store."""

from __future__ import annotations

from nnabla_core.migrate.stored import StoredKeys, StoredRun

RENAMED = {
    "model.layers": "model.space.layers",
    "model.nodes": "model.space.nodes",
    "train.momentum": "train.optimizer.momentum",
}


def update_keys(keys: StoredKeys) -> None:
    """Give the config of a search or of retraining today's keys."""
    # Early searches list the keys of both spaces, whichever they use.
    keys.drop(["model.nodes" if keys.get("model.space.name") == "macro" else "model.layers"])
    keys.rename(RENAMED)
    keys.imply({"train.optimizer.name": "momentum"})
    if "controller" in keys:
        keys.imply({"controller.name": "lstm", "train.uniform_steps": 0})


def update_checkpoint(run: StoredRun) -> None:
    """The facts, notes and arrays are as they always were."""
