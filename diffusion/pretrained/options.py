"""The config files of a diffusers model. An option is used, known to be idle, or refused."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Optional, TypeVar, Union

from pydantic import BaseModel, Field, PositiveInt, ValidationError

from diffusion.autoencoders.vae import Vae
from diffusion.networks.unet import UNet
from diffusion.processes.ddpm import Ddpm
from diffusion.recipe import Recipe
from nnabla_core import UserError
from nnabla_core.io import read_json

_Options = TypeVar("_Options", bound=BaseModel)

# diffusers' values -> ours
SCHEDULES: dict[str, Any] = {
    "linear": "linear",
    "scaled_linear": "scaled_linear",
    "squaredcos_cap_v2": "cosine",
}
PREDICTIONS: dict[str, Any] = {"epsilon": "epsilon", "sample": "x0", "v_prediction": "v"}
VARIANCES: dict[str, Any] = {
    "fixed_small": "small",
    "fixed_large": "large",
    "learned_range": "learned",
}

# Schedulers that sample one and the same DDPM, in three groups by their defaults.
_CLIPPING_SCHEDULERS = ("DDPM", "DDIM", "DDPMParallel", "DDIMParallel", "RePaint")
_LOW_BETA_SCHEDULERS = ("HeunDiscrete", "KDPM2Discrete", "KDPM2AncestralDiscrete", "DPMSolverSDE")
_OTHER_SCHEDULERS = (
    *("PNDM", "LMSDiscrete", "EulerDiscrete", "EulerAncestralDiscrete", "SASolver"),
    *("DPMSolverMultistep", "DPMSolverSinglestep", "DEISMultistep", "UniPCMultistep"),
)
# Options that do not alter what the model computes.
_IDLE = (
    *("_diffusers_version", "_name_or_path", "_use_default_values"),
    # The state of the EMA, which diffusers' training script saves among the U-Net's options.
    *("decay", "inv_gamma", "min_decay", "optimization_step", "power"),
    *("update_after_step", "use_ema_warmup"),
    # How a scheduler steps. Our own samplers take its place.
    *("steps_offset", "set_alpha_to_one", "skip_prk_steps", "eta", "tensor_format"),
    *("algorithm_type", "solver_order", "solver_type", "solver_p", "predict_x0", "tau_func"),
    *("predictor_order", "corrector_order", "disable_corrector", "noise_sampler_seed"),
    *("lower_order_final", "euler_at_final", "final_sigmas_type", "lambda_min_clipped"),
    *("use_karras_sigmas", "use_exponential_sigmas", "use_beta_sigmas", "use_lu_lambdas"),
    *("sigma_min", "sigma_max", "interpolation_type", "dynamic_thresholding_ratio"),
    *("flow_shift", "use_dynamic_shifting", "time_shift_type", "shift_terminal"),
)


class _UNetOptions(BaseModel, extra="forbid"):
    """The options of a UNet2DModel, with diffusers' defaults and the values that we implement."""

    class_name: Literal["UNet2DModel"] = Field("UNet2DModel", alias="_class_name")
    sample_size: Union[PositiveInt, tuple[PositiveInt, PositiveInt]]
    in_channels: PositiveInt = 3
    out_channels: int = 3
    block_out_channels: list[int] = [224, 448, 672, 896]
    down_block_types: list[str] = ["DownBlock2D", *["AttnDownBlock2D"] * 3]
    up_block_types: list[str] = [*["AttnUpBlock2D"] * 3, "UpBlock2D"]
    layers_per_block: int = 2
    add_attention: bool = True
    attention_head_dim: Optional[int] = 8
    norm_num_groups: int = 32
    attn_norm_num_groups: Optional[int] = None
    norm_eps: float = 1e-5
    dropout: float = 0.0
    downsample_padding: Literal[0, 1] = 1
    flip_sin_to_cos: bool = True
    freq_shift: Literal[0, 1] = 0
    time_embedding_dim: Optional[int] = None
    num_class_embeds: Optional[int] = None
    classes: Optional[list[str]] = Field(None, alias="_classes")  # only our exports name them
    act_fn: Literal["silu", "swish"] = "silu"
    center_input_sample: Literal[False] = False
    class_embed_type: None = None
    downsample_type: Literal["conv"] = "conv"
    upsample_type: Literal["conv"] = "conv"
    mid_block_scale_factor: float = Field(1, ge=1, le=1)
    mid_block_type: Literal["UNetMidBlock2D"] = "UNetMidBlock2D"
    num_train_timesteps: None = None
    resnet_time_scale_shift: Literal["default"] = "default"
    time_embedding_type: Literal["positional"] = "positional"


class _SchedulerOptions(BaseModel, extra="forbid"):
    """The options of a scheduler. None stands for a default that depends on its class."""

    class_name: str = Field("DDPMScheduler", alias="_class_name")
    num_train_timesteps: int = 1000
    beta_schedule: Literal["linear", "scaled_linear", "squaredcos_cap_v2"] = "linear"
    beta_start: Optional[float] = None
    beta_end: Optional[float] = None
    trained_betas: Optional[tuple[float, ...]] = None
    rescale_betas_zero_snr: bool = False
    prediction_type: Literal["epsilon", "sample", "v_prediction"] = "epsilon"
    variance_type: Literal[
        None, "fixed_small", "fixed_small_log", "fixed_large", "learned_range"
    ] = None
    timestep_spacing: Literal["leading", "trailing", "linspace"] = "leading"
    spacing: Literal[None, "quadratic"] = Field(None, alias="_spacing")  # from our exports
    clip_sample: Optional[bool] = None
    clip_sample_range: float = 1
    thresholding: bool = False
    sample_max_value: float = 1
    predict_epsilon: Literal[True] = True
    timestep_type: Literal["discrete"] = "discrete"
    use_flow_sigmas: Literal[False] = False


class _AutoencoderOptions(BaseModel, extra="forbid"):
    """The options of an AutoencoderKL or a VQModel. None is a default that depends on the class."""

    class_name: Literal["AutoencoderKL", "VQModel"] = Field(alias="_class_name")
    in_channels: Literal[1, 3, 4] = 3
    out_channels: int = 3
    block_out_channels: list[PositiveInt] = Field([64], min_length=1)
    down_block_types: list[Literal["DownEncoderBlock2D"]] = ["DownEncoderBlock2D"]
    up_block_types: list[Literal["UpDecoderBlock2D"]] = ["UpDecoderBlock2D"]
    layers_per_block: PositiveInt = 1
    norm_num_groups: PositiveInt = 32
    mid_block_add_attention: bool = True
    latent_channels: Optional[PositiveInt] = None
    use_quant_conv: bool = True
    use_post_quant_conv: bool = True
    num_vq_embeddings: PositiveInt = 256
    vq_embed_dim: Optional[PositiveInt] = None
    scaling_factor: float = Field(0.18215, gt=0)
    shift_factor: Optional[float] = None
    act_fn: Literal["silu", "swish"] = "silu"
    norm_type: Literal["group"] = "group"
    latents_mean: None = None
    latents_std: None = None
    # These do not alter what is computed.
    sample_size: Any = None
    force_upcast: bool = False
    lookup_from_codebook: bool = False


def read_autoencoder(path: Path, source: str) -> Vae.Config:
    """The keys that an autoencoder's config file describes."""
    options = _read(path, _AutoencoderOptions)
    if options.out_channels != options.in_channels:
        raise _refusal(path, "out_channels", options.out_channels, "it must equal in_channels")
    if any(width % options.norm_num_groups for width in options.block_out_channels):
        raise _refusal(
            path, "norm_num_groups", options.norm_num_groups, "it must divide each width"
        )
    is_quantised = options.class_name == "VQModel"
    return Vae.Config(
        name="vae",
        pretrained=source,
        image_channels=options.in_channels,
        widths=tuple(options.block_out_channels),
        blocks=options.layers_per_block,
        groups=options.norm_num_groups,
        middle_attention=options.mid_block_add_attention,
        channels=options.latent_channels or (3 if is_quantised else 4),
        mixes=(options.use_quant_conv, options.use_post_quant_conv),
        codebook=options.num_vq_embeddings if is_quantised else 0,
        codebook_channels=options.vq_embed_dim,
        scale=options.scaling_factor,
        shift=options.shift_factor or 0.0,
    )


def read_recipe(unet_file: Path, scheduler_file: Path, latent: Vae.Config | None) -> Recipe:
    """The recipe that the config files of a U-Net and its scheduler describe, on any `latent`."""
    unet = _read(unet_file, _UNetOptions)
    try:
        network = _network(unet, unet_file)
        process = _process(_read(scheduler_file, _SchedulerOptions), scheduler_file)
    except ValidationError as error:
        first = error.errors()[0]
        raise UserError(
            f"{unet_file} or {scheduler_file} gives {first['input']!r:.80} for "
            f"{'.'.join(map(str, first['loc']))}: {first['msg']}."
        ) from None
    size = unet.sample_size
    shape = (unet.in_channels, *(size if isinstance(size, tuple) else (size, size)))
    problem = network.problem(shape)
    if problem is not None:
        raise UserError(f"{unet_file} describes no network that can be built: {problem}.")
    outputs = unet.in_channels * (2 if process.variance == "learned" else 1)
    if unet.out_channels != outputs:
        reason = f"the scheduler's variance_type needs {outputs}"
        raise _refusal(unet_file, "out_channels", unet.out_channels, reason)

    labels = unet.num_class_embeds or 0
    classes = tuple(unet.classes or map(str, range(labels)))
    recipe = Recipe(shape, network, process, classes, labels > len(classes), process.clip)
    channels = (1, 3, 4) if latent is None else (latent.codebook_channels or latent.channels,)
    if unet.in_channels not in channels:
        raise _refusal(unet_file, "in_channels", unet.in_channels, f"it must be among {channels}")
    if latent is None:
        return recipe
    image_shape = (latent.image_channels, *(side * latent.cell for side in shape[1:]))
    return replace(recipe, shape=image_shape, latent=latent)


def _read(path: Path, options: type[_Options]) -> _Options:
    values = {key: value for key, value in read_json(path).items() if key not in _IDLE}
    try:
        return options.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        key = str(first["loc"][0])
        reason = first["msg"].replace("Input", "it")
        if first["type"] == "extra_forbidden":
            reason = "the option is unknown here"
        raise _refusal(path, key, values.get(key), reason) from None


def _refusal(path: Path, key: str, value: Any, reason: str) -> UserError:
    return UserError(f"Cannot load {path}: {key}={value!r:.80} is not implemented; {reason}.")


def _network(unet: _UNetOptions, path: Path) -> UNet.Config:
    down = unet.down_block_types
    network = UNet.Config(
        name="unet",
        widths=tuple(unet.block_out_channels),
        blocks=unet.layers_per_block,
        attention=tuple(level for level, name in enumerate(down) if name.startswith("Attn")),
        middle_attention=unet.add_attention,
        head_size=unet.attention_head_dim,
        groups=unet.norm_num_groups,
        norm_eps=unet.norm_eps,
        dropout=unet.dropout,
        down_padding=unet.downsample_padding,
        cosines_first=unet.flip_sin_to_cos,
        frequency_shift=unet.freq_shift,
    )
    implied = {
        **block_types(network),
        "attn_norm_num_groups": network.groups,
        "time_embedding_dim": 4 * network.widths[0],
    }
    for key, value in implied.items():
        if getattr(unet, key) not in (None, value):
            raise _refusal(path, key, getattr(unet, key), f"here only {value} is")
    return network


def block_types(network: UNet.Config) -> dict[str, list[str]]:
    """diffusers' names for the levels of our U-Net, on the way down and up."""
    kinds = ["Attn" if level in network.attention else "" for level in range(len(network.widths))]
    return {
        "down_block_types": [f"{kind}DownBlock2D" for kind in kinds],
        "up_block_types": [f"{kind}UpBlock2D" for kind in reversed(kinds)],
    }


def _process(scheduler: _SchedulerOptions, path: Path) -> Ddpm.Config:
    kind = scheduler.class_name.removesuffix("Scheduler")
    if kind not in (*_CLIPPING_SCHEDULERS, *_LOW_BETA_SCHEDULERS, *_OTHER_SCHEDULERS):
        raise _refusal(path, "_class_name", scheduler.class_name, "it must sample a plain DDPM")

    schedule: Any = "listed" if scheduler.trained_betas else SCHEDULES[scheduler.beta_schedule]
    first, last = (0.00085, 0.012) if kind in _LOW_BETA_SCHEDULERS else (1e-4, 0.02)
    betas = scheduler.trained_betas or (scheduler.beta_start or first, scheduler.beta_end or last)

    # Thresholding at 1 is clipping.
    clip = kind in _CLIPPING_SCHEDULERS if scheduler.clip_sample is None else scheduler.clip_sample
    clip = clip or scheduler.thresholding
    limit = "sample_max_value" if scheduler.thresholding else "clip_sample_range"
    if clip and getattr(scheduler, limit) != 1:
        raise _refusal(path, limit, getattr(scheduler, limit), "only 1 is")

    # diffusers writes its default spacing into every file, so that is not the author's choice.
    usual = ("leading",) if kind in _CLIPPING_SCHEDULERS else ("leading", "linspace")
    spacing: Any = scheduler.timestep_spacing
    if spacing in usual or (spacing == "linspace" and scheduler.spacing):
        spacing = "quadratic"
    return Ddpm.Config(
        name="ddpm",
        timesteps=scheduler.num_train_timesteps,
        schedule=schedule,
        betas=None if schedule == "cosine" else betas,  # nor does diffusers use them there
        zero_terminal_snr=scheduler.rescale_betas_zero_snr,
        prediction=PREDICTIONS[scheduler.prediction_type],
        variance=VARIANCES.get(str(scheduler.variance_type), "small"),
        spacing=spacing,
        clip=clip,
    )
