"""Input and output: messages, files, pictures, published models and exports."""

from nnabla_core.cache import CacheInfo, cache_limit, clear_caches, list_caches
from nnabla_core.export import save_nnp
from nnabla_core.files import atomically, check_writable, save_arrays, write_text
from nnabla_core.hub import ModelUnavailable, is_hub_name, model_file, read_json, read_safetensors
from nnabla_core.outputs import check_output, note_input
from nnabla_core.pictures import (
    ImageFormat,
    ImageList,
    Picture,
    convert_images,
    grid,
    rendered,
    save_picture,
    save_samples,
    to_pixels,
    to_unit_range,
)
from nnabla_core.progress import progress, say, waiting, warn
from nnabla_core.to_onnx.saving import save_onnx
from nnabla_core.video import check_video

__all__ = [
    "CacheInfo",
    "ImageFormat",
    "ImageList",
    "ModelUnavailable",
    "Picture",
    "atomically",
    "cache_limit",
    "check_output",
    "check_video",
    "check_writable",
    "clear_caches",
    "convert_images",
    "grid",
    "is_hub_name",
    "list_caches",
    "model_file",
    "note_input",
    "progress",
    "read_json",
    "read_safetensors",
    "rendered",
    "save_arrays",
    "save_nnp",
    "save_onnx",
    "save_picture",
    "save_samples",
    "say",
    "to_pixels",
    "to_unit_range",
    "waiting",
    "warn",
    "write_text",
]
