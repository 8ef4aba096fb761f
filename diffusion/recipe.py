"""Everything that defines a model, apart from its weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import nnabla as nn

from diffusion.autoencoders import AUTOENCODERS
from diffusion.autoencoders.autoencoder import Autoencoder, Codec, NoAutoencoder
from diffusion.networks import NETWORKS
from diffusion.networks.bound import BoundNetwork
from diffusion.networks.network import Network
from diffusion.processes import PROCESSES
from diffusion.processes.process import PROCESS_SCOPE, Process
from nnabla_core import Engine, GraphError, Scope, UserError
from nnabla_core.conditions import Classes, Condition

ANY_CLASS = "any class"
_NO_AUTOENCODER = NoAutoencoder.Config(name="none")


@dataclass(frozen=True)
class Recipe:
    """The settings of a network and a process, and what they were fitted to."""

    shape: tuple[int, ...]
    """(C, H, W) of an image, or (D,) of a point."""
    network: Any
    """The Config of a Network."""
    process: Any
    """The Config of a Process."""
    classes: tuple[str, ...] = ()
    null_class: bool = False
    """Whether the network also knows the label ANY_CLASS, after the classes. Guidance needs it."""
    clip: bool = False
    """Whether denoised images are clipped to [-1, 1] by default."""
    latent: Any = _NO_AUTOENCODER
    """The Config of an Autoencoder, in whose codes the process works."""
    conditions: tuple[Condition, ...] = ()
    """The conditions beside the classes."""

    @staticmethod
    def of(
        config: Any,
        shape: Sequence[int],
        classes: Sequence[str],
        null_class: bool,
        conditions: Sequence[Condition] = (),
    ) -> Recipe:
        """The recipe of a run's config, for examples of this shape with these conditions."""
        network = NETWORKS.resolved(config.model)
        recipe = Recipe(
            tuple(shape), network, config.process, tuple(classes), null_class, latent=config.latent
        )
        are_pixels = len(shape) == 3 and recipe.make_autoencoder().is_identity
        clip = are_pixels and recipe.make_process().clips_images
        return replace(recipe, clip=clip, conditions=tuple(conditions))

    @property
    def labels(self) -> tuple[str, ...]:
        """The name of each label that the network knows."""
        return (*self.classes, ANY_CLASS) if self.null_class else self.classes

    @property
    def all_conditions(self) -> tuple[Condition, ...]:
        """The classes, which every network takes even if there are none, and then the rest."""
        return (Classes.of(self.classes), *self.conditions)

    @property
    def can_hide_conditions(self) -> bool:
        """Whether the model also learned to do without conditions, which guidance needs."""
        return self.null_class or any(one.may_be_hidden for one in self.conditions)

    def condition_inputs(self, batch: int) -> dict[str, nn.Variable]:
        """Input Variables for what the network sees beside x and t, named as its arguments are."""
        shapes = {n: shape for c in self.all_conditions for n, shape in c.input_shapes().items()}
        process = self.make_process()
        if process.restoration is not None:
            shapes["degraded"] = process.shape
        return {name: nn.Variable((batch, *shape)) for name, shape in shapes.items()}

    def make_process(self, scope: Scope | None = None) -> Process:
        """The process, for examples or their codes. Its variables go into the network's `scope`."""
        process = PROCESSES.build(self.process, self.make_autoencoder().code_shape)
        if scope is not None:
            process.scope = scope / PROCESS_SCOPE
        return process

    def make_autoencoder(self) -> Autoencoder:
        """The autoencoder, which may be the identity."""
        return AUTOENCODERS.build(self.latent, self.shape)

    def make_codec(self, engine: Engine) -> Codec | None:
        """The autoencoder with its variables created, or None for a model without one."""
        autoencoder = self.make_autoencoder()
        return None if autoencoder.is_identity else Codec(engine, autoencoder)

    def make_network(self, scope: Scope) -> Network:
        """The network, with any parameters that `scope` lacks created."""
        config: Any = NETWORKS.resolved(self.network)
        process = self.make_process()
        problem = config.problem(process.shape)
        if problem is not None:
            raise UserError(f"{problem}.")
        network = NETWORKS.build(
            config, scope, process.output_channels, len(self.labels), process.time_scale
        )
        network.conditions = self.conditions
        network.null_label = len(self.classes) if self.null_class else None
        network.times = process.times

        x = nn.Variable((1, *process.shape))
        times = [nn.Variable((1,)) for _ in range(process.times)]
        output = BoundNetwork(network, self.condition_inputs(1))(x, *times)
        expected = (1, network.outputs, *process.shape[1:])
        if output.shape != expected:
            raise GraphError(f"model={config.name} gives shape {output.shape}, not {expected}.")
        network.exposed = []
        return network
