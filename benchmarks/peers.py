"""The peers' side of each workload, in their own Python. WORKLOAD VARIANT CHECKOUT [DEVICE]"""

from __future__ import annotations

import importlib
import itertools
import sys
from functools import partial
from typing import Any, Callable

import torch

from benchmarks.nvidia_gan import NvidiaGan, Phase
from benchmarks.worker import Subject, serve

BATCH = 16
SIZE = 32
DEVICE = sys.argv[4] if len(sys.argv) > 4 else "cpu"
_MODES = {"compiled": "default", "cuda-graphs": "reduce-overhead"}  # of torch.compile


def stylegan2(
    variant: str, lazy: bool = False, latent: int = 128, base: int = 4096, widest: int = 128
) -> Subject:
    """NVIDIA's networks and loss. `lazy` adds both regularisers."""
    gan = NvidiaGan(sys.argv[3], SIZE, latent, base, widest, rate=0.0025)
    G = gan.G
    D = gan.D
    if DEVICE != "cpu":
        _choose_nvidias_kernels(variant)
    for block in [*G.modules(), *D.modules()]:
        if hasattr(block, "channels_last"):  # NVIDIA's blocks convert their inputs themselves
            block.channels_last = variant != "eager" and block.resolution > 4
    main = gan.loss(_prepared(G.synthesis, variant), _prepared(D, variant), r1_gamma=0, pl_weight=0)
    phases = [Phase("Gmain", main), Phase("Dmain", main)]
    if lazy:  # torch.compile has no second derivatives
        second_order = gan.loss(G.synthesis, D, r1_gamma=1, pl_weight=2)
        phases += [Phase("Greg", second_order, 4), Phase("Dreg", second_order, 16)]
    real = torch.randn(BATCH, 3, SIZE, SIZE)
    iterations = itertools.count()

    def run(count: int) -> None:
        for iteration in itertools.islice(iterations, count):
            gan.update(phases, iteration, real, average_share=0.01)

    return Subject(run, _size(G) + _size(D))


def _choose_nvidias_kernels(variant: str) -> None:
    """Eagerly, NVIDIA's CUDA kernels. Compiled, their plain forms, which the compiler can fuse."""
    extensions = importlib.import_module("torch.utils.cpp_extension")
    custom_ops: Any = importlib.import_module("torch_utils.custom_ops")
    # Their own loader imports each by name, which PyTorch no longer provides for.
    custom_ops.get_plugin = extensions.load
    for name in ("bias_act", "upfirdn2d"):
        operation: Any = importlib.import_module(f"torch_utils.ops.{name}")
        if variant not in _MODES and not operation._init():
            raise RuntimeError(f"NVIDIA's kernel {name} does not build.")
        operation._init = lambda: variant not in _MODES


def unet(variant: str) -> Subject:
    """Training diffusers' U-Net, with a weight average."""
    import diffusers

    network = diffusers.UNet2DModel(
        SIZE,
        block_out_channels=(64, 128, 128),
        layers_per_block=1,
        down_block_types=("DownBlock2D",) * 3,
        up_block_types=("UpBlock2D",) * 3,
        add_attention=False,
    )
    forward = _prepared(network, variant)
    scheduler = diffusers.DDPMScheduler()
    average = [parameter.detach().clone() for parameter in network.parameters()]
    solver = torch.optim.Adam(network.parameters(), 2e-4, fused=True)
    real = torch.randn(BATCH, 3, SIZE, SIZE)

    def run(count: int) -> None:
        for _ in range(count):
            noise = torch.randn_like(real)
            t = torch.randint(1000, (BATCH,))
            prediction = forward(_laid_out(scheduler.add_noise(real, noise, t), variant), t).sample
            solver.zero_grad()
            torch.nn.functional.mse_loss(prediction, noise).backward()
            solver.step()
            torch._foreach_lerp_(average, [p.detach() for p in network.parameters()], 0.01)

    return Subject(run, _size(network))


def sampling(variant: str, batch: int) -> Subject:
    """DDIM steps of a pretrained model, in diffusers."""
    import diffusers

    network = diffusers.UNet2DModel.from_pretrained("google/ddpm-cifar10-32").eval()
    forward = _prepared(network, variant)
    scheduler = diffusers.DDIMScheduler()

    def run(steps: int) -> None:
        scheduler.set_timesteps(steps)
        with torch.inference_mode():
            x = torch.randn(batch, 3, SIZE, SIZE)
            for t in scheduler.timesteps:
                x = scheduler.step(forward(_laid_out(x, variant), t).sample, t, x).prev_sample

    return Subject(run, _size(network))


def sac(variant: str) -> Subject:
    """SAC in Stable-Baselines3 or SBX."""
    library = importlib.import_module({"SB3": "stable_baselines3", "SBX": "sbx"}[variant])
    settings = {"learning_starts": 100, "batch_size": 256, "device": "cpu", "seed": 0}
    model = library.SAC(
        "MlpPolicy", "HalfCheetah-v5", policy_kwargs={"net_arch": [256, 256]}, **settings
    )
    model.learn(100)
    if variant == "SB3":
        parameters = _size(model.actor) + _size(model.critic)
    else:
        states = model.policy.actor_state.params, model.policy.qf_state.params
        parameters = sum(leaf.size for leaf in importlib.import_module("jax").tree.leaves(states))
    return Subject(lambda count: model.learn(count, reset_num_timesteps=False), parameters)


def _prepared(network: Any, variant: str) -> Any:
    if variant != "eager":
        network.to(memory_format=torch.channels_last)
    return torch.compile(network, mode=_MODES[variant]) if variant in _MODES else network


def _laid_out(x: Any, variant: str) -> Any:
    return x if variant == "eager" else x.contiguous(memory_format=torch.channels_last)


def _size(network: Any) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


def _on_the_device(workload: Callable[[str], Subject], variant: str) -> Subject:
    if DEVICE == "cpu":
        return workload(variant)
    torch.set_default_device(DEVICE)
    torch.backends.cudnn.benchmark = True
    subject = workload(variant)

    def run(count: int) -> None:
        subject.run(count)
        torch.cuda.synchronize()

    return subject._replace(run=run)


if __name__ == "__main__":
    workloads = {
        "stylegan2": partial(stylegan2),
        "stylegan2-lazy": partial(stylegan2, lazy=True),
        "stylegan2-auto": partial(stylegan2, latent=64, base=512, widest=48),
        "unet": partial(unet),
        "sample-1": partial(sampling, batch=1),
        "sample-16": partial(sampling, batch=16),
        "sac": partial(sac),
    }
    serve(lambda: _on_the_device(workloads[sys.argv[1]], sys.argv[2]))
