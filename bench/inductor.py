#!/usr/bin/env python3
"""torch.compile with tilewright beside Inductor, on the CPU. See bench/README.md. It needs torch and transformers."""

import argparse
import copy
import functools
import multiprocessing
import os
import signal
import statistics
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import torch
import transformers

import architectures
import trained

MODELS = ["llama", "vit", "convnext", "unet", "t5", "whisper"]
TURNS, TURN_SECONDS, TOLERANCE = 5, 0.15, 1e-4
TARGETS = "first result at least 5x, second process at most +1 s, warm at least 1.0x on each and 1.2x on average"


def _compiled(function: Any, contestant: str, is_frozen: bool) -> Any:
    if contestant == "eager":
        return function
    if contestant == "inductor":
        from torch._inductor import config

        config.freezing = is_frozen
        return torch.compile(function)
    if contestant == "tracing":  # Dynamo and AOTAutograd, and then PyTorch's own kernels
        from torch._dynamo.backends.common import aot_autograd
        from torch._dynamo.backends.debugging import boxed_nop

        from tilewright._aten.decompositions import decompositions

        return torch.compile(function, backend=aot_autograd(fw_compiler=boxed_nop, decompositions=decompositions()))
    from tilewright.backend import backend

    return torch.compile(function, backend=backend, options={"frozen": is_frozen})


def _inference(name: str, compile: Callable[[Any], Any]) -> tuple[Callable[[], Any], Callable[[], Any]]:
    """A call in eager PyTorch, and the same call compiled."""
    model, inputs = architectures.build(name, is_tiny=False)
    fast = functools.cache(lambda: compile(model))
    torch.set_grad_enabled(False)
    return lambda: model(**inputs), lambda: fast()(**inputs)


def _training(name: str, compile: Callable[[Any], Any]) -> tuple[Callable[[], Any], Callable[[], Any]]:
    """Steps of SGD, which give the loss. The optimizer is eager on both sides."""
    model, inputs = trained.build(name)

    def stepper(own: Any, prepare: Callable[[Any], Any]) -> Callable[[], Any]:
        forward, optimizer = functools.cache(lambda: prepare(own)), torch.optim.SGD(own.parameters(), 1e-3)

        def step() -> Any:
            optimizer.zero_grad()
            loss = forward()(*inputs)
            loss.backward()
            optimizer.step()
            return loss.detach()

        return step

    return stepper(copy.deepcopy(model), lambda own: own), stepper(model, compile)


def _serve(pipe: Connection, name: str, contestant: str, caches: str, is_frozen: bool) -> None:
    """Sends the time to the first result, and then the median time of a call for each turn that it is asked for."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["TILEWRIGHT_CACHE_DIR"] = tempfile.tempdir = caches
    calls = _training if name in trained.MODELS else _inference
    eager, fast = calls(name, lambda model: _compiled(model, contestant, is_frozen))
    with torch._dynamo.config.patch(allow_rnn=True):
        want = eager()
        start = time.perf_counter()
        got = fast()
        seconds = time.perf_counter() - start
        assert architectures.error(got, want) < TOLERANCE, f"{contestant} is wrong on {name}"
        pipe.send(seconds)
        while pipe.recv():
            times: list[float] = []
            while len(times) < 3 or sum(times) < TURN_SECONDS:
                times.append(timeit.timeit(fast, number=1))
            pipe.send(statistics.median(times))


class Contestant:
    """A process, which is stopped outside its turns so that threads that spin cannot slow another."""

    def __init__(self, *settings: Any) -> None:
        self._pipe, theirs = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("fork").Process(target=_serve, args=(theirs, *settings))
        self._process.start()
        theirs.close()
        self.first: float = self._pipe.recv()
        self._signal(signal.SIGSTOP)

    def _signal(self, number: int) -> None:
        assert self._process.pid
        os.kill(self._process.pid, number)

    def turn(self) -> float:
        self._signal(signal.SIGCONT)
        self._pipe.send(True)
        seconds: float = self._pipe.recv()
        self._signal(signal.SIGSTOP)
        return seconds

    def __enter__(self) -> "Contestant":
        return self

    def __exit__(self, *_: object) -> None:
        self._signal(signal.SIGCONT)
        self._pipe.send(False)
        self._process.join()


def _race(name: str, is_frozen: bool) -> float:
    """Prints a row, and returns the warm speed-up."""
    with (
        tempfile.TemporaryDirectory() as caches,
        Contestant(name, "tilewright", caches, is_frozen) as ours,
        Contestant(name, "tilewright", caches, is_frozen) as second,
        Contestant(name, "tracing", caches, is_frozen) as tracing,
        Contestant(name, "inductor", caches, is_frozen) as theirs,
        Contestant(name, "eager", caches, is_frozen) as eager,
    ):
        turns = [(ours.turn(), theirs.turn(), eager.turn()) for _ in range(TURNS)]
    warm, peer, plain = (1e3 * statistics.median(times) for times in zip(*turns, strict=True))
    first = f"{ours.first:.1f} | {theirs.first:.1f} | **{theirs.first / ours.first:.1f}**"
    again = f"{tracing.first:.1f} | {second.first - tracing.first:+.1f}"
    print(f"| {name} | {first} | {again} | {warm:.2f} | {peer:.2f} | **{peer / warm:.2f}** | {plain:.2f} |", flush=True)
    return float(peer / warm)


def _microseconds(call: Callable[[], Any]) -> float:
    call()
    return min(timeit.repeat(call, number=1000, repeat=20)) * 1e3


def _print_overheads() -> None:
    import tilewright

    builder, x = tilewright.Builder(), torch.ones(4)
    program, array = tilewright.compile(builder.finish(-builder.input("float32", [4])), "cpu"), x.numpy()
    print(
        f"\nA warm call on 4 elements takes {_microseconds(lambda: program(array)):.1f} µs with NumPy's arrays", end=""
    )
    print(f" and {_microseconds(lambda: program(x)):.1f} µs with PyTorch's tensors.")
    ours, eager = _compiled(lambda x: -x, "tilewright", False), torch.compile(lambda x: -x, backend="eager")
    print(f"Through torch.compile it takes {_microseconds(lambda: ours(x)):.1f} µs", end="")
    print(f", and {_microseconds(lambda: eager(x)):.1f} µs with the backend `eager`.")


def main() -> None:
    known = [*architectures.ARCHITECTURES, *trained.MODELS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help=f"of {', '.join(known)}")
    parser.add_argument("--frozen", action="store_true", help="freezes the weights on both sides")
    parser.add_argument("--seconds", type=float, default=270, help="no model is started after this long")
    arguments, start = parser.parse_args(), time.monotonic()
    if unknown := set(arguments.models) - set(known):
        sys.exit(f"there is no model {unknown.pop()}")
    _ = transformers.LlamaForCausalLM  # most of transformers is then loaded once, for all the processes

    print(f"PyTorch {torch.__version__}, weights {'' if arguments.frozen else 'not '}frozen. Targets: {TARGETS}.\n")
    print("| | first result, s | Inductor | speed-up | tracing, s | second process", end="")
    print(" | warm, ms | Inductor | speed-up | eager |")
    print("| --- |" + " --: |" * 9, flush=True)
    gains = []
    for name in arguments.models:
        if time.monotonic() - start < arguments.seconds:
            gains.append(_race(name, arguments.frozen))
        else:
            print(f"| {name} | skipped: out of time |")
    if gains:
        print(
            f"\nWarm speed-up: {statistics.geometric_mean(gains):.2f} as a geometric mean, {min(gains):.2f} at least."
        )
    _print_overheads()


if __name__ == "__main__":
    main()
