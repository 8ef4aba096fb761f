"""Turn the .h5 files of Sony's nnabla-examples StyleGAN2 into a run's folder."""

from __future__ import annotations

from pathlib import Path

import h5py
import numpy as np

from nnabla_core import Checkpoint, Config, Engine, UserError
from nnabla_core.config.loading import dump_config
from nnabla_core.config.models import FullPath
from nnabla_core.files import check_writable, write_text
from nnabla_core.progress import say
from nnabla_core.run.checkpoint import checkpoint_path
from nnabla_gan import sony_layout
from nnabla_gan.config import GanConfig
from nnabla_gan.discriminator import Discriminator
from nnabla_gan.generator import Generator
from nnabla_gan.model import AVERAGE, StyleGan
from nnabla_gan.transfer import with_architecture

_MARKS = {"generator": "G_synthesis/4x4/Const/const", "discriminator": "Convinitial/W"}


class ImportConfig(Config):
    out: FullPath
    """The new run's folder."""


def import_weights(source: str, config: ImportConfig) -> None:
    check_writable(config.out, is_file=False)
    if config.out.exists() and any(config.out.iterdir()):
        raise UserError(f"out={config.out} is not empty. Choose a new folder.")
    files = _find(Path(source).expanduser())
    theirs = {network: _read(path, _MARKS[network]) for network, path in files.items()}
    architecture = sony_layout.read_architecture(theirs["generator"], theirs.get("discriminator"))

    engine = Engine("nnabla", "cpu")
    G = Generator(architecture, engine.scope("generator"))
    noise = [e for e in sony_layout.noise_entries(architecture) if e.theirs in theirs["generator"]]
    entries = [*sony_layout.generator_entries(architecture), *noise]
    weights = {**engine.read(G.scope), **sony_layout.converted(theirs["generator"], entries)}
    engine.write(weights, G.scope)
    engine.add(G.scope.clone(AVERAGE))
    if "discriminator" in theirs:
        D = Discriminator(architecture, engine.scope("discriminator"))
        entries = list(sony_layout.discriminator_entries(architecture))
        engine.write(sony_layout.converted(theirs["discriminator"], entries), D.scope)

    with h5py.File(files["generator"]) as file:
        classes = [str(name) for name in file.attrs.get("classes", range(architecture.classes))]
    settings = dump_config(with_architecture(GanConfig(), architecture))
    facts = {**StyleGan(engine, G, classes).facts(), "data.path": "imported weights, and no data"}
    Checkpoint(GanConfig.kind, 0, settings, facts, engine.read()).save(
        checkpoint_path(config.out, 0)
    )
    write_text(config.out / "config.yaml", settings)
    say(f"Imported a {architecture.size} px {' and '.join(files)} into {config.out}")


def _find(source: Path) -> dict[str, Path]:
    """The files are told apart by their contents, whatever they are called."""
    if not source.exists():
        raise UserError(f"{source} does not exist. Give an .h5 file, or a folder of them.")
    found: dict[str, Path] = {}
    for path in sorted(source.glob("[!.]*.[hH]5")) if source.is_dir() else [source]:
        for network, mark in _MARKS.items():
            if _prefixes(path, mark) and found.setdefault(network, path) != path:
                raise UserError(
                    f"{found[network].name} and {path.name} in {source} both hold a {network}. "
                    "Put the one that you want in a folder without the other."
                )
    if "generator" not in found:
        raise UserError(f"{source} has no generator in the layout of Sony's nnabla-examples.")
    return found


def _names(path: Path) -> list[str]:
    names: list[str] = []
    try:
        with h5py.File(path) as file:
            file.visit(names.append)
            return [name for name in names if isinstance(file[name], h5py.Dataset)]
    except (OSError, RuntimeError) as error:
        raise UserError(f"{path} cannot be read as an HDF5 file ({error}).") from error


def _prefixes(path: Path, mark: str) -> list[str]:
    """The scopes, such as Generator/, that a network was saved under."""
    return [name.removesuffix(mark) for name in _names(path) if name.endswith(mark)]


def _read(path: Path, mark: str) -> dict[str, np.ndarray]:
    prefix, *others = _prefixes(path, mark)
    if others:
        raise UserError(f"{path} holds that network twice, in {prefix} and {others[0]}. Save one.")
    with h5py.File(path) as file:
        names = [name for name in _names(path) if name.startswith(prefix)]
        return {name.removeprefix(prefix): np.asarray(file[name], np.float32) for name in names}
