"""Translate the config files of a diffusers model. Every key is used, or checked, or refused."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from diffusion.networks.unet import UNet
from diffusion.processes.ddpm import Ddpm
from diffusion.recipe import Recipe
from nnabla_core import UserError
from nnabla_core.io import read_json, warn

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
    "_class_name": ("DDPMScheduler", "DDIMScheduler"),
    "clip_sample_range": (1,),
    "predict_epsilon": (True,),
    "rescale_betas_zero_snr": (False,),
    "set_alpha_to_one": (True,),
    "steps_offset": (0,),
    "tensor_format": ("pt", "np"),
    "thresholding": (False,),
    "trained_betas": (None,),
}
# Keys that do not alter what the model computes.
_IGNORED = (
    *("_diffusers_version", "_name_or_path", "_use_default_values"),
    # The state of the EMA, which diffusers' training script saves among the U-Net's options.
    *("decay", "inv_gamma", "min_decay", "optimization_step", "power"),
    *("update_after_step", "use_ema_warmup"),
    # These act only with `thresholding`, which is refused.
    *("dynamic_thresholding_ratio", "sample_max_value"),
)
# diffusers' values -> ours
SCHEDULES: dict[str, Any] = {
    "linear": "linear",
    "scaled_linear": "scaled_linear",
    "squaredcos_cap_v2": "cosine",
}
PREDICTIONS: dict[str, Any] = {"epsilon": "epsilon", "sample": "x0", "v_prediction": "v"}
VARIANCES: dict[str, Any] = {
    "fixed_small": "small",
    "fixed_small_log": "small",
    "fixed_large": "large",
    "learned_range": "learned",
}


class Options:
    """One config file, from which each option is taken once."""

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
    unet = Options(unet_file, _UNET_FIXED)
    scheduler = Options(scheduler_file, _SCHEDULER_FIXED)
    try:
        recipe = Recipe(
            network=_network(unet),
            shape=_shape(unet),
            classes=tuple(map(str, range(unet.take("num_class_embeds", None) or 0))),
            process=_process(scheduler),
            clip=scheduler.choose("clip_sample", True, False),
            spacing=_spacing(scheduler),
        )
    except ValidationError as error:
        first = error.errors()[0]
        raise UserError(
            f"{unet_file} or {scheduler_file} gives {first['input']!r:.80} for our "
            f"{'.'.join(map(str, first['loc']))}: {first['msg']}."
        ) from None
    except TypeError as error:
        raise UserError(f"{unet_file} has a value of the wrong type ({error}).") from None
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


def _network(unet: Options) -> UNet.Config:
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


def _shape(unet: Options) -> tuple[int, ...]:
    size = unet.take("sample_size", None)
    sides = size if isinstance(size, list) else [size, size]
    if len(sides) != 2 or not all(isinstance(side, int) and side > 0 for side in sides):
        raise unet.refusal("sample_size", size, "it must be a number of pixels, or two")
    return unet.choose("in_channels", 3, 1, 4), *sides


def _process(scheduler: Options) -> Ddpm.Config:
    schedule = SCHEDULES[scheduler.choose("beta_schedule", *SCHEDULES)]
    betas = (scheduler.take("beta_start", 1e-4), scheduler.take("beta_end", 0.02))
    return Ddpm.Config(
        name="ddpm",
        timesteps=scheduler.take("num_train_timesteps", 1000),
        schedule=schedule,
        betas=None if schedule == "cosine" else betas,  # nor does diffusers use them there
        prediction=PREDICTIONS[scheduler.choose("prediction_type", *PREDICTIONS)],
        variance=VARIANCES[scheduler.choose("variance_type", *VARIANCES)],
    )


def _spacing(scheduler: Options) -> Any:
    spacing = scheduler.choose("timestep_spacing", None, "trailing", "linspace", "leading")
    if spacing != "leading":
        return spacing
    # diffusers writes this, its default, into every file, so refusing it would refuse them all.
    warn(
        f"{scheduler.path}: timestep_spacing='leading' is not used, because it starts below the "
        "last time. The key `times` takes any list of times."
    )
    return None
