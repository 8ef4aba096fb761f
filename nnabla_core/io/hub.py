"""Published models: find their files in a folder or on the Hugging Face Hub, and read them."""

from __future__ import annotations

import json
import logging
import os
import re
from http import HTTPStatus
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from nnabla_core.errors import UserError
from nnabla_core.io.outputs import note_input
from nnabla_core.io.progress import waiting

_DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "I64": "<i8", "I32": "<i4", "U8": "u1"}


class ModelUnavailable(UserError):
    """The Hub cannot be reached, or does not offer the file."""


def is_hub_name(model: str | os.PathLike[str]) -> bool:
    """Whether this is owner/name. If a folder called `owner` is here, it is a path instead."""
    match = isinstance(model, str) and re.fullmatch(r"(\w[\w.-]*)/\w[\w.-]*", model)
    return bool(match and not os.path.exists(match[1]))


def model_file(model: str | os.PathLike[str], *names: str) -> Path:
    """The first of `names` that the model has. `model` is a folder or a Hugging Face name.

    A file is downloaded once, into the Hub's own cache, and found there without a network.
    """
    if is_hub_name(model):
        path = _download(str(model), names)
    else:
        path = _in_folder(Path(os.path.expanduser(model)), names)
    note_input(path, "a file of the model")
    return path


def _in_folder(folder: Path, names: tuple[str, ...]) -> Path:
    if not folder.is_dir():
        raise UserError(f"{folder} is neither a folder nor a Hugging Face name like owner/name.")
    for name in names:
        if (folder / name).is_file():
            return folder / name
    raise UserError(f"{folder} has no {' or '.join(names)}. Give the folder of a whole model.")


def _download(model: str, names: tuple[str, ...]) -> Path:
    import huggingface_hub as hub  # slow to import, and most commands never need it

    for name in names:
        cached = hub.try_to_load_from_cache(model, name)
        if isinstance(cached, str):
            return Path(cached)
    logger = logging.getLogger("huggingface_hub")
    level = logger.level
    logger.setLevel(logging.ERROR)  # it would report each retry
    try:
        for name in names:
            try:
                with waiting(f"Downloading {name} of {model}"):
                    return Path(hub.hf_hub_download(model, name))
            except hub.errors.LocalEntryNotFoundError as error:
                # No answer came, or a mirror's bare 404, which lacks the Hub's own error code.
                response = getattr(error.__cause__, "response", None)
                if getattr(response, "status_code", None) != HTTPStatus.NOT_FOUND:
                    raise
            except hub.errors.EntryNotFoundError:
                continue
    except Exception as error:  # the client's transports share no narrower base
        cause = str(error).strip().partition("\n")[0]
        raise ModelUnavailable(
            f"'{model}' is no folder here, and the Hugging Face Hub did not give its "
            f"{' or '.join(names)} ({type(error).__name__}: {cause}). Check the name and the "
            "connection, or download the model elsewhere and give its folder."
        ) from error
    finally:
        logger.setLevel(level)
    raise ModelUnavailable(f"'{model}' on the Hugging Face Hub has no {' or '.join(names)}.")


def read_json(path: Path) -> dict[str, Any]:
    """The settings in a model's JSON file."""
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON ({error}). Download it again.") from error
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold a JSON object of settings.")
    return content


def read_safetensors(path: Path) -> dict[str, np.ndarray]:
    """Every tensor of a safetensors file, by name. Floating-point ones become float32."""
    try:
        tensors = safetensors.deserialize(path.read_bytes())
    except safetensors.SafetensorError as error:
        raise UserError(
            f"{path} is damaged or is no safetensors file ({error}). Download it again; in a "
            "git clone, run git lfs pull."
        ) from error
    return {name: _as_array(path, name, **tensor) for name, tensor in tensors}


def _as_array(path: Path, name: str, dtype: str, shape: list[int], data: bytes) -> np.ndarray:
    if dtype == "BF16":  # the upper half of a float32; NumPy has no such type
        return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32).reshape(shape)
    if dtype not in _DTYPES:
        raise UserError(f"'{name}' in {path} has the type {dtype}. Save the model as float32.")
    array = np.frombuffer(data, _DTYPES[dtype]).reshape(shape)
    return array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array
