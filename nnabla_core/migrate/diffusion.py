"""The changes to what diffusion runs store."""

from __future__ import annotations

from nnabla_core.migrate.stored import StoredKeys, StoredRun

RENAMED = {
    "model.network": "model.name",
    "process.objective": "process.name",
    "train.flip": "train.mirror",
    # The keys of the commands that sample.
    "eta": "sampler.eta",
    "raw_noise": "sampler.raw_noise",
    "carry": "sampler.carry",
}
_IMPLIED = {"model.name": "unet", "latent.name": "none", "train.optimizer.name": "adam"}
_KEYS_BY_PROCESS = {
    "ddpm": {"timesteps", "schedule", "betas", "prediction", "variance", "vlb_weight"},
    "am": {"path", "weighting", "paired"},
    "sam": {"path", "weighting", "paired", "sigma", "anneal"},
    "ssm": set(),
    "dsm": set(),
}
_PROCESS_KEYS = _KEYS_BY_PROCESS["ddpm"] | _KEYS_BY_PROCESS["sam"]


def update_keys(keys: StoredKeys) -> None:
    """Give a diffusion model's config today's keys."""
    keys.rename({old: new for old, new in RENAMED.items() if "." in old})
    keys.imply(_IMPLIED)
    # Early runs list the keys of every process, whichever they use.
    if all(f"process.{key}" in keys for key in _PROCESS_KEYS):
        own = _KEYS_BY_PROCESS.get(keys.get("process.name"), _PROCESS_KEYS)
        keys.drop(f"process.{key}" for key in _PROCESS_KEYS - own)


def update_checkpoint(run: StoredRun) -> None:
    """Drop the facts that follow from the config."""
    for fact in ("architecture", "process", "spacing", "clip"):
        run.facts.get("model", {}).pop(fact, None)
