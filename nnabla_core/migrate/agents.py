"""The changes to what the runs of agents store."""

from __future__ import annotations

from nnabla_core.migrate.stored import StoredKeys, StoredRun

RENAMED = {
    "model.hidden": "model.widths",
    "model.critic_hidden": "model.critic_widths",
    "train.actor_rate": "train.actor_learning_rate",
    "train.critic_rate": "train.critic_learning_rate",
    "train.warm_up": "train.random_steps",
    "noise.kind": "noise.name",
    "td3.delay": "algorithm.delay",
    "td3.target_noise": "algorithm.target_noise",
    "td3.noise_clip": "algorithm.noise_clip",
    "sac.temperature": "algorithm.temperature",
    "sac.learn_temperature": "algorithm.learn_temperature",
    "sac.target_entropy": "algorithm.target_entropy",
    "sac_v.reward_scale": "algorithm.reward_scale",
    "sac_v.policy_penalty": "algorithm.policy_penalty",
}
_IMPLIED = {"train.optimizer.name": "adam", "model.encoder.name": "flat"}
_ALGORITHM_SECTIONS = {"td3", "sac", "sac_v"}
_UNUSED_BY_NOISE = {
    "none": ("noise.sigma", "noise.theta", "noise.dt"),
    "gaussian": ("noise.theta", "noise.dt"),
}
_AUTO_NOISE = {"ddpg": "gaussian", "td3": "gaussian", "sac": "none", "sac_v": "none"}


def update_keys(keys: StoredKeys) -> None:
    """Give an agent's config today's keys."""
    # Early runs list the keys of every algorithm and noise, whichever they use.
    algorithm = keys.get("algorithm.name")
    keys.drop(_ALGORITHM_SECTIONS - {algorithm})
    keys.rename(RENAMED)
    keys.drop(_ALGORITHM_SECTIONS)
    noise = keys.get("noise.name")
    if noise == "auto":
        noise = _AUTO_NOISE.get(algorithm)
    keys.drop(_UNUSED_BY_NOISE.get(noise, ()))

    keys.imply(_IMPLIED)
    if keys.get("env.id") == "rl_agents.made_up:MadeUp-v0":
        keys.set("env.id", "rl_agents.environments.synthetic:Synthetic-v0")


def update_checkpoint(run: StoredRun) -> None:
    """The facts, notes and arrays are as they always were."""
