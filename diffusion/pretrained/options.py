"""Read the config files of a diffusers model. An option is used, known to be idle, or refused."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from diffusion.networks.unet import UNet
from diffusion.processes.ddpm import Ddpm
from diffusion.recipe import Recipe
from nnabla_core import UserError
from nnabla_core.io import read_json

# Options with only these values implemented. The first is what diffusers assumes if it is absent.
_UNET_FIXED: dict[str, tuple[Any, ...]] = {
    "_class_name": ("UNet2DModel",),
    "act_fn": ("silu", "swish"),
    "center_input_sample": (False,),
    "class_embed_type": (None,),
    "downsample_type": ("conv",),
    "mid_block_scale_factor": (1,),
    "mid_block_type": ("UNetMidBlock2D",),
    "num_train_timesteps": (None,),
    "resnet_time_scale_shift": ("default",),
    "time_embedding_type": ("positional",),
    "upsample_type": ("conv",),
}
_SCHEDULER_FIXED: dict[str, tuple[Any, ...]] = {
    "predict_epsilon": (True,),
    "timestep_type": ("discrete",),
    "use_flow_sigmas": (False,),
}
# Schedulers that sample one and the same DDPM, in three groups by their defaults.
_CLIPPING_SCHEDULERS = ("DDPM", "DDIM", "DDPMParallel", "DDIMParallel", "RePaint")
_SCHEDULERS_WITH_LOW_BETAS = (
    "HeunDiscrete",
    "KDPM2Discrete",
    "KDPM2AncestralDiscrete",
    "DPMSolverSDE",
)
_OTHER_SCHEDULERS = (
    *("PNDM", "LMSDiscrete", "EulerDiscrete", "EulerAncestralDiscrete", "SASolver"),
    *("DPMSolverMultistep", "DPMSolverSinglestep", "DEISMultistep", "UniPCMultistep"),
)
# How those schedulers step, which says nothing about the model. Our own samplers take their place.
_SAMPLER_OPTIONS = (
    *("steps_offset", "set_alpha_to_one", "skip_prk_steps", "eta", "tensor_format"),
    *("algorithm_type", "solver_order", "solver_type", "solver_p", "predict_x0", "tau_func"),
    *("predictor_order", "corrector_order", "disable_corrector", "noise_sampler_seed"),
    *("lower_order_final", "euler_at_final", "final_sigmas_type", "lambda_min_clipped"),
    *("use_karras_sigmas", "use_exponential_sigmas", "use_beta_sigmas", "use_lu_lambdas"),
    *("sigma_min", "sigma_max", "interpolation_type", "dynamic_thresholding_ratio"),
    *("flow_shift", "use_dynamic_shifting", "time_shift_type", "shift_terminal"),
)
# Keys that do not alter what the model computes.
_IGNORED = (
    *("_diffusers_version", "_name_or_path", "_use_default_values"),
    # The state of the EMA, which diffusers' training script saves among the U-Net's options.
    *("decay", "inv_gamma", "min_decay", "optimization_step", "power"),
    *("update_after_step", "use_ema_warmup"),
    *_SAMPLER_OPTIONS,
)
# diffusers' values -> ours
SCHEDULES: dict[str, Any] = {
    "linear": "linear",
    "scaled_linear": "scaled_linear",
    "squaredcos_cap_v2": "cosine",
}
PREDICTIONS: dict[str, Any] = {"epsilon": "epsilon", "sample": "x0", "v_prediction": "v"}
VARIANCES: dict[Any, Any] = {
    "fixed_small": "small",
    "fixed_small_log": "small",
    None: "small",
    "fixed_large": "large",
    "learned_range": "learned",
}


class _ConfigFile:
    """A config file, from which each option is taken once."""

    def __init__(self, path: Path, fixed: dict[str, tuple[Any, ...]]) -> None:
        self.path = path
        self.left = read_json(path)
        for key in _IGNORED:
            self.left.pop(key, None)
        for key, values in fixed.items():
            self.choose(key, *values)

    def take(self, key: str, default: Any) -> Any:
        """The value of an option, or diffusers' default for it."""
        return self.left.pop(key, default)

    def choose(self, key: str, *implemented: Any) -> Any:
        """The value of an option that must be one of these, of which the first is the default."""
        value = self.take(key, implemented[0])
        if value not in implemented:
            raise self.refusal(key, value, f"only {' or '.join(map(repr, implemented))} is")
        return value

    def finish(self) -> None:
        """Refuse any option that nothing has taken."""
        for key, value in self.left.items():
            raise self.refusal(key, value, "the option is unknown here")

    def refusal(self, key: str, value: Any, reason: str) -> UserError:
        """The error for an option whose value is not implemented."""
        return UserError(
            f"{self.path}: {key}={value!r:.80} is not implemented; {reason}. "
            "This model cannot be loaded."
        )


def read_recipe(unet_file: Path, scheduler_file: Path) -> Recipe:
    """The recipe that the config files of a U-Net and its scheduler describe."""
    unet = _ConfigFile(unet_file, _UNET_FIXED)
    scheduler = _ConfigFile(scheduler_file, _SCHEDULER_FIXED)
    try:
        process = _process(scheduler)
        classes, null_class = _labels(unet)
        recipe = Recipe(_shape(unet), _network(unet), process, classes, null_class, process.clip)
    except ValidationError as error:
        first = error.errors()[0]
        raise UserError(
            f"{unet_file} or {scheduler_file} gives {first['input']!r:.80} for "
            f"{'.'.join(map(str, first['loc']))}: {first['msg']}."
        ) from None
    except TypeError as error:
        raise UserError(
            f"{unet_file} or its scheduler has a value of the wrong type ({error})."
        ) from None
    outputs = recipe.make_process().output_channels
    stated = unet.take("out_channels", 3)
    if stated != outputs:
        raise unet.refusal("out_channels", stated, f"the scheduler's variance_type needs {outputs}")
    unet.finish()
    scheduler.finish()
    problem = recipe.network.problem(recipe.shape)
    if problem is not None:
        raise UserError(f"{unet_file} describes no network that can be built: {problem}.")
    return recipe


def _network(unet: _ConfigFile) -> UNet.Config:
    widths = unet.take("block_out_channels", [224, 448, 672, 896])
    down = unet.take("down_block_types", ["DownBlock2D", *["AttnDownBlock2D"] * 3])
    if len(down) != len(widths) or not set(down) <= {"DownBlock2D", "AttnDownBlock2D"}:
        raise unet.refusal("down_block_types", down, "each must be DownBlock2D or AttnDownBlock2D")
    up = unet.take("up_block_types", [*["AttnUpBlock2D"] * 3, "UpBlock2D"])
    if up != [name.replace("Down", "Up") for name in reversed(down)]:
        raise unet.refusal("up_block_types", up, "they must mirror down_block_types")
    groups = unet.take("norm_num_groups", 32)
    if groups is None:
        raise unet.refusal("norm_num_groups", groups, "it must be a number")
    network = UNet.Config(
        name="unet",
        widths=widths,
        blocks=unet.take("layers_per_block", 2),
        attention=tuple(level for level, name in enumerate(down) if name.startswith("Attn")),
        middle_attention=unet.take("add_attention", True),
        head_size=unet.take("attention_head_dim", 8),
        groups=groups,
        norm_eps=unet.take("norm_eps", 1e-5),
        dropout=unet.take("dropout", 0.0),
        down_padding=unet.choose("downsample_padding", 1, 0),
        cosines_first=unet.take("flip_sin_to_cos", True),
        frequency_shift=unet.choose("freq_shift", 0, 1),
    )
    unet.choose("attn_norm_num_groups", None, groups)
    unet.choose("time_embedding_dim", None, 4 * widths[0])
    return network


def _shape(unet: _ConfigFile) -> tuple[int, ...]:
    size = unet.take("sample_size", None)
    sides = size if isinstance(size, list) else [size, size]
    if len(sides) != 2 or not all(isinstance(side, int) and side > 0 for side in sides):
        raise unet.refusal("sample_size", size, "it must be a number of pixels, or two")
    return unet.choose("in_channels", 3, 1, 4), *sides


def _labels(unet: _ConfigFile) -> tuple[tuple[str, ...], bool]:
    """(the classes; whether one more label is "any class"). Only our exports hold names."""
    count = unet.take("num_class_embeds", None) or 0
    names = unet.take("_classes", range(count))
    if not 0 <= count - len(names) <= 1:
        raise unet.refusal("_classes", names, f"they do not fit num_class_embeds={count}")
    return tuple(map(str, names)), count > len(names)


def _process(scheduler: _ConfigFile) -> Ddpm.Config:
    known = (*_CLIPPING_SCHEDULERS, *_SCHEDULERS_WITH_LOW_BETAS, *_OTHER_SCHEDULERS)
    kind = scheduler.choose("_class_name", *(f"{name}Scheduler" for name in known))
    kind = kind.removesuffix("Scheduler")

    first, last = (0.00085, 0.012) if kind in _SCHEDULERS_WITH_LOW_BETAS else (1e-4, 0.02)
    ends = (scheduler.take("beta_start", first), scheduler.take("beta_end", last))
    betas = scheduler.take("trained_betas", None)
    if betas is None:
        schedule = SCHEDULES[scheduler.choose("beta_schedule", *SCHEDULES)]
        betas = None if schedule == "cosine" else ends  # nor does diffusers use them there
    else:
        scheduler.take("beta_schedule", None)
        schedule = "listed"
    return Ddpm.Config(
        name="ddpm",
        timesteps=scheduler.take("num_train_timesteps", 1000),
        schedule=schedule,
        betas=betas,
        zero_terminal_snr=scheduler.choose("rescale_betas_zero_snr", False, True),
        prediction=PREDICTIONS[scheduler.choose("prediction_type", *PREDICTIONS)],
        variance=VARIANCES[scheduler.choose("variance_type", *VARIANCES)],
        spacing=_spacing(scheduler, kind),
        clip=_clips(scheduler, kind),
    )


def _spacing(scheduler: _ConfigFile, kind: str) -> Any:
    """The spacing that the model's author chose, or ours if the file has diffusers' default."""
    spacing = scheduler.choose("timestep_spacing", "leading", "trailing", "linspace")
    # diffusers writes its default into every file: "leading", which starts below the last time,
    # or for its solvers "linspace". Our exports write "linspace" for quadratic, which it lacks.
    is_quadratic = scheduler.take("_spacing", None) == "quadratic"
    is_default = spacing == "linspace" and (is_quadratic or kind not in _CLIPPING_SCHEDULERS)
    return "quadratic" if spacing == "leading" or is_default else spacing


def _clips(scheduler: _ConfigFile, kind: str) -> bool:
    """Whether the predicted image is clipped to [-1, 1]. Thresholding at 1 is the same."""
    clips = bool(scheduler.take("clip_sample", kind in _CLIPPING_SCHEDULERS))
    thresholds = bool(scheduler.take("thresholding", False))
    limits = {key: scheduler.take(key, 1) for key in ("clip_sample_range", "sample_max_value")}
    key = "sample_max_value" if thresholds else "clip_sample_range"
    if (clips or thresholds) and limits[key] != 1:
        raise scheduler.refusal(key, limits[key], "only 1 is")
    return clips or thresholds
