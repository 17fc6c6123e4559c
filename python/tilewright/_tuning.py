"""Searching for faster schedules."""

import itertools
import os
import signal
import threading
from dataclasses import dataclass

from . import _library
from ._library import Handle


@dataclass(frozen=True)
class TunedKernel:
    """One kernel, standing for all that compute the same on the same sizes."""

    op: str
    line: int
    sizes: str
    runs: int  # in one run of the program
    tried: int  # candidates
    default_schedule: str
    default_ms: float
    schedule: str  # the default, unless another beat it by more than the noise
    ms: float
    meets_reference: bool  # false if a winner was compared with the default schedule alone, for lack of time


def _kernel(k: _library.TunedKernel) -> TunedKernel:
    op, sizes, default, schedule = (text.decode() for text in (k.op, k.sizes, k.default_schedule, k.schedule))
    return TunedKernel(op, k.line, sizes, k.runs, k.tried, default, k.default_ms, schedule, k.ms, k.meets_reference)


def tune(call: Handle, budget: float) -> list[TunedKernel]:
    """Ctrl-C stops the tuner between two candidates, so that it keeps what it has found, and is then passed on."""
    interrupted = threading.Event()
    options, worker = _library.options_create(), os.fsencode(_library.COMMAND)
    go_on = _library.ProgressFunction(lambda *_: not interrupted.is_set())
    _library.options_set_budget(options, budget)
    _library.options_set_worker(options, worker)
    _library.options_set_progress(options, go_on, None)
    is_main = threading.current_thread() is threading.main_thread()
    handler = signal.signal(signal.SIGINT, lambda *_: interrupted.set()) if is_main else None
    try:
        tuning = _library.tune(call, options)
    finally:
        if is_main:
            signal.signal(signal.SIGINT, handler)
        if interrupted.is_set():
            signal.raise_signal(signal.SIGINT)
    kernels = itertools.takewhile(bool, (_library.tuning_kernel(tuning, index) for index in itertools.count()))
    return [_kernel(kernel.contents) for kernel in kernels if kernel.contents.schedule]
