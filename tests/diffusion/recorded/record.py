"""Record what diffusers computes. Run it where torch and diffusers are installed:

    python tests/diffusion/recorded/record.py

It writes small.npz, a tiny model with random weights in small/, cifar10.npz and schedulers.json.
"""

import json
from pathlib import Path

import diffusers
import numpy as np
import torch
from diffusers import DDIMScheduler, DDPMScheduler, DPMSolverMultistepScheduler, UNet2DModel

HERE = Path(__file__).parent
CIFAR10 = "google/ddpm-cifar10-32"


def denoise(unet, scheduler, steps, x, labels=None, **options):
    scheduler.set_timesteps(steps)
    for t in scheduler.timesteps:
        x = scheduler.step(unet(x, t, labels).sample, t, x, **options).prev_sample
    return x


def outputs(unet, scheduler, x, t, steps, labels=None):
    """The network at the times t, and DDIM from the noise x, on trailing times."""

    def ddim(clip, **options):
        changes = {"timestep_spacing": "trailing", "clip_sample": clip}
        solver = DDIMScheduler.from_config(scheduler.config, **changes)
        return denoise(
            unet, solver, steps, x[:1], None if labels is None else labels[:1], **options
        )

    return {
        "x": x,
        "t": t,
        "output": unet(x, t, labels).sample,
        "ddim_default": ddim(clip=True),
        "ddim_rederived": ddim(clip=True, use_clipped_model_output=True),
        "ddim_unclipped": ddim(clip=False),
    }


def save(name, arrays):
    np.savez_compressed(HERE / name, **{key: value.numpy() for key, value in arrays.items()})


def record_small():
    """The options that the CIFAR-10 model leaves out: heads, classes, v, the other padding."""
    unet = UNet2DModel(
        sample_size=(4, 8),
        block_out_channels=(4, 8),
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
        layers_per_block=1,
        norm_num_groups=2,
        attention_head_dim=4,
        num_class_embeds=3,
    ).eval()
    for parameter in unet.parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    scheduler = DDPMScheduler(
        num_train_timesteps=100,
        beta_start=0.001,
        beta_end=0.1,
        beta_schedule="scaled_linear",
        prediction_type="v_prediction",
    )
    unet.save_pretrained(HERE / "small" / "unet")
    scheduler.save_pretrained(HERE / "small" / "scheduler")

    x, labels = torch.randn(3, 3, 4, 8), torch.tensor([2, 0, 1])
    arrays = outputs(unet, scheduler, x, torch.tensor([99, 50, 0]), 5, labels)
    solver = DPMSolverMultistepScheduler.from_config(scheduler.config, timestep_spacing="trailing")
    arrays["dpm_solver"] = denoise(unet, solver, 20, x[:1], labels[:1])
    arrays["cosine_betas"] = DDPMScheduler(100, beta_schedule="squaredcos_cap_v2").betas
    save("small.npz", {**arrays, "labels": labels})


def record_cifar10():
    unet, scheduler = UNet2DModel.from_pretrained(CIFAR10), DDPMScheduler.from_pretrained(CIFAR10)
    x, t = torch.randn(3, 3, 32, 32), torch.tensor([999, 500, 0])
    save("cifar10.npz", outputs(unet.eval(), scheduler, x, t, 10))


def record_schedulers():
    """The file that each scheduler saves, and its alpha² at each of a few times."""
    names = (
        "DDPM DDIM PNDM RePaint LMSDiscrete EulerDiscrete EulerAncestralDiscrete HeunDiscrete "
        "KDPM2Discrete KDPM2AncestralDiscrete DPMSolverMultistep DPMSolverSinglestep "
        "DEISMultistep UniPCMultistep SASolver"
    )
    schedulers = {name: getattr(diffusers, f"{name}Scheduler")(5) for name in names.split()}
    schedulers["zero SNR"] = DDIMScheduler(5, rescale_betas_zero_snr=True, beta_end=0.5)
    schedulers["listed"] = DDPMScheduler(5, trained_betas=[0.1, 0.3, 0.2, 0.6, 0.9])
    original = DDPMScheduler(num_train_timesteps=5).config
    schedulers["swapped"] = diffusers.UniPCMultistepScheduler.from_config(original)
    lines = []
    for name, scheduler in schedulers.items():
        config = json.loads(scheduler.to_json_string())
        record = {"config": config, "signal": scheduler.alphas_cumprod.tolist()}
        lines.append(f"{json.dumps(name)}: {json.dumps(record)}")
    (HERE / "schedulers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    torch.manual_seed(0)
    with torch.no_grad():
        record_small()
        record_cifar10()
        record_schedulers()
