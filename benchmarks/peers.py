"""The peers' side of each workload, in their own Python. WORKLOAD VARIANT CHECKOUT [DEVICE]"""

from __future__ import annotations

import importlib
import itertools
import sys
import tempfile
from functools import partial
from types import ModuleType
from typing import Any, Callable

import torch

from benchmarks.nvidia_gan import NvidiaGan, Phase
from benchmarks.resnet_peer import resnet20
from benchmarks.worker import Subject, serve

BATCH = 16
SIZE = 32
DEVICE = sys.argv[4] if len(sys.argv) > 4 else "cpu"
# Of torch.compile.
_MODES = {
    "compiled": "default",
    "bfloat16-compiled": "default",
    "cuda-graphs": "reduce-overhead",
    "bfloat16-cuda-graphs": "reduce-overhead",
}


def stylegan2(
    variant: str,
    lazy: bool = False,
    size: int = SIZE,
    latent: int = 128,
    base: int = 4096,
    widest: int = 128,
) -> Subject:
    """NVIDIA's networks and loss. `lazy` adds both regularisers."""
    gan = NvidiaGan(sys.argv[3], size, latent, base, widest, rate=0.0025, device=DEVICE)
    G = gan.G
    D = gan.D
    if DEVICE != "cpu":
        _choose_nvidias_kernels(variant)
    for block in [*G.modules(), *D.modules()]:
        if hasattr(block, "channels_last"):  # NVIDIA's blocks convert their inputs themselves
            block.channels_last = variant != "eager" and block.resolution > 4
    if "float16" in variant:
        half = torch.bfloat16 if "bfloat16" in variant else torch.float16
        _use_16_bits([*G.modules(), *D.modules()], half)
        variant = variant.removeprefix("bfloat16-") if variant in _MODES else "channels-last"
    main = gan.loss(_prepared(G.synthesis, variant), _prepared(D, variant), r1_gamma=0, pl_weight=0)
    phases = [Phase("Gmain", main), Phase("Dmain", main)]
    if lazy:  # torch.compile has no second derivatives
        second_order = gan.loss(G.synthesis, D, r1_gamma=1, pl_weight=2)
        phases += [Phase("Greg", second_order, 4), Phase("Dreg", second_order, 16)]
    real = torch.randn(BATCH, 3, size, size, device=DEVICE)
    iterations = itertools.count()

    def run(count: int) -> None:
        for iteration in itertools.islice(iterations, count):
            gan.update(phases, iteration, real, average_share=0.01)

    return Subject(run, _size(G) + _size(D))


def _use_16_bits(blocks: list[Any], half: Any) -> None:
    """NVIDIA's own mixed precision, with this type for float16. Its assertions refuse autocast."""
    networks: Any = importlib.import_module("training.networks")
    networks.torch = ModuleType("torch")
    vars(networks.torch).update(vars(torch), float16=half)
    for block in blocks:
        if hasattr(block, "use_fp16"):
            block.use_fp16 = block.resolution > 4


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


def unet(variant: str, size: int = SIZE, batch: int = BATCH, **settings: Any) -> Subject:
    """Training diffusers' U-Net, with a weight average."""
    import diffusers

    usual = {
        "block_out_channels": (64, 128, 128),
        "layers_per_block": 1,
        "down_block_types": ("DownBlock2D",) * 3,
        "up_block_types": ("UpBlock2D",) * 3,
        "add_attention": False,
    }
    network = diffusers.UNet2DModel(size, **{**usual, **settings}).to(DEVICE)
    forward = _prepared(network, variant)
    scheduler = diffusers.DDPMScheduler()
    average = [parameter.detach().clone() for parameter in network.parameters()]
    solver = torch.optim.Adam(network.parameters(), 2e-4, fused=True)
    real = torch.randn(batch, 3, size, size, device=DEVICE)

    def run(count: int) -> None:
        for _ in range(count):
            torch.compiler.cudagraph_mark_step_begin()
            noise = torch.randn_like(real)
            t = torch.randint(1000, (batch,), device=DEVICE)
            prediction = forward(_laid_out(scheduler.add_noise(real, noise, t), variant), t).sample
            solver.zero_grad()
            torch.nn.functional.mse_loss(prediction.float(), noise).backward()
            solver.step()
            torch._foreach_lerp_(average, [p.detach() for p in network.parameters()], 0.01)

    return Subject(run, _size(network))


def sampling(variant: str, batch: int) -> Subject:
    """DDIM steps of a pretrained model, in diffusers."""
    import diffusers

    network = diffusers.UNet2DModel.from_pretrained("google/ddpm-cifar10-32").eval()
    is_exported = variant.startswith(("onnxruntime", "OpenVINO"))
    forward = _exported(network, variant, batch) if is_exported else _prepared(network, variant)
    scheduler = diffusers.DDIMScheduler()

    def run(steps: int) -> None:
        scheduler.set_timesteps(steps)
        with torch.inference_mode():
            x = torch.randn(batch, 3, SIZE, SIZE)
            for t in scheduler.timesteps:
                noise = forward(x, t) if is_exported else forward(_laid_out(x, variant), t).sample
                x = scheduler.step(noise.float(), t, x).prev_sample

    return Subject(run, _size(network))


def _exported(network: Any, variant: str, batch: int) -> Any:
    """The network as an ONNX file, run by onnxruntime or OpenVINO."""
    names = ["x", "t"]
    example = (torch.randn(batch, 3, SIZE, SIZE), torch.tensor([500]))
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/network.onnx"
        torch.onnx.export(network, example, path, input_names=names, dynamo=False)
        if variant == "onnxruntime":
            session = importlib.import_module("onnxruntime").InferenceSession(path)
            run = partial(session.run, None)
        else:
            hint = {"INFERENCE_PRECISION_HINT": "bf16" if "bfloat16" in variant else "f32"}
            run = importlib.import_module("openvino").Core().compile_model(path, "CPU", hint)
    return lambda x, t: torch.from_numpy(run({"x": x.numpy(), "t": t.numpy().reshape(1)})[0])


def resnet(variant: str) -> Subject:
    """Training ResNet-20 with momentum."""
    network = resnet20()
    forward = _prepared(network, variant)
    solver = torch.optim.SGD(network.parameters(), 0.01, momentum=0.9)
    images = _laid_out(torch.randn(64, 3, SIZE, SIZE), variant)
    labels = torch.randint(10, (64,))

    def run(count: int) -> None:
        for _ in range(count):
            solver.zero_grad()
            torch.nn.functional.cross_entropy(forward(images).float(), labels).backward()
            solver.step()

    return Subject(run, _size(network))


def muon(_: str) -> Subject:
    """PyTorch's Muon, which always works in bfloat16, on 16 matrices."""
    layers = torch.nn.ModuleList(torch.nn.Linear(384, 384, bias=False) for _ in range(16))
    solver = torch.optim.Muon(layers.parameters(), 0.001)
    x = torch.randn(8, 384)

    def run(count: int) -> None:
        for _ in range(count):
            solver.zero_grad()
            torch.stack([layer(x).square().mean() for layer in layers]).sum().backward()
            solver.step()

    return Subject(run, _size(layers))


def dinov2(variant: str) -> Subject:
    """The features of 8 pictures, in transformers."""
    transformers = importlib.import_module("transformers")
    network = transformers.AutoModel.from_pretrained("facebook/dinov2-small").eval()
    forward = torch.inference_mode()(_prepared(network, variant))
    images = torch.randn(8, 3, 224, 224)
    return Subject(lambda count: [forward(images) for _ in range(count)], _size(network))


def sac(
    variant: str, actor: int = 256, critic: int = 256, batch: int = 256, delay: int = 1
) -> Subject:
    """SAC in Stable-Baselines3 or SBX."""
    library = importlib.import_module({"SB3": "stable_baselines3", "SBX": "sbx"}[variant])
    settings = {"learning_starts": 100, "batch_size": batch, "device": "cpu", "seed": 0}
    if variant == "SBX":  # Stable-Baselines3's SAC has no such setting
        settings["policy_delay"] = delay
    widths = {"net_arch": {"pi": [actor] * 2, "qf": [critic] * 2}}
    model = library.SAC("MlpPolicy", "HalfCheetah-v5", policy_kwargs=widths, **settings)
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
    forward = torch.compile(network, mode=_MODES[variant]) if variant in _MODES else network
    return torch.autocast(DEVICE, torch.bfloat16)(forward) if "bfloat16" in variant else forward


def _laid_out(x: Any, variant: str) -> Any:
    return x if variant == "eager" else x.contiguous(memory_format=torch.channels_last)


def _size(network: Any) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


def _on_the_device(workload: Callable[[str], Subject], variant: str) -> Subject:
    if DEVICE == "cpu":
        return workload(variant)
    torch.backends.cudnn.benchmark = True
    subject = workload(variant)

    def run(count: int) -> None:
        subject.run(count)
        torch.cuda.synchronize()

    return subject._replace(run=run)


if __name__ == "__main__":
    workloads: dict[str, Callable[[str], Subject]] = {
        "stylegan2": partial(stylegan2),
        "stylegan2-lazy": partial(stylegan2, lazy=True),
        "stylegan2-auto": partial(stylegan2, latent=64, base=512, widest=48),
        "stylegan2-256": partial(stylegan2, size=256, latent=512, base=16384, widest=512),
        "unet": partial(unet),
        "unet-cifar10": partial(
            unet,
            batch=128,
            block_out_channels=(128, 256, 256, 256),
            layers_per_block=2,
            down_block_types=("DownBlock2D", "AttnDownBlock2D", "DownBlock2D", "DownBlock2D"),
            up_block_types=("UpBlock2D", "UpBlock2D", "AttnUpBlock2D", "UpBlock2D"),
            add_attention=True,
            attention_head_dim=256,
            dropout=0.1,
        ),
        "sample-1": partial(sampling, batch=1),
        "sample-16": partial(sampling, batch=16),
        "unet-64": partial(
            unet,
            size=64,
            batch=6,
            block_out_channels=(48, 80, 160),
            norm_num_groups=16,
            down_block_types=("DownBlock2D", "DownBlock2D", "AttnDownBlock2D"),
            up_block_types=("AttnUpBlock2D", "UpBlock2D", "UpBlock2D"),
            add_attention=True,
            attention_head_dim=32,
        ),
        "resnet20": resnet,
        "muon": muon,
        "dinov2": dinov2,
        "sac": sac,
        "sac-auto": partial(sac, actor=64, critic=128, batch=128, delay=2),
    }
    serve(lambda: _on_the_device(workloads[sys.argv[1]], sys.argv[2]))
