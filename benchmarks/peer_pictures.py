"""Train NVIDIA's StyleGAN2 or diffusers' U-Net on a folder by the clock, and save samples.

Run it in the peers' Python, with `-m benchmarks.peer_pictures`. The networks are small, since the
published ones see only a few thousand images in ten minutes on a CPU.
"""

from __future__ import annotations

import argparse
import copy
import time
from pathlib import Path
from typing import Any, Callable, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps

from benchmarks.nvidia_gan import NvidiaGan, Phase

BATCH = 16
SIZE = 32
SAMPLES = 1000
_SAMPLING_BATCH = 50
_LATENT = 64


class Trainer(NamedTuple):
    """A peer's model in training. Images are (N, 3, SIZE, SIZE) in [-1, 1]."""

    update: Callable[[int, Any], None]
    """Take the iteration of this number, on these real images."""
    sample: Callable[[int], Any]
    """This many images from the averaged weights."""


def nvidia(checkout: Path) -> Trainer:
    """NVIDIA's networks and loss, with the widths, rates and R1 of stylegan2/fashion."""
    gan = NvidiaGan(str(checkout), SIZE, _LATENT, base=512, widest=48, rate=0.006)
    loss = gan.loss(gan.G.synthesis, gan.D, r1_gamma=0.5, pl_weight=0)
    phases = [Phase("Gmain", loss), Phase("Dmain", loss), Phase("Dreg", loss, 16)]

    def update(iteration: int, real: Any) -> None:
        half_life = min(10_000, 0.05 * BATCH * (iteration + 1))
        gan.update(phases, iteration, real, average_share=1 - 0.5 ** (BATCH / half_life))

    return Trainer(update, lambda count: gan.average(torch.randn(count, _LATENT), None))


def diffusers_unet() -> Trainer:
    """The loop of diffusers' unconditional example, with v prediction and a cosine schedule."""
    import diffusers
    from diffusers.training_utils import EMAModel

    network = diffusers.UNet2DModel(
        SIZE,
        block_out_channels=(32, 64, 64),
        layers_per_block=1,
        down_block_types=("DownBlock2D",) * 3,
        up_block_types=("UpBlock2D",) * 3,
        norm_num_groups=8,
    )
    scheduler = diffusers.DDIMScheduler(
        beta_schedule="squaredcos_cap_v2",
        prediction_type="v_prediction",
        timestep_spacing="trailing",
    )
    average = EMAModel(network.parameters(), use_ema_warmup=True, power=0.75)
    solver = torch.optim.AdamW(network.parameters(), weight_decay=1e-6, fused=True)

    def update(iteration: int, real: Any) -> None:
        solver.param_groups[0]["lr"] = 0.002 * min((iteration + 1) / 100, 1)
        noise = torch.randn_like(real)
        t = torch.randint(1000, (BATCH,))
        prediction = network(scheduler.add_noise(real, noise, t), t).sample
        solver.zero_grad()
        torch.nn.functional.mse_loss(prediction, scheduler.get_velocity(real, noise, t)).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        solver.step()
        average.step(network.parameters())

    def sample(count: int) -> Any:
        averaged = copy.deepcopy(network).eval()
        average.copy_to(averaged.parameters())
        scheduler.set_timesteps(10)
        x = torch.randn(count, 3, SIZE, SIZE)
        for t in scheduler.timesteps:
            x = scheduler.step(averaged(x, t).sample, t, x, use_clipped_model_output=True)[0]
        return x

    return Trainer(update, sample)


def read_pictures(folder: Path) -> Any:
    """The folder's PNG and JPEG files, on white and cropped square."""
    pictures = []
    for path in sorted(folder.rglob("*")):
        if path.suffix.lower() in (".png", ".jpg", ".jpeg"):
            picture = Image.open(path).convert("RGBA")
            on_white = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)
            square = ImageOps.fit(on_white.convert("RGB"), (SIZE, SIZE), Image.Resampling.LANCZOS)
            pictures.append(np.asarray(square))
    return torch.tensor(np.stack(pictures)).permute(0, 3, 1, 2).contiguous() / 127.5 - 1


def save_samples(trainer: Trainer, path: Path) -> None:
    """As the `sample` commands write them: uint8 NHWC."""
    with torch.no_grad():
        parts = [trainer.sample(_SAMPLING_BATCH) for _ in range(SAMPLES // _SAMPLING_BATCH)]
    pixels = (127.5 * (torch.cat(parts) + 1)).round().clamp(0, 255).byte()
    np.savez(path, pixels.permute(0, 2, 3, 1).numpy())


def main() -> None:
    """Train once. The clock stops while samples are drawn."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", help="Samples go to OUT-MINUTES.npz")
    parser.add_argument("--minutes", type=float, nargs="+", default=[3, 10])
    parser.add_argument("--checkout", type=Path, help="NVIDIA's code; without it, diffusers")
    options = parser.parse_args()
    torch.manual_seed(0)

    pictures = read_pictures(options.folder)
    trainer = nvidia(options.checkout) if options.checkout else diffusers_unet()
    iteration = 0
    seconds = 0.0
    for minutes in sorted(options.minutes):
        while seconds < 60 * minutes:
            began = time.perf_counter()
            trainer.update(iteration, pictures[torch.randint(len(pictures), (BATCH,))])
            seconds += time.perf_counter() - began
            iteration += 1
        print(f"{minutes:g} minutes: {iteration} iterations", flush=True)
        save_samples(trainer, Path(f"{options.out}-{minutes:g}.npz"))


if __name__ == "__main__":
    main()
