"""The import command: make a run's folder from NVIDIA's or Sony's files."""

from __future__ import annotations

from pathlib import Path

import h5py

from nnabla_core import Checkpoint, Config, Engine, UserError
from nnabla_core.config import FullPath, dump_config
from nnabla_core.io import check_output, say, write_text
from nnabla_core.run import checkpoint_path
from nnabla_gan.commands.common import NO_DATA
from nnabla_gan.config import GanConfig
from nnabla_gan.formats import nvidia, sony
from nnabla_gan.formats.weights import Imported
from nnabla_gan.model import AVERAGE, StyleGan
from nnabla_gan.networks import DISCRIMINATORS, GENERATORS


class ImportConfig(Config):
    """The keys of the import command."""

    out: FullPath
    """The new run's folder."""
    classes: tuple[str, ...] = ()
    """Names for a conditional model's classes, in its order. By default 0, 1, 2 and so on."""


def import_weights(source: str, config: ImportConfig) -> None:
    """Convert the networks in a file or folder, and save them as step 0 of a new run."""
    path = Path(source).expanduser()
    if not path.exists():
        raise UserError(
            f"{path} does not exist. Give a .pkl file, an .h5 file or a folder of those."
        )
    check_output(config.out, is_file=False)
    if config.out.exists() and any(config.out.iterdir()):
        raise UserError(f"out={config.out} is not empty. Choose a new folder.")
    is_sony = path.is_dir() or path.suffix.lower() == ".h5" or h5py.is_hdf5(path)
    imported = sony.read(path) if is_sony else nvidia.read(path)

    checkpoint = _as_checkpoint(imported, config.classes)
    write_text(config.out / "config.yaml", checkpoint.config)
    checkpoint.save(checkpoint_path(config.out, 0))
    networks = "generator" if imported.discriminator is None else "generator and discriminator"
    say(f"Imported a {imported.architecture().size} px {networks} into {config.out}")


def _as_checkpoint(imported: Imported, names: tuple[str, ...]) -> Checkpoint:
    """Build our networks and write the weights into them, which checks every shape."""
    architecture = imported.architecture()
    config = GanConfig().changed({**architecture.as_keys(), **imported.network_settings()})
    engine = Engine("nnabla", "cpu")
    G = GENERATORS.build(config.generator, architecture, engine.scope("generator"))
    average = engine.add(G.scope.clone(AVERAGE))
    # A file without constant noise maps gets new ones.
    noise = {name: v for name, v in engine.read(G.scope).items() if name.startswith("noise/")}
    engine.write({**noise, **imported.generator}, G.scope)
    engine.write({**noise, **imported.average}, average)
    if imported.discriminator is not None:
        D = DISCRIMINATORS.build(config.discriminator, architecture, engine.scope("discriminator"))
        engine.write(imported.discriminator, D.scope)

    classes = names or imported.classes or [str(number) for number in range(architecture.classes)]
    if not len(set(classes)) == len(classes) == architecture.classes:
        raise UserError(f"classes needs {architecture.classes} different names, for this model.")
    facts = {**StyleGan(engine, G, classes).facts(), "data.path": NO_DATA}
    return Checkpoint(GanConfig.kind, 0, dump_config(config), facts, engine.read())
