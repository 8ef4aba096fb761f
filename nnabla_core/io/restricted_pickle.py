"""Read NVIDIA's .pkl files and PyTorch's .pth files, without running anything that they name.

A pickle can call whatever it names. Here each name that these files use leads to a function or
class of this file that only stores data, and any other name ends the reading.
"""

from __future__ import annotations

import io
import math
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from nnabla_core.errors import UserError

MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)
"""What data of an unexpected structure raises."""


@dataclass
class TorchModule:
    """A PyTorch module: its class's name and its attributes. The class's source is dropped."""

    name: str
    attributes: dict[str, Any]


class TensorFlowNetwork:
    """A dnnlib.tflib Network. Its `state` has version, static_kwargs, variables and components."""

    state: dict[str, Any]

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.state = state


class PickledArray:
    """A NumPy array of numbers, in `values`."""

    values: np.ndarray

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, is_fortran, data = state
        self.values = dtype.read(data).reshape(shape, order="F" if is_fortran else "C")


class _Dtype:
    """A NumPy type, which must be a plain number: an array of objects could hold anything."""

    def __init__(self, code: str, *flags: Any) -> None:
        if code not in ("b1", "u1", "i1", "i2", "i4", "i8", "f2", "f4", "f8"):
            raise UserError(f"it holds NumPy data of type {code!r:.40}, which is no plain number")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])

    def read(self, data: bytes) -> np.ndarray:
        """The numbers in these bytes."""
        return np.frombuffer(data, self.dtype)


def _empty_array(*placeholders: Any) -> PickledArray:
    return PickledArray()


def _array_from_buffer(data: bytes, dtype: _Dtype, shape: Any, order: str) -> PickledArray:
    array = PickledArray()
    array.__setstate__((1, shape, dtype, order == "F", data))
    return array


def _scalar(dtype: _Dtype, data: bytes) -> float:
    return dtype.read(data).item()


def _module(record: dict[str, Any]) -> TorchModule:
    return TorchModule(record["class_name"], record["state"])


def _parameter(tensor: np.ndarray, *gradient_settings: Any) -> np.ndarray:
    return tensor


def _tensor(
    storage: np.ndarray, offset: int, shape: Any, strides: Any, *gradient_settings: Any
) -> np.ndarray:
    if math.prod(shape) > storage.size:
        raise ValueError("a tensor is larger than its data")
    size = storage.itemsize
    # This constructor, unlike as_strided, checks that the view stays inside the storage.
    return np.ndarray(shape, storage.dtype, storage, offset * size, [n * size for n in strides])


def _storage(data: bytes) -> np.ndarray:
    """A tensor's memory, which torch.save wrote as five pickles, an 8-byte count and the values."""
    stream = io.BytesIO(data)
    _magic, _version, _platform, header, _keys = (_Unpickler(stream).load() for _ in range(5))
    _, type_code, _key, _device, count, *_ = header
    return np.frombuffer(data, _Dtype(type_code).dtype, count, stream.tell() + 8)


_NUMPY = {
    ("multiarray", "_reconstruct"): _empty_array,
    ("multiarray", "scalar"): _scalar,
    ("numeric", "_frombuffer"): _array_from_buffer,
}
_ALLOWED: dict[tuple[str, str], Any] = {
    ("builtins", "set"): set,
    ("collections", "OrderedDict"): OrderedDict,
    ("dnnlib.util", "EasyDict"): dict,
    ("dnnlib.tflib.network", "Network"): TensorFlowNetwork,
    ("numpy", "dtype"): _Dtype,
    ("numpy", "ndarray"): PickledArray,
    **{(f"numpy.core.{module}", name): own for (module, name), own in _NUMPY.items()},
    **{(f"numpy._core.{module}", name): own for (module, name), own in _NUMPY.items()},
    ("torch_utils.persistence", "_reconstruct_persistent_obj"): _module,
    ("torch._utils", "_rebuild_parameter"): _parameter,
    ("torch._utils", "_rebuild_tensor_v2"): _tensor,
    ("torch.storage", "_load_from_bytes"): _storage,
    ("torch", "HalfStorage"): "f2",
    ("torch", "FloatStorage"): "f4",
    ("torch", "DoubleStorage"): "f8",
    ("torch", "LongStorage"): "i8",
}


class _Unpickler(pickle.Unpickler):
    """An unpickler that imports nothing, and knows only the names in _ALLOWED."""

    def find_class(self, module: str, name: str) -> Any:
        """Our stand-in for a name."""
        if (module, name) not in _ALLOWED:
            named = f"{module}.{name}"
            raise UserError(f"it names {named!r:.200}, which is refused and was not called")
        return _ALLOWED[module, name]

    def persistent_load(self, header: Any) -> Any:
        """A storage's header, as plain data."""
        return header


class _StateUnpickler(_Unpickler):
    """For a file of torch.save, whose tensors' values follow. Each storage starts empty."""

    def __init__(self, file: IO[bytes], most_bytes: int) -> None:
        super().__init__(file)
        self.storages: dict[str, np.ndarray] = {}
        self._bytes_left = most_bytes

    def persistent_load(self, header: Any) -> np.ndarray:
        """The storage that a header names."""
        _, type_code, key, _device, count, *_ = header
        if key not in self.storages:
            dtype = _Dtype(type_code).dtype
            self._bytes_left -= int(count) * dtype.itemsize
            if self._bytes_left < 0:
                raise ValueError("its tensors are larger than the file")
            self.storages[key] = np.empty(count, dtype)
        return self.storages[key]


def read_pickle(path: Path) -> Any:
    """The contents of one of NVIDIA's files. A PyTorch tensor becomes a NumPy array."""
    remedy = "Give a .pkl file that NVIDIA's StyleGAN2 or StyleGAN2-ADA code wrote."
    with _opened(path, remedy) as file:
        return _Unpickler(file).load()


def read_state_dict(path: Path) -> dict[str, np.ndarray]:
    """The tensors, by name, that torch.save wrote: as a zip, or as before PyTorch 1.6."""
    with _opened(path, "Give a state dict that torch.save wrote.") as file:
        read = _zipped_state if file.read(2) == b"PK" else _unzipped_state
        file.seek(0)
        state = read(file, path.stat().st_size)
        if not all(isinstance(tensor, np.ndarray) for tensor in state.values()):
            raise UserError("it holds more than tensors")
        return dict(state)


def _zipped_state(file: IO[bytes], size: int) -> Any:
    with zipfile.ZipFile(file) as archive:
        folder = archive.namelist()[0].partition("/")[0]
        unpickler = _StateUnpickler(archive.open(f"{folder}/data.pkl"), size)
        state = unpickler.load()
        for key, storage in unpickler.storages.items():
            _fill(storage, archive.open(f"{folder}/data/{key}"))
    return state


def _unzipped_state(file: IO[bytes], size: int) -> Any:
    _magic, _version, _platform = (_Unpickler(file).load() for _ in range(3))
    unpickler = _StateUnpickler(file, size)
    state = unpickler.load()
    keys = _Unpickler(file).load()
    if set(keys) != unpickler.storages.keys():
        raise ValueError("its tensors and their data do not match")
    for key in keys:
        file.read(8)  # the storage's count, which its header gave too
        _fill(unpickler.storages[key], file)
    return state


def _fill(storage: np.ndarray, file: IO[bytes]) -> None:
    storage[:] = np.frombuffer(file.read(storage.nbytes), storage.dtype, storage.size)


@contextmanager
def _opened(path: Path, remedy: str) -> Iterator[IO[bytes]]:
    """The file, with one message for anything that goes wrong as it is read."""
    with path.open("rb") as file:
        try:
            yield file
        except UserError as error:
            raise UserError(f"Cannot import {path}: {error}. {remedy}") from None
        except (pickle.UnpicklingError, zipfile.BadZipFile, EOFError, *MALFORMED) as error:
            raise UserError(f"{path} is damaged or is no pickle ({error}). {remedy}") from error
