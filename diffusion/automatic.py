"""The settings that the key `auto` chooses from the pictures, the machine and the time."""

from __future__ import annotations

from diffusion.config import DiffusionConfig
from diffusion.pretrained.files import pretrained_weights
from nnabla_core.run import Choices, PictureBudget

# By the least work for 32 x 32 pixels, in minutes: (codes, the decoder's widest, the decoder's
# batch, the network's width).
_RECIPES = {0: (48, 64, 8, 128), 2: (96, 96, 8, 256), 60: (192, 192, 32, 512)}
# By the least number of pictures: the widest network that does not simply learn their codes.
_WIDEST_NETWORKS = {0: 64, 800: 128, 3000: 256, 20_000: 512}
# By the least work: (the U-Net's first widths, the batch, the learning rate).
_CONDITIONED = {
    0: ((16, 32, 64), 16, 0.004),
    15: ((32, 64, 128), 16, 0.002),
    120: ((64, 128, 128), 32, 0.001),
}
_GUIDED = ("attributes", "captions")
_SMALLEST_GRID = 8
_FEW_PICTURES = 3000
_WORK_FOR_PIXELS = 1500
_FOR_TEXTURES = {"latent.moment_weight": 2, "latent.pixel_weight": 0.5, "train.batch_size": 128}
_ON_PIXELS = {
    "latent": "none",
    "model.name": "unet",
    "model.widths": [128, 256, 256],
    "process": "edm",
    "train.optimizer": "adam",
    "train.learning_rate": 0.0005,
    "train.batch_size": 128,
    "train.warm_up": 1000,
    "train.ema_ramp": 0.05,
}
_PRETRAINED = "google/ddpm-cifar10-32"
_PRETRAINED_SIZE = (32, 32)
_WORK_TO_FINE_TUNE = 5
_FINE_TUNING = {
    "latent": "none",
    "process": "ddpm",
    "model.name": "unet",
    "model.guidance": 1.25,
    "train.optimizer": "adam",
    "train.learning_rate": 0.0002,
    "train.batch_size": 8,
    "eval.samples": 16,  # they are slow to draw
    "eval.steps": 8,
    "run.keep_checkpoints": 2,  # each has over half a gigabyte
}
_FOR_CONDITIONS = {
    "latent": "none",
    "model.name": "unet",
    "process.logit_mean": -1.2,  # conditions matter most where the noise hides the picture
    "eval.samples": 32,  # as many as the sheet of conditions, so one sampler is compiled
    "eval.sampler": "ode",
    "eval.steps": 8,
}


def choose_settings(choices: Choices[DiffusionConfig]) -> None:
    """Choose the design and the sizes that suit the pictures and the budget."""
    config = choices.config
    budget = choices.choose_for_pictures(config.data)
    pictures, height, width, work = budget
    fine_tunes = _suits_fine_tuning(choices, budget)
    if pictures.is_transparent and not fine_tunes:
        choices.choose({"data.channels": 4}, "most pictures are transparent")
    # A caption or a number may tell left from right.
    if pictures.count < _FEW_PICTURES and set(config.conditions) <= {"paired"}:
        choices.choose({"train.mirror": True}, f"{pictures.count:,} pictures are few")

    guidance = {f"conditions.{name}.guidance": 2 for name in config.conditions if name in _GUIDED}
    choices.choose(guidance, "guided samples obey more often")
    if "paired" in config.conditions and len(config.conditions) > 1:
        reason = "beside a partner, a network has little need to learn the other conditions"
        choices.choose({"conditions.paired.own_dropout": 0.6}, reason)

    if fine_tunes:
        reason = f"a pretrained network draws best after {choices.budget}"
        choices.choose({**_FINE_TUNING, "model.pretrained": _PRETRAINED}, reason)
    elif _has_own_design(config):
        _choose_for_codes(choices, budget)
    elif work >= _WORK_FOR_PIXELS and height % 4 == width % 4 == 0:
        choices.choose(_ON_PIXELS, f"{choices.budget} can train a U-Net on the pixels")
    elif config.conditions:
        _choose_for_conditions(choices, budget)
    else:
        _choose_for_codes(choices, budget)


def _has_own_design(config: DiffusionConfig) -> bool:
    """Whether the user gave a key of the autoencoder, the network or the process."""
    model_keys = config.model.model_fields_set - {"conditional", "dropout", "guidance"}
    has_own_model = any(config.was_given(f"model.{key}") for key in model_keys)
    return has_own_model or config.was_given("latent") or config.was_given("process")


def _suits_fine_tuning(choices: Choices[DiffusionConfig], budget: PictureBudget) -> bool:
    """Whether to start from the pretrained U-Net, which knows no class or other condition."""
    config = choices.so_far()
    is_plain = not (config.conditions or config.model.conditional or config.data.channels in (1, 4))
    fits = (budget.height, budget.width) == _PRETRAINED_SIZE
    has_time = _WORK_TO_FINE_TUNE <= budget.work < _WORK_FOR_PIXELS
    if not (is_plain and fits and has_time) or _has_own_design(choices.config):
        return False
    return choices.can_fetch(lambda: pretrained_weights(_PRETRAINED))


def _choose_for_conditions(choices: Choices[DiffusionConfig], budget: PictureBudget) -> None:
    """A small U-Net on the pixels."""
    choices.choose(_FOR_CONDITIONS, "a U-Net on the pixels obeys conditions best")
    first_widths, batch, rate = choices.row(_CONDITIONED, budget.work)
    levels = 1 + _halvings(budget.height, budget.width, _SMALLEST_GRID)
    widths = [first_widths[min(level, len(first_widths) - 1)] for level in range(levels)]
    sizes = {"model.widths": widths, "train.batch_size": batch, "train.learning_rate": rate}
    choices.choose(sizes, f"as large as {choices.budget} can train")


def _choose_for_codes(choices: Choices[DiffusionConfig], budget: PictureBudget) -> None:
    """The sizes of the principal components' decoder and of the dense network, if they are used."""
    config = choices.config
    pictures, height, width, work = budget
    codes, decoder_width, decoder_batch, network_width = choices.row(_RECIPES, work)
    if config.latent.name == "pca":
        is_kept = choices.keep_unless_absent("latent.moment_weight", config.latent.perceptual)
        if is_kept and config.latent.moment_weight and not pictures.is_flat:
            choices.choose(_FOR_TEXTURES, "in photographs, a decoder has to invent the texture")
        levels = max(_halvings(height, width, 4), 1)
        autoencoder = {
            "latent.codes": min(codes, height * width // 4),
            # The last level, which costs most, is half as wide.
            "latent.widths": [*[decoder_width] * (levels - 1), decoder_width // 2],
            "latent.batch_share": min(decoder_batch / choices.so_far().train.batch_size, 1),
        }
        choices.choose(autoencoder, f"as large as {choices.budget} can train")
    if config.model.name == "dense":
        widest = choices.row(_WIDEST_NETWORKS, pictures.count)
        reason = f"for {pictures.count:,} pictures and {choices.budget}"
        choices.choose({"model.width": min(network_width, widest)}, reason)


def _halvings(height: int, width: int, least: int) -> int:
    """How often both sides can be halved, with at least `least` left on the longer one."""
    count = 0
    while height % 2 == width % 2 == 0 and max(height, width) >= 2 * least:
        height //= 2
        width //= 2
        count += 1
    return count
