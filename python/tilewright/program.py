"""Compiling a program and calling it."""

import functools
import itertools
import mmap
import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from . import _dlpack, _library, _tuning
from ._dlpack import DLTensor, Tensor, borrow, int64s
from ._library import Error, Handle
from ._torch_memory import TorchMemory, torch_memory


@dataclass(frozen=True)
class Device:
    id: str  # what `compile` takes
    name: str
    architecture: str
    note: str  # why "auto" chose it, or why it is unavailable
    is_available: bool
    is_gpu: bool


def _device(info: _library.DeviceInfo) -> Device:
    id, name, architecture, note = (
        (text or b"").decode() for text in (info.id, info.name, info.architecture, info.note)
    )
    return Device(id, name, architecture, note, info.is_available, info.is_gpu)


def devices() -> list[Device]:
    """Every device, and an unavailable one for each backend that has none."""
    found: list[Device] = []
    _library.list_devices(_library.DeviceVisitor(lambda info, _: found.append(_device(info.contents))), None)
    return found


@functools.cache
def _open(device: str, threads: int, stream: int | None) -> Handle:
    """Programs share their devices, and so one pool of threads."""
    options = _library.options_create()
    _library.options_set_threads(options, threads)
    _library.options_set_stream(options, stream)
    handle: Handle = _library.device_open(device.encode(), options)
    return handle


def _current_stream(gpu: int | None) -> int | None:
    return None if gpu is None else _dlpack.current_stream(gpu)


@dataclass(frozen=True)
class Parameter:
    """An argument or a result."""

    dtype: str
    shape: tuple[int | None, ...]  # None for a dynamic size


def _parameters(pointers: Any, count: int) -> tuple[Parameter, ...]:
    declared = (pointer.contents for pointer in pointers[:count])
    return tuple(Parameter(p.dtype.name, tuple(n if n >= 0 else None for n in p.sizes[: p.rank])) for p in declared)


def _parse(source: str | os.PathLike[str], function: str | None) -> Handle:
    """A string is the program itself, and not a file's name, if it has several lines or a function in it."""
    text: bytes | mmap.mmap
    if isinstance(source, str) and ("\n" in source or ("@" in source and "{" in source)):
        name, text = "<text>", source.encode()
    else:
        name = os.fspath(source)
        with open(source, "rb") as file:
            text = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) if os.path.getsize(source) else file.read()
    characters = np.frombuffer(text, np.uint8)
    parse = _library.module_parse_mapped if isinstance(text, mmap.mmap) else _library.module_parse
    try:
        module: Handle = parse(characters.ctypes.data, characters.size, function and function.encode())
    except Error as error:
        error.source = name
        raise
    module.source = name
    return module


def compile(
    source: str | os.PathLike[str],
    device: str = "auto",
    *,
    function: str | None = None,
    constants: Mapping[int, Any] | None = None,
    weights: Mapping[str, Any] | None = None,
    donate: Sequence[int] = (),
    donate_weights: bool = False,
    tile_sizes: Sequence[int] = (),
    interchange: Sequence[int] = (),
    schedule: str | None = None,
    specialize: bool = False,
    tf32: bool = False,
    untuned: bool = False,
    threads: int = 0,
) -> "Program":
    """Compiles MLIR text, or the file of that name, for "cuda[:N]", "opencl[:N]", "cpu", "ref" or the best device.

    `constants` binds arguments by position and `weights` binds weights by name. Both are borrowed, and must not change
    while the program lives. Calls leave bound arguments out. Calls may overwrite the arguments listed in `donate`.
    `donate_weights` frees the text's weights on "cpu" once they are packed, and gives up `check`, `explain` and `tune`.
    """
    module = _parse(source, function)
    for index in itertools.count():
        if not (warning := _library.module_warning(module, index)):
            break
        warnings.warn(f"{module.source}: {warning.decode()}", stacklevel=2)

    options = _library.options_create()
    for position, value in (constants or {}).items():
        options.borrowed[position] = tensor = borrow(value)
        _library.options_bind_argument(options, position, tensor)
    for weight, value in (weights or {}).items():
        options.borrowed[weight] = tensor = borrow(value)
        _library.options_bind_weight(options, weight.encode(), tensor)
    for position in donate:
        _library.options_donate(options, position)
    if tile_sizes:
        _library.options_set_tile_sizes(options, len(tile_sizes), int64s(tile_sizes))
    if interchange:
        _library.options_set_interchange(options, len(interchange), int64s(interchange))
    if schedule:
        _library.options_set_schedule(options, schedule.encode())
    _library.options_set_specialize(options, specialize)
    _library.options_set_donate_module(options, donate_weights)
    _library.options_set_tf32(options, tf32)
    _library.options_set_untuned(options, untuned)
    return Program(module, options, frozenset(donate), device, threads)


def emit(source: str | os.PathLike[str], target: str, arch: str | None = None, *, function: str | None = None) -> str:
    """The kernels as one source file for "cuda", "opencl" or "cpu". It needs no device."""
    module = _parse(source, function)
    return str(_library.emit_source(module, target.encode(), arch and arch.encode(), None))


class Program:
    """A compiled program; `compile` makes one. Any number of threads may call it at once."""

    def __init__(self, module: Handle, options: Handle, donated: frozenset[int], device: str, threads: int) -> None:
        self._donated = donated
        chosen = _open(device, threads, None)
        info = _library.device_describe(chosen).contents
        self._gpu = info.memory.id if info.memory.type == _dlpack.CUDA else None
        self.device = _device(info)
        interface = _library.module_interface(module).contents
        self.arguments = _parameters(interface.arguments, interface.argument_count)
        self.results = _parameters(interface.results, interface.result_count)
        self._unbound = [position for position in range(len(self.arguments)) if position not in options.borrowed]
        self._idle_calls: dict[int | None, list[Call]] = {}  # by stream, so that streams do not wait for each other

        opened = _open(self.device.id, threads, _current_stream(self._gpu))  # where the constants may be in the making
        self._handle: Handle = _library.compile(module, opened, options)
        self._handle.borrowed["constants"] = options
        for warning in {_library.device_warning(chosen), _library.device_warning(opened)} - {None}:
            warnings.warn(warning.decode(errors="replace"), stacklevel=3)

    def __call__(self, *inputs: Any) -> Any:
        """Returns the one result, or a tuple. With PyTorch's CUDA tensors it does not wait for the GPU: see `wait`."""
        idle = self._idle_calls.setdefault(_current_stream(self._gpu), [])
        try:
            call = idle.pop()
        except IndexError:
            call = Call(self)
        try:
            return call._invoke(inputs)
        finally:
            idle.append(call)

    def wait(self) -> None:
        """Waits for the calls that have returned, and raises a kernel's fault. Otherwise a later call raises it."""
        for idle in list(self._idle_calls.values()):
            for _ in range(len(idle)):
                call = idle.pop(0)
                try:
                    call.wait()
                finally:
                    idle.append(call)

    def prepare(self, *inputs: Any) -> "Call":
        """A call that can be run many times. Inputs that are not in the device's memory are copied there now."""
        call = Call(self)
        call._set_inputs(inputs, upload=True)
        return call

    def check(self, *inputs: Any) -> str:
        """Compares a run with the reference interpreter. Raises MismatchError, or says what was compared."""
        return str(_library.call_check(self.prepare(*inputs)._handle))

    def tune(self, *inputs: Any, budget: float = 30) -> list[_tuning.TunedKernel]:
        """Searches for `budget` seconds for faster schedules at these inputs' sizes, and lists the kernels it reached.

        This program gets the winners, and so does every later one. No other thread may call it meanwhile.
        """
        return _tuning.tune(self.prepare(*inputs)._handle, budget)

    def explain(self, *inputs: Any, format: Literal["text", "json", "html"] = "text") -> str:
        """What is fused into each kernel, how it is tiled and why. Given inputs, it times the kernels too."""
        call = self.prepare(*inputs) if inputs else Call(self)
        if inputs:
            call.run()
            _library.call_set_trace(call._handle, _library.TRACE_TIMES)
            call.run()
        return str(_library.call_explain(call._handle, _library.FORMATS[format]))


class Call:
    """A program with its inputs and its memory; `Program.prepare` makes one. It belongs to one thread at a time."""

    def __init__(self, program: Program) -> None:
        # The program itself is not kept: it keeps its idle calls, and a cycle would hold device memory for too long.
        self._unbound, self._donated = program._unbound, program._donated
        self._arguments, self._results, self._gpu = program.arguments, program.results, program._gpu
        self._handle: Handle = _library.call_create(program._handle)
        self._handle.borrowed["program"] = program._handle
        self._inputs: dict[int, tuple[Any, DLTensor]] = {}
        self._handle.borrowed["inputs"] = self._inputs
        self._for_torch = self._on_gpu = False
        self._memory: TorchMemory | None = None
        self._stream: int | None = None

    def run(self) -> None:
        self._use_current_stream()
        _library.call_run(self._handle)

    def start(self) -> None:
        """Queues a run."""
        self._use_current_stream()
        _library.call_start(self._handle)

    def wait(self) -> None:
        _library.call_wait(self._handle)

    def results(self) -> tuple[Any, ...]:
        """Takes the results of the last run; the next one gets new memory."""
        self._use_current_stream()
        return tuple(map(self._take, range(len(self._results))))

    @property
    def kernels(self) -> int:
        """Launches and device copies in the last run."""
        return int(_library.call_statistics(self._handle).contents.kernels)

    def _use_current_stream(self) -> None:
        if (stream := _current_stream(self._gpu)) != self._stream:
            _library.call_set_stream(self._handle, stream)
            self._stream = stream

    def _use_memory(self, memory: TorchMemory | None) -> None:
        if memory is not self._memory:
            _library.call_set_allocator(self._handle, memory and memory.allocator)
            self._memory = memory

    def _set_inputs(self, inputs: Sequence[Any], upload: bool = False) -> None:
        if len(inputs) != len(self._unbound):
            raise TypeError(f"the program takes {len(self._unbound)} inputs, not {len(inputs)}")
        self._use_current_stream()
        self._for_torch, self._on_gpu = any(map(_dlpack.is_torch, inputs)), False
        for position, value in zip(self._unbound, inputs, strict=True):
            if isinstance(value, int | float) and not isinstance(value, np.generic):
                value = _scalar(value, self._arguments[position].dtype)
            tensor = borrow(value, written=position in self._donated)
            on_gpu = tensor.device.type == _dlpack.CUDA
            self._on_gpu |= on_gpu
            set_input = _library.call_upload_input if upload and not on_gpu else _library.call_set_input
            set_input(self._handle, position, tensor)
            self._inputs[position] = value, tensor
        self._use_memory(torch_memory(f"cuda:{self._gpu}") if self._for_torch and self._on_gpu else None)

    def _invoke(self, inputs: Sequence[Any]) -> Any:
        try:
            self._set_inputs(inputs)
            (_library.call_start if self._memory else _library.call_run)(self._handle)
            results = [self._take(index) for index in range(len(self._results))]
        finally:
            self._inputs.clear()
        return results[0] if len(results) == 1 else tuple(results)

    def _take(self, index: int) -> Any:
        """A result, as the kind of tensor that the inputs are."""
        for position in self._donated & self._inputs.keys():
            # A result in a donated input's memory is that input, which alone can keep the memory alive.
            value, donated = self._inputs[position]
            result = _library.call_result(self._handle, index, _library.ON_DEVICE)
            if result.address and result.address == donated.address:
                return value if tuple(value.shape) == result.sizes else value.reshape(result.sizes)
        place = _library.ON_DEVICE if self._on_gpu else _library.ON_HOST
        tensor = Tensor(_library.call_take_result(self._handle, index, place))
        if self._memory:
            return self._memory.adopt(tensor)
        if self._for_torch:
            return sys.modules["torch"].from_dlpack(tensor)
        return tensor if self._on_gpu else _dlpack.to_numpy(tensor)


def _scalar(value: float, dtype: str) -> Any:
    """A Python number as an argument of that type. Floats are rounded; nothing else may change."""
    array = np.asarray(value, _dlpack.numpy_dtype(dtype))
    if "float" not in dtype and array != value:
        raise ValueError(f"{value} is not a value of {dtype}")
    return array
