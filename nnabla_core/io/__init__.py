"""Input and output: messages, files, pictures, published models and exports."""

from importlib.util import find_spec

if find_spec("nnabla") is not None:  # a saved program runs with only JAX and NumPy installed
    from nnabla_core.export.onnx.saving import save_onnx
    from nnabla_core.io.cache import CacheInfo, cache_limit, clear_caches, list_caches
    from nnabla_core.io.files import atomically, save_arrays, write_text
    from nnabla_core.io.hub import (
        ModelName,
        ModelUnavailable,
        find_model_file,
        is_hub_name,
        model_file,
        pinned,
        read_json,
        read_safetensors,
    )
    from nnabla_core.io.outputs import check_output, note_input
    from nnabla_core.io.pictures import (
        ImageFormat,
        ImageList,
        Picture,
        check_picture,
        convert_images,
        grid,
        grid_size,
        rendered,
        save_picture,
        save_video,
        to_pixels,
        to_unit_range,
    )
    from nnabla_core.io.progress import progress, say, waiting, warn
    from nnabla_core.io.restricted_pickle import (
        MALFORMED,
        TensorFlowNetwork,
        TorchModule,
        read_pickle,
    )
    from nnabla_core.io.samples import check_samples, save_samples, seed_names
    from nnabla_core.io.video import check_video
    from nnabla_core.io.yaml_text import dump_yaml, parse_yaml

__all__ = [
    "MALFORMED",
    "CacheInfo",
    "ImageFormat",
    "ImageList",
    "ModelName",
    "ModelUnavailable",
    "Picture",
    "TensorFlowNetwork",
    "TorchModule",
    "atomically",
    "cache_limit",
    "check_output",
    "check_picture",
    "check_samples",
    "check_video",
    "clear_caches",
    "convert_images",
    "dump_yaml",
    "find_model_file",
    "grid",
    "grid_size",
    "is_hub_name",
    "list_caches",
    "model_file",
    "note_input",
    "parse_yaml",
    "pinned",
    "progress",
    "read_json",
    "read_pickle",
    "read_safetensors",
    "rendered",
    "save_arrays",
    "save_onnx",
    "save_picture",
    "save_samples",
    "save_video",
    "say",
    "seed_names",
    "to_pixels",
    "to_unit_range",
    "waiting",
    "warn",
    "write_text",
]
