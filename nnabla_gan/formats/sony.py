"""The .h5 files of the StyleGAN2 in Sony's nnabla-examples: reading them, and writing one."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

from nnabla_core import UserError
from nnabla_core.config import VariantConfig
from nnabla_core.io import atomically
from nnabla_gan.formats.weights import (
    Arrays,
    Entry,
    Imported,
    converted,
    count_in,
    flipped,
    sizes_in,
    synthesis_layers,
)
from nnabla_gan.model import StyleGan

LAYOUT = "Sony's StyleGAN2"
LABEL = "G_mapping/Label/W"  # our addition: Sony's generator is unconditional
GENERATOR_MARK = "G_synthesis/4x4/Const/const"
DISCRIMINATOR_MARK = "Convinitial/W"


def read(source: Path) -> Imported:
    """The networks in one .h5 file, or in a folder of them."""
    found = _find(source)
    if "generator" not in found and "averaged generator" not in found:
        raise UserError(
            f"{source} has no generator in the layout of Sony's nnabla-examples. "
            "For one of NVIDIA's models, give the .pkl file itself."
        )
    live = found.get("generator") or found["averaged generator"]
    average = found.get("averaged generator", live)
    discriminator = None
    if "discriminator" in found:
        tensors = _tensors(*found["discriminator"])
        entries = _discriminator_entries(sizes_in(tensors, r"res_block_(\d+)x"))
        discriminator = converted(tensors, entries, LAYOUT)
    with h5py.File(average[0]) as file:
        classes = [str(name) for name in file.attrs.get("classes", ())]
    return Imported(_generator(*live), _generator(*average), discriminator, classes=classes or None)


def write(path: Path, model: StyleGan) -> None:
    """Write a generator, with its noise maps and any label embedding."""
    G = model.generator
    _check_fits(G.config)
    if model.architecture.first_shape != (4, 4):
        raise UserError(
            "Sony's layout holds only squares of 8, 16, 32, ... px. Export an .onnx file."
        )
    weights = model.engine.read(G.scope)
    trainable = G.scope.parameters()
    entries = _generator_entries(
        sizes=model.architecture.sizes,
        mapping_layers=G.config.mapping_layers,
        noise_maps=len(G.noise_shapes),
        conditional=bool(model.classes),
    )
    with atomically(path) as partial, h5py.File(partial, "w") as file:
        if model.classes:
            file.attrs["classes"] = model.classes
        for index, entry in enumerate(entries):
            file[entry.theirs] = entry.to_theirs(weights[entry.ours])
            file[entry.theirs].attrs.update(need_grad=entry.ours in trainable, index=index)


def _check_fits(config: VariantConfig) -> None:
    """Refuse a generator that Sony's network would not reproduce from its weights."""
    ours = dict(config)
    for key, value in {"name": "stylegan2", "clamp": None, "normalise_jointly": False}.items():
        if ours[key] != value:
            setting = "generator" if key == "name" else f"generator.{key}"
            raise UserError(
                f"Sony's layout cannot hold {setting}={ours[key]}. Export an .onnx file."
            )


def _find(source: Path) -> dict[str, tuple[Path, str]]:
    """Each network's file, and the scope (such as Generator/) that it was saved under."""
    found: dict[str, tuple[Path, str]] = {}
    for path in sorted(source.glob("[!.]*.[hH]5")) if source.is_dir() else [source]:
        for name in _names(path):
            if name.endswith(DISCRIMINATOR_MARK):
                network = "discriminator"
                scope = name.removesuffix(DISCRIMINATOR_MARK)
            elif name.endswith(GENERATOR_MARK):
                scope = name.removesuffix(GENERATOR_MARK)
                # Only the name of its scope or of its file tells the average from the other.
                is_average = "EMA" in scope or (not scope and "_ema" in path.stem.lower())
                network = "averaged generator" if is_average else "generator"
            else:
                continue
            if network in found:
                raise UserError(
                    f"{source} holds the {network} twice, in {found[network][0].name} and "
                    f"{path.name}. Keep the one that you want."
                )
            found[network] = (path, scope)
    return found


def _names(path: Path) -> list[str]:
    names: list[str] = []
    try:
        with h5py.File(path) as file:
            file.visit(names.append)
            datasets = [name for name in names if isinstance(file[name], h5py.Dataset)]
            for name in datasets:
                if file[name].external or file[name].is_virtual:
                    raise UserError(f"{path} keeps '{name}' in another file, which is not read.")
            return datasets
    except (OSError, RuntimeError) as error:
        raise UserError(f"{path} cannot be read as an HDF5 file ({error}).") from error


def _tensors(path: Path, scope: str) -> Arrays:
    names = [name for name in _names(path) if name.startswith(scope)]
    with h5py.File(path) as file:
        return {name.removeprefix(scope): np.asarray(file[name], np.float32) for name in names}


def _generator(path: Path, scope: str) -> Arrays:
    tensors = _tensors(path, scope)
    entries = _generator_entries(
        sizes=sizes_in(tensors, r"G_synthesis/(\d+)x"),
        mapping_layers=max(count_in(tensors, r"G_mapping/Dense\d+/affine/W"), 1),
        noise_maps=count_in(tensors, r"G_synthesis/noise\d+"),  # Sony's own files have none
        conditional=LABEL in tensors,
    )
    return converted(tensors, entries, LAYOUT)


def _generator_entries(
    sizes: list[int], mapping_layers: int, noise_maps: int, conditional: bool
) -> Iterator[Entry]:
    if conditional:
        yield Entry(LABEL, "mapping/label/W")
    for index in range(mapping_layers):
        yield from _layer(f"G_mapping/Dense{index}/affine", f"mapping/dense{index}")
    yield Entry("dlatent_avg", "dlatent_avg", np.atleast_2d)
    yield Entry(GENERATOR_MARK, "synthesis/constant")
    for theirs, ours in synthesis_layers(sizes):
        yield from _modulated(f"G_synthesis/{theirs}", ours)
    for index in range(noise_maps):
        yield Entry(f"G_synthesis/noise{index}", f"noise/{index}")


def _discriminator_entries(sizes: list[int]) -> Iterator[Entry]:
    yield from _layer("Convinitial", "from_image")
    for size in sizes:
        yield from _layer(f"res_block_{size}x{size}/Conv1", f"{size}/conv")
        yield from _layer(f"res_block_{size}x{size}/Conv2", f"{size}/down")
        yield Entry(f"res_block_{size}x{size}/ConvSkip/W", f"{size}/skip/W")
    yield from _layer("Convfinal", "head/conv")
    yield from _layer("final_linear_1/affine", "head/dense")
    yield from _layer("final_linear_2/affine", "head/logit")


def _layer(theirs: str, ours: str) -> list[Entry]:
    return [Entry(f"{theirs}/{name}", f"{ours}/{name}") for name in ("W", "b")]


def _modulated(theirs: str, ours: str) -> Iterator[Entry]:
    yield Entry(f"{theirs}/affine/W", f"{ours}/style/W")
    # They add 1 to the style in the graph; here the bias starts at 1.
    yield Entry(f"{theirs}/affine/b", f"{ours}/style/b", lambda b: b + 1, lambda b: b - 1)
    conversion = flipped if ours.endswith("/up") else np.asarray
    yield Entry(f"{theirs}/conv/W", f"{ours}/W", conversion, conversion)
    yield Entry(f"{theirs}/conv/b", f"{ours}/b")
    if not ours.endswith("/to_image"):
        yield Entry(f"{theirs}/noise_strength", f"{ours}/noise_strength", np.ravel, np.squeeze)
