"""Write a generator for use without this project."""

from __future__ import annotations

from pathlib import Path

import h5py
import nnabla as nn
import numpy as np

from nnabla_core import Config, UserError, constant
from nnabla_core.config.models import Count, FullPath
from nnabla_core.export import save_nnp
from nnabla_core.files import atomically, check_writable
from nnabla_core.progress import say
from nnabla_gan import sony_layout
from nnabla_gan.model import StyleGan, load


class ExportConfig(Config):
    out: FullPath = Path("generator.nnp")
    """x.nnp is a network that plain nnabla runs; x.h5 is the weights, in Sony's layout."""
    ema: bool = True
    """Use the averaged generator, not the latest weights."""
    psi: float = 1.0
    """The truncation built into an .nnp."""
    batch_size: Count = 1
    """The batch size built into an .nnp."""


def export(run: str, config: ExportConfig) -> None:
    if config.out.suffix not in (".nnp", ".h5"):
        raise UserError(f"out={config.out} must end in .nnp or .h5.")
    if config.out.resolve() == Path(run).expanduser().resolve():
        raise UserError(f"out={config.out} would overwrite the checkpoint. Choose another name.")
    check_writable(config.out, is_file=True)
    model = load(run, "nnabla", "cpu", config.ema)
    if config.out.suffix == ".h5":
        _save_weights(model, config.out)
    else:
        _save_network(model, config)
    say(f"Wrote {config.out}")


def _save_weights(model: StyleGan, out: Path) -> None:
    scope, architecture = model.generator.scope, model.architecture
    weights, trainable = model.engine.read(scope), scope.parameters()
    entries = [
        *sony_layout.generator_entries(architecture),
        *sony_layout.noise_entries(architecture),
    ]
    with atomically(out) as partial, h5py.File(partial, "w") as file:
        if model.classes:
            file.attrs["classes"] = model.classes
        for index, entry in enumerate(entries):
            file[entry.theirs] = entry.to_theirs(weights[entry.ours])
            file[entry.theirs].attrs.update(need_grad=entry.ours in trainable, index=index)


def _save_network(model: StyleGan, config: ExportConfig) -> None:
    G, batch = model.generator, config.batch_size
    z, label = nn.Variable((batch, model.latent_size)), nn.Variable((batch,))
    psi = constant(np.full(model.architecture.style_layers, config.psi))
    image = G.synthesis(G.truncate(G.per_layer(G.mapping(z, label)), psi), G.constant_noise).image
    inputs = {"z": z, "label": label} if model.classes else {"z": z}
    save_nnp(
        config.out, "generator", inputs, {"image": image}, model.engine, variable_batch_size=False
    )
