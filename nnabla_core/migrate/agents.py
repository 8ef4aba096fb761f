"""The changes to what the runs of agents store."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

import numpy as np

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
_IMPLIED = {
    "train.optimizer.name": "adam",
    "train.normalise_rewards": False,
    "model.encoder.name": "flat",
    "model.normalise": False,
}
_SYNTHETIC = "rl_agents.environments.synthetic:Synthetic"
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
    if keys.get("model.encoder.name") == "pixels":
        keys.imply({"model.encoder.only_bytes": True})
    if keys.get("env.id") in ("rl_agents.made_up:MadeUp-v0", f"{_SYNTHETIC}-v0"):
        keys.set("env.id", _SYNTHETIC)
        keys.set("env.time_limit", keys.get("env.time_limit") or 1000)


def update_checkpoint(run: StoredRun) -> None:
    """Give an agent's spaces, normaliser and experience today's form."""
    spaces = run.facts.get("env.id")
    if spaces is None or "order" in spaces:
        return
    _describe_spaces(spaces, run.facts.pop("env.id (dtypes)", {}), run.keys.get("env.frames", 1))

    if "normaliser/mean" in run.state:
        size = run.state["normaliser/mean"].size
        run.state["normaliser/active"] = np.ones((1, size), np.float32)
        run.state["normaliser/epsilon"] = np.full((1, size), 1e-8, np.float32)
        run.state["normaliser/origin"] = np.zeros((2, size), np.float32)

    if "replay/added" in run.task:
        run.task.setdefault("recent_episodes", np.zeros((0, 3)))
        run.task.setdefault("postponed_updates", np.zeros(0, np.int64))
        run.task["collector/wrappers"] = np.zeros((len(run.task["collector/seeds"]), 0))
        if run.keys.get("her.strategy", "none") != "none":
            run.task["hindsight"] = np.array([np.inf, -np.inf])  # nothing is known of its endings
        if "replay/next_observation" in run.task:
            _split_flat_buffer(run.task, spaces["observation"])
        for name, leaf in _leaves(spaces["observation"]):
            if spaces["frames"] > 1 and "counts" in leaf:  # one frame of a stacked Discrete
                for column in (f"replay/{name}", f"replay/last_{name}"):
                    run.task[column] = run.task[column][:, 0]


def _describe_spaces(spaces: dict[str, Any], dtypes: dict[str, str], frames: int) -> None:
    """Each leaf has a shape, each Box its dtype, and the order of the parts is recorded."""
    leaves = dict(_leaves(spaces["observation"]))
    for name, leaf in leaves.items():
        if leaf["kind"] == "box":
            leaf["dtype"] = dtypes.get(name, "float32")
        else:
            leaf["shape"] = [len(leaf["counts"])]
    spaces["action"].setdefault("dtype", "int64")
    order = [name for name, leaf in leaves.items() if math.prod(leaf["shape"])]
    spaces.update(frames=frames, order=order)


def _split_flat_buffer(task: Any, layout: dict[str, Any]) -> None:
    """The first buffers held both observations of each step, as flattened rows of float32."""
    is_last = task["replay/successor"] == -1
    last = task.pop("replay/next_observation")[is_last]
    for prefix, rows in (("", task.pop("replay/observation")), ("last_", last)):
        for name, leaf in _leaves(layout):
            size = sum(leaf["counts"]) if "counts" in leaf else math.prod(leaf["shape"])
            columns, rows = np.split(rows, [size], axis=1)
            if "counts" in leaf:
                one_hots = np.split(columns, np.cumsum(leaf["counts"])[:-1], axis=1)
                columns = np.stack([hot.argmax(axis=1) for hot in one_hots], 1) + leaf["starts"]
            task[f"replay/{prefix}{name}"] = columns.reshape(len(columns), *leaf["shape"])


def _leaves(layout: dict[str, Any], name: str = "observation") -> Iterator[tuple[str, Any]]:
    if layout["kind"] != "parts":
        yield name, layout
        return
    for key, inner in layout["parts"]:
        yield from _leaves(inner, f"{name}/{quote(str(key), safe='')}")
