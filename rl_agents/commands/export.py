"""The export command: write a policy as a file that runs without this project."""

from __future__ import annotations

from pathlib import Path

from nnabla_core import Command, Config
from nnabla_core.config import FullPath
from rl_agents.model import load


class ExportConfig(Config):
    """The settings of the export command."""

    out: FullPath = Path("policy.nnp")
    """The file to write: x.onnx, or x.nnp for nnabla."""
    flat: bool = False
    """Give an ONNX file one input, whose rows are gymnasium.spaces.flatten of an observation."""


def export_run(run: str, config: ExportConfig) -> None:
    """Write the run's policy."""
    load(run, engine="nnabla", device="cpu").export(config.out, config.flat)


EXPORT = Command(export_run, ExportConfig, "Write a run's policy as ONNX or .nnp.", target="RUN")
