"""NVIDIA's StyleGAN2, from a checkout of stylegan2-ada-pytorch, with a training iteration."""

from __future__ import annotations

import copy
import importlib
import sys
from typing import Any, NamedTuple

import torch


class Phase(NamedTuple):
    """One of NVIDIA's updates, such as Gmain or Dreg, taken on one iteration in `every`."""

    name: str
    loss: Any
    every: int = 1


class NvidiaGan:
    """The generator G, the discriminator D, their optimisers, and the average of G's weights."""

    def __init__(
        self,
        checkout: str,
        size: int,
        latent: int,
        base: int,
        widest: int,
        rate: float,
        device: str = "cpu",
    ) -> None:
        sys.path.insert(0, checkout)
        networks = importlib.import_module("training.networks")
        widths = {"channel_base": base, "channel_max": widest}
        self.G = networks.Generator(latent, 0, latent, size, 3, {"num_layers": 2}, widths).to(
            device
        )
        self.D = networks.Discriminator(0, size, 3, **widths).to(device).requires_grad_(False)
        self.average = copy.deepcopy(self.G.requires_grad_(False)).eval()
        self._solvers = {
            network: torch.optim.Adam(network.parameters(), rate, (0.0, 0.99))
            for network in (self.G, self.D)
        }

    def loss(self, synthesis: Any, discriminator: Any, r1_gamma: float, pl_weight: float) -> Any:
        """NVIDIA's loss, through G.synthesis and D or through compiled forms of them."""
        device = next(self.D.parameters()).device
        return importlib.import_module("training.loss").StyleGAN2Loss(
            device, self.G.mapping, synthesis, discriminator, r1_gamma=r1_gamma, pl_weight=pl_weight
        )

    def update(self, phases: list[Phase], iteration: int, real: Any, average_share: float) -> None:
        """Take the phases that are due, then move the average by this share."""
        no_labels = real.new_zeros(len(real), 0)
        for name, loss, every in phases:
            if iteration % every == 0:
                network = self.G if name.startswith("G") else self.D
                torch.compiler.cudagraph_mark_step_begin()
                self._solvers[network].zero_grad()
                network.requires_grad_(True)
                z = torch.randn(len(real), self.G.z_dim, device=real.device)
                loss.accumulate_gradients(name, real, no_labels, z, no_labels, True, every)
                network.requires_grad_(False)
                self._solvers[network].step()
        weights = list(self.G.parameters())
        torch._foreach_lerp_(list(self.average.parameters()), weights, average_share)
