"""Seeded weights in NVIDIA's and Sony's file layouts. This file needs only NumPy and h5py.

recorded.npz holds what the authors' own code computes from these weights, for `latents(case)` and
LABELS: CASE/images from the averaged generator at truncation 0.7 with constant noise, and
CASE/logits from the discriminator on those images, as one batch. For PYTORCH, that code was
NVlabs/stylegan2-ada-pytorch; for TENSORFLOW, the same after its legacy.py had converted the
pickle; and for Sony, image-generation/stylegan2-training of sony/nnabla-examples.
"""

import io
import pickle
import sys
import types
import zlib
from collections import OrderedDict
from dataclasses import dataclass
from unittest import mock

import h5py
import numpy as np

LABELS = [2, 0, 1, 2]
BLUR = np.float32(np.outer([1, 3, 3, 1], [1, 3, 3, 1]) / 64)


@dataclass(frozen=True)
class Case:
    classes: int = 0
    z: int = 6
    w: int = 6
    mapping_layers: int = 2
    mapping_rate: float = 0.01
    label_layers: int = 0
    discriminator: str = "resnet"
    clamp: float = None
    channels: int = 3
    version: int = 5


WIDTHS = {4: 6, 8: 6, 16: 4}  # channel_base 64, channel_max 6
PYTORCH = {
    "pytorch-ffhq": Case(mapping_layers=8, clamp=1.5),
    "pytorch-cifar10": Case(classes=3, label_layers=8, discriminator="orig", clamp=256),
    "pytorch-grey": Case(classes=3, z=5, w=7, mapping_rate=0.1, label_layers=1, channels=1),
}
TENSORFLOW = {
    "tensorflow-config-f": Case(mapping_layers=8, version=4),
    "tensorflow-cifar10": Case(classes=3, discriminator="orig", clamp=1.5),
    "tensorflow-label-mapping": Case(classes=3, label_layers=2, mapping_rate=0.1),
}


def seeded(name, shape, std=1.0):
    values = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
    return np.array(std * values, np.float32)


def latents(size):
    return seeded("z", (4, size))


def dumps(content, protocol=4):
    """Pickle, with each Named under its foreign name."""
    modules = {}
    for named in Named.all:
        parts = named.__module__.split(".")
        for end in range(1, len(parts) + 1):
            modules.setdefault(".".join(parts[:end]), types.ModuleType("stand-in"))
        setattr(modules[named.__module__], named.__name__, named)
    with mock.patch.dict(sys.modules, modules):
        return pickle.dumps(content, protocol)


class Named:
    """Makes empty classes that pickle as names of torch and dnnlib."""

    all = []

    def __new__(cls, module, name, base=object):
        cls.all.append(type(name, (base,), {"__module__": module}))
        return cls.all[-1]


PERSISTENT = Named("torch_utils.persistence", "_reconstruct_persistent_obj")
PARAMETER = Named("torch._utils", "_rebuild_parameter")
TENSOR = Named("torch._utils", "_rebuild_tensor_v2")
FROM_BYTES = Named("torch.storage", "_load_from_bytes")
FLOAT_STORAGE = Named("torch", "FloatStorage")
EASY_DICT = Named("dnnlib.util", "EasyDict", dict)
NETWORK = Named("dnnlib.tflib.network", "Network")
SOURCE = "raise SystemExit('the embedded source was run')"


class Call:
    def __init__(self, function, *arguments):
        self.call = (function, arguments)

    def __reduce__(self):
        return self.call


class Storage:
    """Bytes as the old torch.save writes them."""

    def __init__(self, values):
        self.values = values

    def __reduce__(self):
        header = ("storage", FLOAT_STORAGE, "1", "cpu", self.values.size, None)
        stream = io.BytesIO()
        for part in (0x1950A86A20F9469CFC6C, 1001, {"little_endian": True}, self, ["1"]):
            pickler = pickle.Pickler(stream, 2)
            pickler.persistent_id = lambda thing: header if thing is self else None
            pickler.dump(part)
        return FROM_BYTES, (stream.getvalue() + np.int64(header[4]).tobytes() + self.values.data,)


def tensor(values):
    """With an offset, and with its axes stored in reverse, as strides allow."""
    stored = np.array(values, order="F")
    storage = Storage(np.concatenate([np.float32([9]), stored.ravel("F")]))
    strides = tuple(stride // 4 for stride in stored.strides)
    return Call(TENSOR, storage, 1, stored.shape, strides, False, OrderedDict())


def layer_shapes(case):
    """(generator, discriminator): each layer's weight by its PyTorch name, as (out, in, ...)."""
    w, top = case.w, WIDTHS[4]
    G = {"mapping.embed": (w, case.classes)} if case.classes else {}
    first = case.z + w if case.classes else case.z
    G.update({f"mapping.fc{i}": (w, w if i else first) for i in range(case.mapping_layers)})
    D = {"b16.fromrgb": (WIDTHS[16], case.channels, 1, 1), "b4.conv": (top, top + 1, 3, 3)}
    D.update({"b4.fc": (top, 16 * top), "b4.out": (top if case.classes else 1, top)})
    if case.classes:
        D["mapping.embed"] = (top, case.classes)
        D.update({f"mapping.fc{i}": (top, top) for i in range(case.label_layers)})
    for size, width in WIDTHS.items():
        G[f"synthesis.b{size}.conv1"] = (width, width, 3, 3)
        G[f"synthesis.b{size}.torgb"] = (case.channels, width, 1, 1)
        if size > 4:
            G[f"synthesis.b{size}.conv0"] = (width, WIDTHS[size // 2], 3, 3)
            D[f"b{size}.conv0"] = (width, width, 3, 3)
            D[f"b{size}.conv1"] = (WIDTHS[size // 2], width, 3, 3)
            if case.discriminator == "resnet":
                D[f"b{size}.skip"] = (WIDTHS[size // 2], width, 1, 1)
    return G, D


def pytorch_tensors(case, network):
    """The state dict of G, G_ema or D, less the resampling filters."""
    shapes, stds = {}, {}
    for layer, shape in layer_shapes(case)[network == "D"].items():
        shapes[f"{layer}.weight"] = shape
        if not layer.endswith("skip"):
            shapes[f"{layer}.bias"] = shape[:1]
        if layer.startswith("mapping.fc"):
            stds[f"{layer}.weight"] = stds[f"{layer}.bias"] = 1 / case.mapping_rate
        if layer.startswith("synthesis"):
            shapes[f"{layer}.affine.weight"] = (shape[1], case.w)
            shapes[f"{layer}.affine.bias"] = shape[1:2]
        if layer.startswith("synthesis") and shape[2] == 3:
            size = int(layer.split(".")[1][1:])
            shapes.update({f"{layer}.noise_const": (size, size), f"{layer}.noise_strength": ()})
    if network != "D":
        shapes.update({"mapping.w_avg": (case.w,), "synthesis.b4.const": (WIDTHS[4], 4, 4)})
    return {name: seeded(network + name, s, stds.get(name, 1)) for name, s in shapes.items()}


def pytorch_modules(case, network):
    """The attributes of each module, by its dotted name."""
    modules = {"": {"_init_kwargs": EASY_DICT(c_dim=case.classes), "training": False}}
    for name, values in pytorch_tensors(case, network).items():
        layer, _, own = name.rpartition(".")
        parts = layer.split(".")
        for end in range(1, len(parts) + 1):
            modules.setdefault(".".join(parts[:end]), {})
        attributes = modules[layer]
        if own in ("w_avg", "noise_const"):
            attributes.setdefault("_buffers", OrderedDict())[own] = tensor(values)
        else:
            parameter = Call(PARAMETER, tensor(values), False, OrderedDict())
            attributes.setdefault("_parameters", OrderedDict())[own] = parameter
        if own == "weight":
            attributes.update(weight_gain=1 / np.sqrt(values[0].size), conv_clamp=case.clamp)
            attributes["bias_gain"] = case.mapping_rate if "mapping.fc" in layer else 1
            if parts[-1] != "torgb":
                is_linear = parts[-1] in ("affine", "embed", "skip", "out")
                attributes["activation"] = "linear" if is_linear else "lrelu"
        if own == "weight" and values.ndim == 4:
            attributes.setdefault("_buffers", OrderedDict())["resample_filter"] = tensor(BLUR)
    if network == "D":
        modules["b4"]["architecture"] = case.discriminator
        modules["b4.mbstd"] = {"group_size": 4, "num_channels": 1}
    else:
        modules["synthesis.b4"]["architecture"] = "skip"
    return modules


def pytorch_network(modules, name=""):
    children = [child for child in modules if child and child.rpartition(".")[0] == name]
    state = {"_parameters": {}, "_buffers": {}, "_non_persistent_buffers_set": set()}
    state["_modules"] = {c.rpartition(".")[2]: pytorch_network(modules, c) for c in children}
    record = {"type": "class", "version": 6, "module_src": SOURCE, "class_name": "Layer"}
    return Call(PERSISTENT, {**record, "state": {**state, **modules[name]}})


def pytorch_snapshot(case):
    networks = {name: pytorch_network(pytorch_modules(case, name)) for name in ("G", "D", "G_ema")}
    return {**networks, "training_set_kwargs": {"resolution": 16}, "augment_pipe": None}


def tensorflow_network(case, variables, components=None, **options):
    shapes = {"resolution": 16, "num_channels": case.channels, "label_size": case.classes}
    options = {**shapes, "fmap_base": 32, "fmap_max": 6, **options}
    if case.clamp:
        options.update(conv_clamp=case.clamp, num_fp16_res=0)
    network = NETWORK()
    network.__dict__.update(
        version=case.version,
        static_kwargs=options,
        components=components or {},
        build_module_src=SOURCE,
        variables=[(name, values[()]) for name, values in variables.items()],
    )
    return network


def tensorflow_layer(seed, name, shape, std=1.0):
    """`shape` is in PyTorch's order."""
    return {
        f"{name}/weight": seeded(seed + name, shape[::-1], std),
        f"{name}/bias": seeded(f"{seed}{name}/bias", shape[:1], std),
    }


def tensorflow_generator(case, seed):
    mapping, synthesis = {}, {"4x4/Const/const": seeded(seed, (1, WIDTHS[4], 4, 4))}
    for layer, shape in layer_shapes(case)[0].items():
        if layer == "mapping.embed":
            mapping.update(tensorflow_layer(seed, "LabelEmbed", shape))
        elif layer.startswith("mapping"):
            mapping.update(
                tensorflow_layer(seed, f"Dense{layer[-1]}", shape, 1 / case.mapping_rate)
            )
        else:
            size, kind = layer.removeprefix("synthesis.b").split(".")
            kind = {"conv0": "Conv0_up", "conv1": "Conv1", "torgb": "ToRGB"}[kind]
            name = f"{size}x{size}/{kind}".replace("4x4/Conv1", "4x4/Conv")
            synthesis.update(tensorflow_layer(seed, name, shape))
            extras = {"mod_weight": (case.w, shape[1]), "mod_bias": shape[1:2]}
            if kind != "ToRGB":
                extras["noise_strength"] = ()
            synthesis.update({f"{name}/{n}": seeded(seed + name + n, s) for n, s in extras.items()})
    for index, size in enumerate([4, 8, 8, 16, 16]):
        synthesis[f"noise{index}"] = seeded(f"{seed}noise{index}", (1, 1, size, size))
    own = {"dlatent_avg": seeded(f"{seed}average", (case.w,))}
    if case.version == 4:
        own["lod"] = np.zeros((), np.float32)
    parts = {"mapping": mapping, "synthesis": synthesis}
    return tensorflow_network(
        case,
        own,
        {name: tensorflow_network(case, variables) for name, variables in parts.items()},
        latent_size=case.z,
        dlatent_size=case.w,
        mapping_layers=case.mapping_layers,
        mapping_lrmul=case.mapping_rate,
    )


def tensorflow_discriminator(case):
    names = {"b4.fc": "4x4/Dense0", "b4.out": "Output", "mapping.embed": "LabelEmbed"}
    kinds = {"fromrgb": "FromRGB", "conv0": "Conv0", "conv1": "Conv1_down", "skip": "Skip"}
    variables = {}
    for layer, shape in layer_shapes(case)[1].items():
        if layer.startswith("mapping.fc"):
            variables.update(tensorflow_layer("D", f"Mapping{layer[-1]}", shape, 10))
        else:
            size, kind = layer[1:].split(".")
            name = names.get(layer, f"{size}x{size}/{kinds.get(kind, 'Conv')}")
            variables.update(tensorflow_layer("D", name, shape))
    variables = {name: values for name, values in variables.items() if "Skip/bias" not in name}
    options = {"architecture": case.discriminator, "mapping_layers": case.label_layers}
    return tensorflow_network(case, variables, **options)


def tensorflow_snapshot(case):
    G, average = (tensorflow_generator(case, seed) for seed in ("G", "Gs"))
    return G, tensorflow_discriminator(case), average


def write_sony(folder):
    """The three files of a training run at 8 pixels. Sony's generator is always 512 wide."""
    generator = {"dlatent_avg": (1, 512), "G_synthesis/4x4/Const/const": (1, 512, 4, 4)}
    layers = {f"G_mapping/Dense{i}/affine": (512, 512) for i in range(2)}
    for name in ("4x4/Conv", "4x4/ToRGB", "8x8/Conv0_up", "8x8/Conv1", "8x8/ToRGB"):
        layers[f"G_synthesis/{name}/affine"] = (512, 512)
        layers[f"G_synthesis/{name}/conv"] = (3, 512, 1, 1) if "RGB" in name else (512, 512, 3, 3)
        if "RGB" not in name:
            generator[f"G_synthesis/{name}/noise_strength"] = ()
    average = {**_sony_layers(layers), **{name: seeded(name, s) for name, s in generator.items()}}
    discriminator = _sony_layers(
        {
            "Convinitial": (5, 3, 1, 1),
            "res_block_8x8/Conv1": (5, 5, 3, 3),
            "res_block_8x8/Conv2": (7, 5, 3, 3),
            "Convfinal": (7, 8, 3, 3),
            "final_linear_1/affine": (112, 7),
            "final_linear_2/affine": (7, 1),
        }
    )
    discriminator["res_block_8x8/ConvSkip/W"] = seeded("skip", (7, 5, 1, 1))
    live = {**average, "dlatent_avg": np.zeros((1, 512), np.float32)}
    folder.mkdir()
    for file_name, tensors in ("gen", live), ("gen_ema", average), ("disc", discriminator):
        with h5py.File(folder / f"{file_name}_params.h5", "w") as file:
            for index, (name, values) in enumerate(tensors.items()):
                file[name] = values
                file[name].attrs.update(need_grad=True, index=index)


def _sony_layers(shapes):
    tensors = {}
    for name, shape in shapes.items():
        std = 100 if "G_mapping" in name else 1
        width = shape[1] if len(shape) == 2 else shape[0]
        tensors[f"{name}/W"] = seeded(name, shape, std)
        tensors[f"{name}/b"] = seeded(f"{name}/b", (width,), 0.2 * std)
    return tensors
