"""Published models: find their files in a folder or on the Hugging Face Hub, and read them."""

from __future__ import annotations

import json
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any, Union

import numpy as np
import safetensors

from nnabla_core.errors import UserError
from nnabla_core.io.outputs import note_input
from nnabla_core.io.progress import waiting

_DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "I64": "<i8", "I32": "<i4", "U8": "u1"}
_NO_ACCESS = "Check the name. For a private or gated model, set HF_TOKEN to a token with access."
_REMEDIES = {401: _NO_ACCESS, 403: _NO_ACCESS, 404: "Check the name and the revision."}

ModelName = Union[str, "os.PathLike[str]"]
"""A folder, or a Hugging Face name: owner/name, or owner/name@revision."""


class ModelUnavailable(UserError):
    """The Hub did not give a model's file."""


class HubUnreachable(ModelUnavailable):
    """No answer came from the Hub, and the file is not in the cache."""


def is_hub_name(model: ModelName) -> bool:
    """Whether `model` is owner/name[@revision]. If a folder `owner` is here, it is a path."""
    match = isinstance(model, str) and re.fullmatch(r"(\w[\w.-]*)/\w[\w.-]*(@\w[\w./-]*)?", model)
    return bool(match and not os.path.exists(match[1]))


def pinned(model: ModelName, *names: str) -> str:
    """A Hub model as owner/name@commit, so that all its files come from one commit.

    `names` are as for `model_file`, whose download tells the commit. A folder is made absolute.
    """
    if not is_hub_name(model):
        return os.path.abspath(os.path.expanduser(model))
    folders = model_file(model, *names).parts
    commit = folders[-folders[::-1].index("snapshots")]  # .../snapshots/COMMIT/NAME
    return f"{str(model).partition('@')[0]}@{commit}"


def model_file(model: ModelName, *names: str) -> Path:
    """One of the model's files `names`: the first in its folder, or in the cache, or on the Hub.

    As with `hf_hub_download`, the Hub is asked for a newer file, and without an answer the cached
    file is used. To read several files of one model, pass it through `pinned` first.
    """
    path = find_model_file(model, *names)
    if path is not None:
        return path
    wanted = " or ".join(names)
    if is_hub_name(model):
        raise ModelUnavailable(
            f"'{model}' is no folder here, and the Hugging Face Hub has no {wanted} for it "
            "(HTTP 404). Check the name and the revision."
        )
    raise UserError(f"{model} has no {wanted}. Give the folder of a whole model.")


def find_model_file(model: ModelName, *names: str) -> Path | None:
    """As `model_file`, but None if the model is known to have none of these files."""
    if is_hub_name(model):
        path = _from_hub(str(model), names)
    else:
        folder = Path(os.path.expanduser(model))
        if not folder.is_dir():
            raise UserError(f"{folder} is neither a folder nor a Hugging Face name, owner/name.")
        path = next((folder / name for name in names if (folder / name).is_file()), None)
    if path is not None:
        note_input(path, "a file of the model")
    return path


def _from_hub(model: str, names: tuple[str, ...]) -> Path | None:
    import huggingface_hub as hub  # slow to import, and most commands never need it

    repository, _, revision = model.partition("@")
    # For each name: its path, None if the cache does not know it, or a mark that the Hub lacks it.
    cached = {
        name: hub.try_to_load_from_cache(repository, name, revision=revision or None)
        for name in names
    }
    is_commit = re.fullmatch(r"[0-9a-f]{40}", revision)
    for name in sorted(names, key=lambda name: not isinstance(cached[name], str)):
        if is_commit and cached[name] is hub._CACHED_NO_EXIST:
            continue
        try:
            with _without_retry_messages(), waiting(f"Fetching {name} of {repository}"):
                return Path(hub.hf_hub_download(repository, name, revision=revision or None))
        except Exception as error:  # the client's transports share no narrower base
            if not _says_missing(error):
                raise _download_error(model, name, error) from error
    return None


@contextmanager
def _without_retry_messages() -> Iterator[None]:
    logger = logging.getLogger("huggingface_hub")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def _status(error: Exception) -> int | None:
    """The HTTP status behind an error of the Hub's client, if the Hub answered."""
    answers = [getattr(link, "response", None) for link in (error, error.__cause__)]
    return next((answer.status_code for answer in answers if answer is not None), None)


def _says_missing(error: Exception) -> bool:
    """Whether the Hub answered that it lacks the file, rather than the model or the revision."""
    from huggingface_hub import errors

    return isinstance(error, errors.EntryNotFoundError) and _status(error) == HTTPStatus.NOT_FOUND


def _download_error(model: str, name: str, error: Exception) -> ModelUnavailable:
    from huggingface_hub import errors

    failed = f"'{model}' is no folder here, and the Hugging Face Hub did not give its {name}"
    cause = error.__cause__ or error
    status = _status(error)
    if status is not None:
        remedy = _REMEDIES.get(status, "Try again later.")
        return ModelUnavailable(f"{failed} (HTTP {status}). {remedy}")
    first_line = str(cause).strip().partition("\n")[0]
    message = (
        f"{failed} ({type(cause).__name__}: {first_line}). Check the connection, or download the "
        "model elsewhere and give its folder."
    )
    is_silent = isinstance(error, errors.LocalEntryNotFoundError)
    is_answer = isinstance(cause, errors.FileMetadataError)  # from a server that is no Hub
    return HubUnreachable(message) if is_silent and not is_answer else ModelUnavailable(message)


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
