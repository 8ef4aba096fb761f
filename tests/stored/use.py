"""How a stored run is used: the same calls recorded the expected values, and now check them."""

import gymnasium as gym
import numpy as np

import diffusion
import enas
import nnabla_gan
import rl_agents
from nnabla_core import open_checkpoint
from tests.stored.environments import Camera, Goal

OWN_ENVIRONMENTS = {"agent-her": Goal, "agent-pixels": Camera}
TRAIN = {
    "stylegan2": nnabla_gan.train,
    "agent": rl_agents.train,
    "diffusion": diffusion.train,
    "enas-search": enas.search,
    "enas-retrain": enas.retrain,
}


def ramp(*shape):
    return np.sin(np.arange(np.prod(shape))).reshape(shape)


def train(kind, name, config, keys):
    own = {"env": OWN_ENVIRONMENTS[name]} if name in OWN_ENVIRONMENTS else {}
    return TRAIN[kind](config, keys, **own)


def resume(folder):
    """Two more iterations. The files that the run read are named again, since they have moved."""
    checkpoint = open_checkpoint(folder)
    keys = {"run.steps": checkpoint.step + 2}
    if (folder / "shown.npz").exists():
        keys["demonstrations.path"] = folder / "shown.npz"
    train(checkpoint.kind, folder.name, folder, keys)


def outputs(folder):
    """What the run's model gives for fixed inputs, by name."""
    kind = open_checkpoint(folder).kind
    return {} if kind == "enas-search" else _OUTPUTS[kind](folder)


def _generated(folder):
    model = nnabla_gan.load(folder, engine="nnabla")
    labels = model.classes[:2] or None
    return {"generated": model.generate(model.latents(2), labels=labels, psi=0.7)}


def _sampled(folder):
    model = diffusion.load(folder, engine="nnabla")
    if folder.name == "diffusion-restoration":
        options = {"images": np.float32(ramp(2, 1, 8, 8))}
    else:
        options = {"labels": model.classes[:2]} if model.classes else {}
    if folder.name in ("diffusion", "diffusion-fine-tuned", "diffusion-pretrained"):
        options.update(
            sampler="ddim", times=[90, 50, 10] if "pretrained" in folder.name else [900, 500, 100]
        )
    else:
        options.update(steps=3)
    return {"samples": model.sample(2, seed=1, **options)}


def _acted(folder):
    policy = rl_agents.load(folder, engine="nnabla")
    if folder.name in OWN_ENVIRONMENTS:
        env = OWN_ENVIRONMENTS[folder.name]()
    else:
        env = gym.make("CartPole-v1" if folder.name == "agent-discrete" else "Pendulum-v1")
    return {"actions": np.array([policy.act(env.reset(seed=seed)[0]) for seed in range(6)])}


def _classified(folder):
    return {"logits": enas.load(folder, "nnabla").logits(np.uint8(99 + 99 * ramp(2, 1, 8, 8)))}


_OUTPUTS = {
    "stylegan2": _generated,
    "diffusion": _sampled,
    "agent": _acted,
    "enas-retrain": _classified,
}
