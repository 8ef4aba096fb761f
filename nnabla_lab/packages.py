"""The method packages, under the names that `nnabla-lab` gives them."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from typing import NamedTuple

from nnabla_core import Command


class Package(NamedTuple):
    """A method package. It is imported only when its commands are needed."""

    module: str
    summary: str

    @property
    def commands(self) -> Mapping[str, Command]:
        """The package's commands, by name."""
        commands: Mapping[str, Command] = importlib.import_module(
            f"{self.module}.commands"
        ).COMMANDS
        return commands


PACKAGES = {
    "gan": Package("nnabla_gan", "Train, sample, edit, import and export GANs."),
    "agents": Package("rl_agents", "Train, evaluate and export agents."),
    "diffusion": Package("diffusion", "Train, sample, evaluate and export diffusion models."),
    "enas": Package("enas", "Search for architectures, retrain and export them."),
}
