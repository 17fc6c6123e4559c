"""Compiles tensor programs in MLIR linalg text for CUDA, OpenCL or the CPU, and calls them like functions."""

from ._dlpack import Tensor
from ._library import DeviceError, Error, MismatchError, ProgramError
from ._tuning import TunedKernel
from .program import Call, Device, Program, compile, devices, emit

__all__ = [
    "Call",
    "Device",
    "DeviceError",
    "Error",
    "MismatchError",
    "Program",
    "ProgramError",
    "Tensor",
    "TunedKernel",
    "compile",
    "devices",
    "emit",
]
