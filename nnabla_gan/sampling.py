"""The sample command."""

from __future__ import annotations

from pathlib import Path
from typing import Optional

from nnabla_core.config.models import Count, EngineConfig, FullPath, Natural, Seed
from nnabla_core.pictures import save_samples, to_pixels
from nnabla_core.progress import say
from nnabla_gan.model import NoiseMode, load


class SampleConfig(EngineConfig):
    count: Count = 64
    """How many images. A larger count keeps the first ones."""
    seed: Seed = 0
    """Decides the latents, and random noise."""
    out: FullPath = Path("samples.png")
    """x.png is a grid, x.npz holds arr_0 as uint8 NHWC, anything else is a folder of PNG files."""
    psi: float = 1.0
    """Truncation: below 1 trades variety for quality, and 0 gives the average image."""
    cutoff: Optional[Natural] = None
    """Truncate only the layers below this one; by default all."""
    label: Optional[str] = None
    """A class, by name or position. By default each latent picks its own."""
    noise: NoiseMode = "constant"
    """The per-pixel noise."""
    ema: bool = True
    """Use the averaged generator, not the latest weights."""


def sample(run: str, config: SampleConfig) -> None:
    model = load(run, config.engine, config.device, config.ema)
    say(f"Engine: {model.engine.name} on {model.engine.device}.")
    z = model.latents(config.count, config.seed)
    batches = model.batches(z, config.psi, config.label, config.cutoff, config.noise, config.seed)
    save_samples(map(to_pixels, batches), config.count, config.out)
