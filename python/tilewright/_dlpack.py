"""Tensors in and out of the library through DLPack, without copies. PyTorch is used only if the caller imported it."""

import importlib
import sys
import weakref
from ctypes import (
    CFUNCTYPE,
    POINTER,
    PYFUNCTYPE,
    Structure,
    c_char_p,
    c_int,
    c_int64,
    c_uint8,
    c_uint16,
    c_uint64,
    c_void_p,
    py_object,
    pythonapi,
)
from typing import Any

import numpy as np
from numpy.typing import NDArray

CPU, CUDA = 1, 2  # DLDeviceType
LEGACY_STREAM = 1  # CUDA's default stream, as both DLPack and the driver spell it

# DLDataType's code and bits, by the name that NumPy, ml_dtypes and PyTorch share.
DTYPES = {
    **{f"int{bits}": (0, bits) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (1, bits) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (2, bits) for bits in (16, 32, 64)},
    "bfloat16": (4, 16),
    "bool": (6, 8),
    "float8_e4m3fn": (10, 8),
    "float8_e5m2": (12, 8),
}
_DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}


class DLDevice(Structure):
    _fields_ = (("type", c_int), ("id", c_int))


class DLDataType(Structure):
    _fields_ = (("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16))

    @property
    def name(self) -> str:
        return _DTYPE_NAMES[self.code, self.bits]


class DLTensor(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", DLDevice),
        ("ndim", c_int),
        ("dtype", DLDataType),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )
    owner: object  # keeps the elements alive

    @property
    def address(self) -> int:
        return int((self.data or 0) + self.byte_offset)

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(self.shape[: self.ndim])


class DLManagedTensor(Structure):
    _fields_ = (("tensor", DLTensor), ("context", c_void_p), ("deleter", CFUNCTYPE(None, c_void_p)))


_CAPSULE_NAME = b"dltensor"
_new_capsule = PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", pythonapi))
_capsule_pointer = PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", pythonapi))


def int64s(values: Any) -> Any:
    return (c_int64 * len(values))(*values)


def numpy_dtype(name: str) -> np.dtype[Any]:
    scalar: type[np.generic] = getattr(np if hasattr(np, name) else importlib.import_module("ml_dtypes"), name)
    return np.dtype(scalar)


def is_torch(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def current_stream(gpu: int) -> int:
    """PyTorch's current stream on that GPU, else the default stream."""
    torch = sys.modules.get("torch")
    stream = torch.cuda.current_stream(gpu).cuda_stream if torch and torch.cuda.is_initialized() else 0
    return stream or LEGACY_STREAM


def borrow(value: Any, written: bool = False) -> DLTensor:
    """Describes `value`, and keeps it alive. With `written`, refuses one that cannot be written in place."""
    if isinstance(value, np.ndarray | np.generic):
        return _borrow_array(np.asarray(value), written)
    if is_torch(value):
        # Work on a PyTorch tensor goes to its own current stream, so there is nothing to wait for.
        capsule = sys.modules["torch"].to_dlpack(value.detach().resolve_neg())
    elif hasattr(value, "__dlpack__"):
        kind, number = value.__dlpack_device__()
        capsule = value.__dlpack__(stream=current_stream(number) if kind == CUDA else None)
    else:
        raise TypeError(f"expected a NumPy array or a DLPack tensor, got {type(value).__name__}")
    tensor = DLTensor.from_address(_capsule_pointer(capsule, _CAPSULE_NAME))
    tensor.owner = capsule  # which is never marked as used, so it releases the tensor itself
    return tensor


def _borrow_array(array: NDArray[Any], written: bool) -> DLTensor:
    """NumPy's own export refuses bfloat16 and read-only arrays."""
    dtype = DTYPES.get(array.dtype.name)
    if dtype is None:
        raise TypeError(f"arrays of {array.dtype} are not supported")
    usable = array.dtype.isnative and array.flags.aligned and all(step % array.itemsize == 0 for step in array.strides)
    if written and not (usable and array.flags.writeable):
        raise ValueError("an array that is written in place must be writeable, aligned and in native byte order")
    if not usable:
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    strides = int64s([step // array.itemsize for step in array.strides])
    tensor = DLTensor(array.ctypes.data, (CPU, 0), array.ndim, (*dtype, 1), int64s(array.shape), strides)
    tensor.owner = array
    return tensor


class Tensor:
    """A result in a GPU's memory. One `from_dlpack` call, of any library, takes it over."""

    def __init__(self, address: int) -> None:
        """Owns the DLManagedTensor at `address`."""
        managed = DLManagedTensor.from_address(address)
        tensor = managed.tensor
        self.shape: tuple[int, ...] = tensor.sizes
        self.dtype: str = tensor.dtype.name
        self._managed = address
        self._device = tensor.device.type, tensor.device.id
        self.address, self._itemsize = tensor.address, tensor.dtype.bits // 8
        self.release = weakref.finalize(self, managed.deleter, address)
        self.release.atexit = False

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device

    def __dlpack__(self, **_: object) -> object:
        if not self.release.detach():
            raise BufferError("the tensor has already been taken over")
        return _new_capsule(self._managed, _CAPSULE_NAME, None)


class _HostMemory:
    """Shows a Tensor to NumPy, whose array then keeps it alive."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor
        self.__array_interface__ = {
            "version": 3,
            "shape": tensor.shape,
            "typestr": f"|V{tensor._itemsize}",
            "data": (tensor.address, False),
        }


def to_numpy(tensor: Tensor) -> NDArray[Any]:
    dtype = numpy_dtype(tensor.dtype)
    return np.empty(tensor.shape, dtype) if 0 in tensor.shape else np.asarray(_HostMemory(tensor)).view(dtype)
