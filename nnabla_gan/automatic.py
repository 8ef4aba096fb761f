"""The settings that the key `auto` chooses from the pictures, the device and the time."""

from __future__ import annotations

from nnabla_core.run import Choices
from nnabla_gan.config import GanConfig

# By the least work for 32 x 32 pixels, in minutes: (G's widest, D's widest, batch, learning rate).
_RECIPES = {0: (64, 32, 16, 0.006), 120: (128, 128, 32, 0.004), 2000: (256, 256, 32, 0.0025)}
_IMAGES_PER_MINUTE = 12_000  # of the first recipe
_MANY_EPOCHS = 60  # after which a discriminator begins to know the pictures by heart
_WORK_FOR_TRANSPARENCY = 60


def suited_to_the_pictures(config: GanConfig) -> GanConfig:
    """The config with the choices that suit its pictures, for the keys that were not given."""
    choices = Choices(config, config.data)
    height, width = choices.choose_size()
    choices.choose_conditioning()
    work = choices.work * 32 * 32 / (height * width)

    if choices.pictures.is_transparent and work >= _WORK_FOR_TRANSPARENCY:
        choices.choose({"data.channels": 4}, "most pictures are transparent")

    widest_g, widest_d, batch, rate = choices.row(_RECIPES, work)
    if not any(config.was_given(f"model.channel_{key}") for key in ("base", "max")):
        levels = _levels(config, height, width)
        widths = {
            "model.generator_widths": choices.tapering(widest_g, levels),
            "model.discriminator_widths": choices.tapering(widest_d, levels),
        }
        choices.choose(widths, f"as wide as {choices.budget} can train")
    training = {
        "train.batch_size": batch,
        "train.generator_learning_rate": rate,
        "train.discriminator_learning_rate": rate,
        "train.ema_half_life": 625 * batch,
    }
    choices.choose(training, "for networks of that width")

    count = choices.pictures.count
    if work * _IMAGES_PER_MINUTE > _MANY_EPOCHS * count:
        reason = f"the discriminator would learn {count:,} pictures by heart"
        choices.choose({"augment.mode": "adaptive"}, reason)
    return choices.applied()


def _levels(config: GanConfig, height: int, width: int) -> int:
    return len(config.changed({"data.size": [height, width]}).sizes)
