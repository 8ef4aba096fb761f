"""The settings that the key `auto` chooses from the pictures, the device and the time."""

from __future__ import annotations

from typing import Any

from nnabla_core.run import Choices
from nnabla_gan.config import GanConfig

# By the least work for 32 x 32 pixels, in minutes: (feature maps at the images' size, the most
# feature maps, the batch, the learning rate).
_RECIPES = {0: (16, 48, 16, 0.006), 120: (32, 128, 32, 0.004), 2000: (128, 256, 32, 0.0025)}
_IMAGES_PER_MINUTE = 14_000  # of the first recipe, and half as many with feature moments
_MANY_EPOCHS = 60  # after which a discriminator begins to know the pictures by heart
_WORK_FOR_TRANSPARENCY = 60
_WORK_TO_DO_WITHOUT_MOMENTS = 30
_MOMENTS = "regularisers.moments.weight"
_WITH_MOMENTS = {
    _MOMENTS: 20,
    "train.batch_size": 8,
    "train.generator_learning_rate": 0.01,
    "train.mixing": 0,
    "train.cool_down": 0.5,
}


def choose_settings(choices: Choices[GanConfig]) -> None:
    """Choose the size, the widths, the batch, the rates and any augmentation."""
    config = choices.config
    pictures, height, width, work = choices.choose_for_pictures(config.data)

    if pictures.is_transparent and work >= _WORK_FOR_TRANSPARENCY:
        choices.choose({"data.channels": 4}, "most pictures are transparent")

    narrowest, widest, batch, rate = choices.row(_RECIPES, work)
    largest_size = config.changed({"data.size": [height, width]}).sizes[-1]
    widths = {"model.channel_base": narrowest * largest_size, "model.channel_max": widest}
    choices.choose(widths, f"as wide as {choices.budget} can train")

    images = work * _IMAGES_PER_MINUTE
    if _takes_moments(choices, work):
        images /= 2
        choices.choose(_WITH_MOMENTS, f"a discriminator alone teaches little in {choices.budget}")
        if config.train.optimizer.name == "adam":
            choices.choose({"train.optimizer.beta1": 0.5}, "momentum steadies so small a batch")
    training = {
        "train.batch_size": batch,
        "train.generator_learning_rate": rate,
        "train.discriminator_learning_rate": rate,
        "train.ema_half_life": 625 * batch,
    }
    choices.choose(training, "for networks of that width")

    count = pictures.count
    if images > _MANY_EPOCHS * count:
        reason = f"the discriminator would learn {count:,} pictures by heart"
        choices.choose({"augment.mode": "adaptive"}, reason)


def _takes_moments(choices: Choices[GanConfig], work: float) -> bool:
    """Whether the generator should also match a pretrained network's feature moments."""
    config = choices.config
    if config.was_given(_MOMENTS):
        return "moments" in config.active_regularisers
    if work >= _WORK_TO_DO_WITHOUT_MOMENTS:
        return False
    moments: Any = config.changed({_MOMENTS: 1}).regularisers["moments"]
    return choices.keep_unless_absent(_MOMENTS, moments.features)
