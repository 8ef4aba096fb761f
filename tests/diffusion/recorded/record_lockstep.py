"""Record 20 updates of the model in small/, by diffusers' DDPM training and by NVlabs/edm's loss.

    python tests/diffusion/recorded/record_lockstep.py FOLDER_OF_NVLABS_EDM

It needs torch and diffusers, and writes lockstep.npz.
"""

import sys
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from diffusers import DDPMScheduler, UNet2DModel
from lockstep_draws import LEARNING_RATE, STEPS, draws, flat

HERE = Path(__file__).parent


def trained(name, unet, optimizer, loss_of):
    """`loss_of` gives (what is differentiated, what is logged)."""
    losses = []
    for step in range(STEPS):
        loss, logged = loss_of(**{key: torch.tensor(x) for key, x in draws(step).items()})
        optimizer.zero_grad()
        loss.backward()
        if name != "edm":
            torch.nn.utils.clip_grad_norm_(unet.parameters(), 1.0)
        optimizer.step()
        losses.append(logged.item())
    weights = {key: value.numpy() for key, value in unet.state_dict().items()}
    return {f"{name}/losses": np.float32(losses), f"{name}/weights": flat(weights)}


def ddpm(prediction):
    """The loss, the clipping and the AdamW of diffusers' train_unconditional.py."""
    unet = UNet2DModel.from_pretrained(HERE / "small" / "unet").train()
    scheduler = DDPMScheduler(1000, beta_schedule="linear")

    def loss_of(data, label, noise, uniform, **_):
        t = ((uniform + torch.arange(len(data)) * 2**0.5) % 1 * 1000).long()
        target = noise if prediction == "epsilon" else scheduler.get_velocity(data, noise, t)
        output = unet(scheduler.add_noise(data, noise, t), t, label).sample
        loss = torch.nn.functional.mse_loss(output, target)
        return loss, loss

    optimizer = torch.optim.AdamW(unet.parameters(), LEARNING_RATE, (0.95, 0.999), 1e-8, 1e-6)
    return trained(prediction, unet, optimizer, loss_of)


def edm():
    """EDMPrecond and EDMLoss around the same U-Net, with training_loop.py's sum and Adam."""
    from training.loss import EDMLoss
    from training.networks import EDMPrecond

    unet = UNet2DModel.from_pretrained(HERE / "small" / "unet").train()
    net = EDMPrecond(8, 3, label_dim=3, model_channels=64, channel_mult=[1], num_blocks=1)
    del net.model
    net.model = lambda x, t, class_labels, **_: unet(x, 10 * t, class_labels.argmax(1)).sample

    def loss_of(data, label, noise, normal, **_):
        given = partial(mock.patch.object, torch)
        column = normal.view(-1, 1, 1, 1)
        with given("randn", return_value=column), given("randn_like", return_value=noise):
            loss = EDMLoss()(net, data, torch.eye(3)[label])
        return loss.sum() / len(data), loss.mean()

    return trained("edm", unet, torch.optim.Adam(unet.parameters(), LEARNING_RATE), loss_of)


if __name__ == "__main__":
    sys.path.append(sys.argv[1])
    np.savez_compressed(HERE / "lockstep.npz", **ddpm("epsilon"), **ddpm("v"), **edm())
