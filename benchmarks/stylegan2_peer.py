"""Time NVIDIA's PyTorch StyleGAN2 at the sizes of stylegan2/bench. Arguments: CHECKOUT STEPS.

This runs in the peer's own environment, and prints each iteration's seconds as JSON.
"""

import copy
import ctypes
import importlib
import json
import sys
import time

import torch

BATCH, LATENT, SIZE = 16, 128, 32


def main(checkout: str, steps: int) -> None:
    for setting, value in (-1, -1), (-4, 0), (-8, 1):  # the allocator settings of our commands
        ctypes.CDLL(None).mallopt(setting, value)
    sys.path.insert(0, checkout)
    networks = importlib.import_module("training.networks")
    widths = {"channel_base": 4096, "channel_max": 128}
    G = networks.Generator(LATENT, 0, LATENT, SIZE, 3, {"num_layers": 2}, widths)
    D = networks.Discriminator(0, SIZE, 3, **widths)
    average = copy.deepcopy(G.requires_grad_(False))
    D.requires_grad_(False)
    loss = importlib.import_module("training.loss").StyleGAN2Loss(
        "cpu", G.mapping, G.synthesis, D, r1_gamma=0, pl_weight=0
    )
    phases = [
        (name, network, torch.optim.Adam(network.parameters(), 0.0025, (0.0, 0.99)))
        for name, network in (("Gmain", G), ("Dmain", D))
    ]
    real, labels, seconds = torch.randn(BATCH, 3, SIZE, SIZE), torch.zeros(BATCH, 0), []
    for _ in range(steps):
        began = time.perf_counter()
        for name, network, solver in phases:
            solver.zero_grad()
            network.requires_grad_(True)
            loss.accumulate_gradients(
                name, real, labels, torch.randn(BATCH, LATENT), labels, True, 1
            )
            network.requires_grad_(False)
            solver.step()
        for old, new in zip(average.parameters(), G.parameters()):
            old.lerp_(new, 0.01)
        seconds.append(time.perf_counter() - began)
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
