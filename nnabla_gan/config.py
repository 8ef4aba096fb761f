"""The settings of GAN training. The defaults are stylegan2/fashion without its variety term."""

from __future__ import annotations

from collections.abc import Iterable
from typing import ClassVar, Literal, Optional

from pydantic import model_validator

from nnabla_core import Checkpoint, Config, Experiment, RunConfig, UserError
from nnabla_core.conditions import AttributedData
from nnabla_core.config import (
    BatchConfig,
    Count,
    Fraction,
    Free,
    Natural,
    Positive,
    Tunable,
    VariantConfig,
)
from nnabla_core.io import warn
from nnabla_core.optimizers import OPTIMIZERS
from nnabla_core.run import EmaConfig, with_inherited
from nnabla_core.scores import ImageEvalConfig
from nnabla_gan.augmentation import AugmentConfig
from nnabla_gan.growth import GrowthConfig
from nnabla_gan.losses import LOSSES
from nnabla_gan.networks import DISCRIMINATORS, GENERATORS
from nnabla_gan.networks.network import GanArchitecture, Width, doublings
from nnabla_gan.regularisers import REGULARISERS


class ModelConfig(Config):
    """The sizes of the networks, whichever generator and discriminator are chosen."""

    latent_size: Width = 64
    """Length of z."""
    channel_base: Optional[Count] = None
    """A layer at s pixels has channel_base / s feature maps. By default the last has 16."""
    channel_max: Width = 48
    """The most feature maps in a layer."""
    generator_widths: Optional[tuple[Width, ...]] = None
    """Feature maps at 4, 8, 16, ... pixels, in place of channel_base and channel_max."""
    discriminator_widths: Optional[tuple[Width, ...]] = None
    """The same for the discriminator."""
    conditional: Optional[bool] = None
    """Condition on class labels. By default, if the images have two classes or more."""

    @property
    def listed_widths(self) -> dict[str, tuple[int, ...] | None]:
        """The two lists of widths, by key."""
        return {
            "generator_widths": self.generator_widths,
            "discriminator_widths": self.discriminator_widths,
        }


class TrainConfig(EmaConfig, BatchConfig):
    """The batch, the loss, the optimiser and the average of the generator's weights."""

    loss: VariantConfig = LOSSES.field("logistic")
    """The adversarial loss."""
    optimizer: VariantConfig = OPTIMIZERS.field("adam", beta1=0.0, beta2=0.99)
    """The optimiser of both networks."""
    generator_learning_rate: Tunable[Positive] = 0.006
    """The generator's learning rate."""
    discriminator_learning_rate: Tunable[Positive] = 0.006
    """The discriminator's learning rate."""
    cool_down: Tunable[Fraction] = 0.0
    """The share of the run, at its end, over which both learning rates fall to 0."""
    mixing: Tunable[Fraction] = 0.9
    """Probability that a training image is made from two latents."""
    lazy_steps_update: Tunable[Literal["reached", "all"]] = "reached"
    """The parameters whose optimiser state a lazy term's step advances: those that its gradient
    reaches, or all, as in NVIDIA's code."""


class AdaptConfig(Config):
    """The keys of fine-tuning, beside the regularisers cdc and ewc."""

    frozen_sizes: Natural = 0
    """Freeze the discriminator's layers at this many sizes, from the largest down."""


class EvalConfig(ImageEvalConfig):
    """The pictures and scores of each evaluation."""

    remedies = {
        "memorising": "Try augment.mode=adaptive, train.mirror=true or more images.",
        "collapsed": "Try a larger regularisers.r1.weight, or lower learning rates.",
        "stalled": "Try a larger model.channel_max, or lower learning rates.",
    }


class GanConfig(Experiment):
    """The settings of one GAN training run."""

    kind: ClassVar[str] = "stylegan2"
    shared_batch: ClassVar[str] = "train.batch_size"

    auto: Free[bool] = False
    """In a new run, choose the keys that are not given from the pictures, device and time."""
    run: RunConfig = RunConfig(steps=4000, eval_every=1000, checkpoint_every=1000)
    data: AttributedData = AttributedData()
    model: ModelConfig = ModelConfig()
    generator: VariantConfig = GENERATORS.field("stylegan2")
    """The generator."""
    discriminator: VariantConfig = DISCRIMINATORS.field("stylegan2")
    """The discriminator."""
    train: TrainConfig = TrainConfig()
    regularisers: dict[str, VariantConfig] = REGULARISERS.fields("r1", "path_length", "cdc", "ewc")
    """Extra terms of the two losses, each under a label. One whose weight is 0 is off."""
    growth: GrowthConfig = GrowthConfig()
    augment: AugmentConfig = AugmentConfig()
    adapt: AdaptConfig = AdaptConfig()
    eval: EvalConfig = EvalConfig()

    @model_validator(mode="after")
    def _check(self) -> GanConfig:
        largest = self.sizes[-1]
        if self.growth.start_size not in (None, *self.sizes):
            raise ValueError(f"growth.start_size must be one of {self.sizes}, or null")
        for label in self.regularisers.keys() & {
            "generator",
            "discriminator",
            "ema",
            "lod",
            "augment",
        }:
            raise ValueError(f"regularisers.{label} has the name of a step. Choose another label")
        model = self.model
        has_widths = model.generator_widths and model.discriminator_widths
        if not has_widths and self.channel_base < largest:
            raise ValueError(f"model.channel_base must be at least {largest}, for this data.size")
        for key, widths in model.listed_widths.items():
            if len(widths or self.sizes) != len(self.sizes):
                raise ValueError(
                    f"model.{key} needs one number for each of {len(self.sizes)} resolutions"
                )
        return self

    @property
    def sizes(self) -> list[int]:
        """The networks' resolutions, named 4, 8, 16, ... as in `GanArchitecture.sizes`."""
        return [4 << level for level in range(doublings(self.data.height, self.data.width) + 1)]

    @property
    def channel_base(self) -> int:
        """model.channel_base, or its default."""
        return self.model.channel_base or 16 * self.sizes[-1]

    @property
    def active_regularisers(self) -> dict[str, VariantConfig]:
        """The regularisers whose weight is not 0, by label."""
        return {label: term for label, term in self.regularisers.items() if dict(term)["weight"]}

    @property
    def source_regularisers(self) -> list[str]:
        """The labels of the active regularisers that need the generator of run.init_from."""
        terms = self.active_regularisers
        return [label for label, term in terms.items() if REGULARISERS[term].needs_source]

    def architecture(self, channels: int, classes: int, attributes: int = 0) -> GanArchitecture:
        """The shapes that these settings give, for data with so many channels and classes."""
        model = self.model
        scale = self.sizes[-1] // 4
        widths = tuple(min(self.channel_base // size, model.channel_max) for size in self.sizes)
        return GanArchitecture(
            channels=channels,
            classes=classes,
            attributes=attributes,
            latent_size=model.latent_size,
            generator_widths=model.generator_widths or widths,
            discriminator_widths=model.discriminator_widths or widths,
            first_shape=(self.data.height // scale, self.data.width // scale),
        )

    def with_networks_of(self, trained: Checkpoint, start_size: int | None) -> GanConfig:
        """These settings with a trained model's networks. A given key that conflicts is refused.

        An unconditional model may gain classes. `start_size` is where any growth goes on from.
        """
        stored = trained.settings(GanConfig)
        keys = GanArchitecture(**trained.facts["model"]).as_keys()
        if self.was_given("model.conditional") and self.model.conditional:
            keys["model.conditional"] = True
        keys["generator"] = GENERATORS.resolved(stored.generator)
        keys["discriminator"] = DISCRIMINATORS.resolved(stored.discriminator)
        keys["growth.start_size"] = start_size
        inherited = with_inherited(self, keys)
        self._check_width_rule(inherited)
        return inherited

    def _check_width_rule(self, inherited: GanConfig) -> None:
        """Refuse a given channel_base or channel_max that the inherited widths go against."""
        model = self.model
        for key, widths in inherited.model.listed_widths.items():
            if model.listed_widths[key] or not widths:
                continue
            by_base = [min(self.channel_base // size, max(widths)) for size in inherited.sizes]
            by_max = (model.channel_max, min(model.channel_max, inherited.channel_base // 4))
            fits = {
                "model.channel_base": model.channel_base is None or tuple(by_base) == widths,
                "model.channel_max": max(widths) in by_max,
            }
            for rule in fits:
                if self.was_given(rule) and not fits[rule]:
                    raise UserError(
                        f"{rule} does not give the {key} of run.init_from, {list(widths)}, and "
                        f"fine-tuning keeps its networks. Leave {rule} out."
                    )

    def warn_of_unused_keys(self) -> None:
        """Warn about keys that were changed in a part that is switched off."""
        for label in sorted(self.regularisers.keys() - self.active_regularisers.keys()):
            prefix = f"regularisers.{label}"
            keys = _changed_keys(self.regularisers[label], prefix, "name", "weight")
            warn_unused(self, keys, f"while {prefix}.weight is 0")
        mode = self.augment.mode
        if mode != "adaptive":
            used = ("mode", "p", "transforms", "resampling") if mode == "fixed" else ()
            keys = _changed_keys(self.augment, "augment", *used)
            warn_unused(self, keys, f"with augment.mode={mode}")
        if self.growth.start_size is None:
            warn_unused(self, _changed_keys(self.growth, "growth"), "without growth.start_size")
        if all(self.model.listed_widths.values()) and self.run.init_from is None:
            keys = [key for key in _changed_keys(self.model, "model") if "channel_" in key]
            warn_unused(self, keys, "beside generator_widths and discriminator_widths")


def warn_unused(config: Config, keys: Iterable[str], when: str) -> None:
    """Warn that each of `keys` that the user gave "has no effect `when`"."""
    for key in keys:
        if config.was_given(key):
            warn(f"{key} has no effect {when}.")


def _changed_keys(section: Config, prefix: str, *excepted: str) -> list[str]:
    """A section's keys that differ from their defaults, since a config.yaml gives every key."""
    fields = type(section).model_fields
    changed = [name for name, value in section if value != fields[name].default]
    return [f"{prefix}.{name}" for name in changed if name not in excepted]
