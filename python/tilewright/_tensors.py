"""The tensors that the extension does not read by itself. PyTorch is used only if the caller imported it."""

import functools
import importlib
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native

CUDA = 2  # DLDeviceType
LEGACY_STREAM = 1  # CUDA's default stream, as both DLPack and the driver spell it

_native.know_types(np.ndarray)


@functools.cache
def _meet_torch(tensor_type: type) -> None:
    _native.know_types(np.ndarray, tensor_type, getattr(tensor_type, "__dlpack_c_exchange_api__", None))


def numpy_dtype(name: str) -> np.dtype[Any]:
    scalar: type[np.generic] = getattr(np if hasattr(np, name) else importlib.import_module("ml_dtypes"), name)
    return np.dtype(scalar)


def current_stream(gpu: int) -> int:
    """PyTorch's current stream on that GPU, else the default stream."""
    torch = sys.modules.get("torch")
    stream = torch._C._cuda_getCurrentRawStream(gpu) if torch and torch.cuda.is_initialized() else 0
    return stream or LEGACY_STREAM


def readable(value: Any, dtype: str | None, is_written: bool) -> Any:
    """`value` as a regular array or a DLPack capsule. `dtype` is that of the argument, if a number may stand for it."""
    if isinstance(value, np.ndarray | np.generic):
        if is_written and isinstance(value, np.ndarray):
            raise ValueError("an array that is written in place must be writeable, aligned and in native byte order")
        return np.array(value, value.dtype.newbyteorder("="), order="C")
    if dtype and isinstance(value, int | float):
        array = np.asarray(value, numpy_dtype(dtype))
        if "float" not in dtype and array != value:
            raise ValueError(f"{value} is not a value of {dtype}")
        return array
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        _meet_torch(torch.Tensor)
        # Work on a PyTorch tensor goes to its own current stream, so there is nothing to wait for.
        return torch.to_dlpack(value.detach().resolve_neg())
    if hasattr(value, "__dlpack__"):
        kind, number = value.__dlpack_device__()
        return value.__dlpack__(stream=current_stream(number) if kind == CUDA else None)
    raise TypeError(f"expected a NumPy array or a DLPack tensor, got {type(value).__name__}")


def to_numpy(tensor: _native.Tensor) -> NDArray[Any]:
    array = np.asarray(tensor)
    return array.view(numpy_dtype(tensor.dtype)) if array.dtype.kind == "V" else array
