"""tilewright.h as ctypes declarations. ctypes releases the GIL for the length of each call."""

import os
import weakref
from collections.abc import Callable
from ctypes import (
    CDLL,
    CFUNCTYPE,
    POINTER,
    Structure,
    byref,
    c_bool,
    c_char_p,
    c_double,
    c_int,
    c_int64,
    c_size_t,
    c_uint32,
    c_void_p,
    string_at,
)
from pathlib import Path
from typing import Any

from ._dlpack import DLDataType, DLDevice, DLTensor


class Error(Exception):
    """`line` and `column` are the place in the program's text, counted from 1; 0 when there is none."""

    def __init__(self, message: str, line: int = 0, column: int = 0, source: str = "") -> None:
        super().__init__(message)
        self.message, self.line, self.column, self.source = message, line, column, source

    def __str__(self) -> str:
        return f"{self.source}:{self.line}:{self.column}: {self.message}" if self.line else self.message


class ProgramError(Error, ValueError):
    """A wrong or unsupported program, input or option, or a run-time check that failed."""


class DeviceError(Error, RuntimeError):
    """A device is missing, out of memory or lost, or its compiler failed."""


class MismatchError(Error):
    """Results differ from the reference interpreter's."""


_ERROR_OF_STATUS = {1: ProgramError, 2: ProgramError, 7: MismatchError}
ON_DEVICE, ON_HOST = 0, 1
TRACE_TIMES = 2
FORMATS = {"text": 0, "json": 1, "html": 2}


class Parameter(Structure):
    _fields_ = (
        ("name", c_char_p),
        ("type_name", c_char_p),
        ("dtype", DLDataType),
        ("bits", c_int),
        ("rank", c_int),
        ("sizes", POINTER(c_int64)),
        ("is_scalar", c_bool),
    )


class Interface(Structure):
    _fields_ = (
        ("name", c_char_p),
        *((f"{group}_count", c_int) for group in ("argument", "result", "weight")),
        *((group, POINTER(POINTER(Parameter))) for group in ("arguments", "results", "weights")),
    )


class DeviceInfo(Structure):
    _fields_ = (
        *((text, c_char_p) for text in ("id", "name", "architecture", "note")),
        ("is_available", c_bool),
        ("is_gpu", c_bool),
        ("units", c_int),
        ("memory_bytes", c_int64),
        ("memory", DLDevice),
    )


class Statistics(Structure):
    _fields_ = (("kernels", c_int64), ("temp_bytes", c_int64), ("launch_count", c_int64), ("compile_ms", c_double))


class TunedKernel(Structure):
    _fields_ = (
        ("op", c_char_p),
        ("sizes", c_char_p),
        ("line", c_uint32),
        ("runs", c_int),
        ("share", c_double),
        ("verdict", c_int),
        ("default_schedule", c_char_p),
        ("schedule", c_char_p),
        *((number, c_double) for number in ("default_ms", "ms", "searched_ms", "space")),
        *((count, c_int) for count in ("unfit", "tried", "failed", "tried_before")),
        ("meets_reference", c_bool),
    )


ProgressFunction = CFUNCTYPE(c_bool, c_void_p, c_void_p)
DeviceVisitor = CFUNCTYPE(None, POINTER(DeviceInfo), c_void_p)
AllocateFunction = CFUNCTYPE(c_void_p, c_size_t, c_void_p, c_void_p)
ReleaseFunction = CFUNCTYPE(None, c_void_p, c_size_t, c_void_p, c_void_p)


class Allocator(Structure):
    _fields_ = (("allocate", AllocateFunction), ("release", ReleaseFunction), ("data", c_void_p))


_PATH = Path(os.environ.get("TILEWRIGHT_LIBRARY") or Path(__file__).with_name("libtilewright.so")).absolute()
COMMAND = _PATH.with_name("tilewright")
_library = CDLL(str(_PATH))


def _plain(name: str, result: Any, *parameters: Any) -> Callable[..., Any]:
    function = _library[name]
    function.restype, function.argtypes = result, parameters
    return function


def _checked(name: str, *parameters: Any) -> Callable[..., None]:
    """A function that returns a status and ends in `error`. A failure becomes an exception."""
    function = _plain(name, c_int, *parameters, POINTER(c_void_p))

    def call(*arguments: Any) -> None:
        error = c_void_p()
        if status := function(*arguments, byref(error)):
            details = _error_message(error).decode(errors="replace"), _error_line(error), _error_column(error)
            _error_free(error)
            raise _ERROR_OF_STATUS.get(status, DeviceError)(*details, _source(arguments))

    return call


def _making(name: str, wrap: Callable[[Any], Any], *parameters: Any) -> Callable[..., Any]:
    """A checked function that ends in `out, error`. It returns `wrap` of the address stored in `out`."""
    function = _checked(name, *parameters, POINTER(c_void_p))

    def call(*arguments: Any) -> Any:
        out = c_void_p()
        function(*arguments, byref(out))
        made = wrap(out.value)
        if isinstance(made, Handle):
            made.source = _source(arguments)
        return made

    return call


class Handle:
    """An object of the library. It is freed with this one, and only then lets go of what is in `borrowed`."""

    def __init__(self, address: int, free: Callable[..., None]) -> None:
        self._as_parameter_ = c_void_p(address)
        self.source = ""  # the name of the program's text, for errors
        self.borrowed: dict[object, object] = {}
        weakref.finalize(self, lambda _borrowed: free(address), self.borrowed).atexit = False


def _source(arguments: tuple[Any, ...]) -> str:
    return arguments[0].source if arguments and isinstance(arguments[0], Handle) else ""


def _handle(free_name: str) -> Callable[[int], Handle]:
    free = _plain(free_name, None, c_void_p)
    return lambda address: Handle(address, free)


def _text(address: int) -> str:
    try:
        return string_at(address).decode(errors="replace")
    finally:
        _free(address)


_free = _plain("free", None, c_void_p)
_error_message = _plain("tw_error_message", c_char_p, c_void_p)
_error_line = _plain("tw_error_line", c_uint32, c_void_p)
_error_column = _plain("tw_error_column", c_uint32, c_void_p)
_error_free = _plain("tw_error_free", None, c_void_p)

module_parse = _making("tw_module_parse", _handle("tw_module_free"), c_void_p, c_size_t, c_char_p)
module_parse_mapped = _making("tw_module_parse_mapped", _handle("tw_module_free"), c_void_p, c_size_t, c_char_p)
module_interface = _plain("tw_module_interface", POINTER(Interface), c_void_p)
module_warning = _plain("tw_module_warning", c_char_p, c_void_p, c_int)

options_create = _making("tw_options_create", _handle("tw_options_free"))
options_set_threads = _checked("tw_options_set_threads", c_void_p, c_int)
options_set_stream = _plain("tw_options_set_stream", None, c_void_p, c_void_p)
options_set_tile_sizes = _checked("tw_options_set_tile_sizes", c_void_p, c_int, POINTER(c_int64))
options_set_interchange = _checked("tw_options_set_interchange", c_void_p, c_int, POINTER(c_int64))
options_set_schedule = _checked("tw_options_set_schedule", c_void_p, c_char_p)
options_set_specialize = _plain("tw_options_set_specialize", None, c_void_p, c_bool)
options_set_donate_module = _plain("tw_options_set_donate_module", None, c_void_p, c_bool)
options_set_tf32 = _plain("tw_options_set_tf32", None, c_void_p, c_bool)
options_set_untuned = _plain("tw_options_set_untuned", None, c_void_p, c_bool)
options_set_budget = _checked("tw_options_set_budget", c_void_p, c_double)
options_set_progress = _plain("tw_options_set_progress", None, c_void_p, ProgressFunction, c_void_p)
options_set_worker = _plain("tw_options_set_worker", None, c_void_p, c_char_p)
options_bind_argument = _checked("tw_options_bind_argument", c_void_p, c_int, POINTER(DLTensor))
options_bind_weight = _checked("tw_options_bind_weight", c_void_p, c_char_p, POINTER(DLTensor))
options_donate = _checked("tw_options_donate", c_void_p, c_int)

list_devices = _checked("tw_list_devices", DeviceVisitor, c_void_p)
device_open = _making("tw_device_open", _handle("tw_device_free"), c_char_p, c_void_p)
device_warning = _plain("tw_device_warning", c_char_p, c_void_p)
device_describe = _plain("tw_device_describe", POINTER(DeviceInfo), c_void_p)

compile = _making("tw_compile", _handle("tw_program_free"), c_void_p, c_void_p, c_void_p)

call_create = _making("tw_call_create", _handle("tw_call_free"), c_void_p)
call_set_stream = _plain("tw_call_set_stream", None, c_void_p, c_void_p)
call_set_allocator = _plain("tw_call_set_allocator", None, c_void_p, POINTER(Allocator))
call_set_input = _checked("tw_call_set_input", c_void_p, c_int, POINTER(DLTensor))
call_upload_input = _checked("tw_call_upload_input", c_void_p, c_int, POINTER(DLTensor))
call_set_output = _checked("tw_call_set_output", c_void_p, c_int, POINTER(DLTensor))
call_run = _checked("tw_call_run", c_void_p)
call_start = _checked("tw_call_start", c_void_p)
call_wait = _checked("tw_call_wait", c_void_p)
call_result = _making("tw_call_result", DLTensor.from_address, c_void_p, c_int, c_int)
call_take_result = _making("tw_call_take_result", int, c_void_p, c_int, c_int)
call_statistics = _plain("tw_call_statistics", POINTER(Statistics), c_void_p)
call_set_trace = _plain("tw_call_set_trace", None, c_void_p, c_int)
call_explain = _making("tw_call_explain", _text, c_void_p, c_int)
call_check = _making("tw_call_check", _text, c_void_p)

tune = _making("tw_tune", _handle("tw_tuning_free"), c_void_p, c_void_p)
tuning_kernel = _plain("tw_tuning_kernel", POINTER(TunedKernel), c_void_p, c_int)

emit_source = _making("tw_emit_source", _text, c_void_p, c_char_p, c_char_p, c_void_p)
