"""Checks and times contestants in turns.

Each has a process of its own, which is stopped outside its turn: threads that spin while they wait for work cannot slow
the next contestant, and a crash or a hang costs only one figure.
"""

import contextlib
import gc
import multiprocessing
import os
import re
import signal
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from cases import Case

PEER_SLACK = 100  # a peer may be this many times less accurate than we must be, and still count


@dataclass
class Runner:
    """A contestant that is ready for a case, with the data on its device."""

    run: Callable[[], Any]
    results: Callable[[], list[Any]] | None  # runs once more and returns the results; None if it only moves bytes
    wait: Callable[[], None] = lambda: None  # for the runs that were queued
    started: float = 0  # when it began to compile, by time.perf_counter


class Contestant:
    """`version` and `prepare` are called in the contestant's own process."""

    name: str
    is_peer = True
    prepares_alone = False  # because it times things on the CPU meanwhile

    def version(self) -> str:
        """Raises if the contestant is not installed."""
        raise NotImplementedError

    def prepare(self, case: Case) -> Runner | None:
        """None if it has nothing like this case."""
        raise NotImplementedError


@dataclass
class Result:
    failure: str = ""
    error: float = 0  # as Case.error gives it
    first_s: float = 0  # from the start of compiling to the first results
    peak_mb: float = 0  # of the whole process so far
    idle_mb: float = 0  # the same before the case, with only the contestant's package loaded
    round_ms: list[float] = field(default_factory=list)  # the median of each turn

    @property
    def ms(self) -> float:
        return statistics.median(self.round_ms)

    @property
    def spread(self) -> float:
        return (max(self.round_ms) - min(self.round_ms)) / self.ms


def _peak_mb() -> float:
    """From /proc, since getrusage also counts the process that started this one. 0 in a sandbox that does not say."""
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(peak[1]) * 1024 / 1e6 if peak else 0


class _Server:
    """The methods that a Worker calls."""

    def __init__(self, contestant: Contestant) -> None:
        self.contestant = contestant
        self.runner: Runner | None = None
        self.version = contestant.version

    def load(self, case: Case) -> Result | None:
        self.runner = None
        gc.collect()
        idle_mb = _peak_mb()
        self.runner = runner = self.contestant.prepare(case)
        if not runner:
            return None
        results = runner.results() if runner.results else None
        result = Result(first_s=time.perf_counter() - runner.started if runner.started else 0)
        result.peak_mb, result.idle_mb = _peak_mb(), idle_mb
        result.error = case.error(results) if results else 0
        if not result.error <= case.tolerance * (PEER_SLACK if self.contestant.is_peer else 1):
            result.failure = f"wrong by {result.error:.2g} of the largest result"
        return result

    def batch_ms(self, count: int) -> float:
        assert self.runner
        start = time.perf_counter()
        for _ in range(count):
            self.runner.run()
        self.runner.wait()
        return (time.perf_counter() - start) * 1e3 / count

    def turn(self, seconds: float) -> float:
        """The median time of warm runs. One run that fills the whole turn is taken as it is."""
        end = time.perf_counter() + seconds
        first = self.batch_ms(1)
        if time.perf_counter() > end:
            return first
        count = max(1, round(5 / self.batch_ms(1)))  # short runs are timed in batches of about 5 ms
        samples = [self.batch_ms(count)]
        while time.perf_counter() < end:
            samples.append(self.batch_ms(count))
        return statistics.median(samples)


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def _serve(contestant: Contestant, pipe: Connection) -> None:
    os.setpgid(0, 0)
    server = _Server(contestant)
    with contextlib.suppress(EOFError):
        while True:
            method, arguments = pipe.recv()
            try:
                pipe.send(getattr(server, method)(*arguments))
            except Exception as error:
                pipe.send(WorkerError(describe(error)))


class WorkerError(Exception):
    pass


class Worker:
    """A contestant's process. After any failure the next request starts a new one."""

    def __init__(self, contestant: Contestant, timeout: float) -> None:
        self.contestant, self.timeout = contestant, timeout
        self.process: Any = None

    def ask(self, method: str, *arguments: Any) -> Any:
        if self.process:
            os.killpg(self.process.pid, signal.SIGCONT)
        else:
            self.pipe, theirs = multiprocessing.Pipe()
            self.process = multiprocessing.get_context("spawn").Process(target=_serve, args=(self.contestant, theirs))
            self.process.start()
            theirs.close()
        try:
            self.pipe.send((method, arguments))
            has_answered = self.pipe.poll(self.timeout)
            answer = self.pipe.recv() if has_answered else WorkerError(f"no answer in {self.timeout:.0f} s")
        except (EOFError, ConnectionError):
            answer = WorkerError("its process crashed")
        if isinstance(answer, WorkerError):
            self.close()
            raise answer
        os.killpg(self.process.pid, signal.SIGSTOP)
        return answer

    def close(self) -> None:
        if self.process:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.kill()
            self.process.join(5)
            self.process = None


@contextlib.contextmanager
def started(contestants: Sequence[Contestant], timeout: float) -> Iterator[tuple[list[Worker], dict[str, str]]]:
    """Workers for the contestants that are installed, and for each contestant its version or why it is skipped."""
    workers = [Worker(contestant, timeout) for contestant in contestants]

    def version(worker: Worker) -> str:
        try:
            return str(worker.ask("version"))
        except WorkerError as error:
            return f"skipped ({error})"

    try:
        versions = dict(zip((contestant.name for contestant in contestants), _each(version, workers), strict=True))
        yield [worker for worker in workers if worker.process], versions
    finally:
        for worker in workers:
            worker.close()


def _each(function: Callable[[Worker], Any], workers: Sequence[Worker]) -> list[Any]:
    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
    try:
        return list(pool.map(function, workers))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # so that Ctrl-C does not wait for a compiler


def measure(case: Case, workers: Sequence[Worker], rounds: int, seconds: float) -> dict[str, Result]:
    """Checks all contestants, several at once. Then gives each that is right `rounds` turns of about `seconds`."""

    def load(worker: Worker) -> Any:
        try:
            return worker.ask("load", case)
        except WorkerError as error:
            return Result(str(error))

    together = [worker for worker in workers if not worker.contestant.prepares_alone]
    loaded = dict(zip(together, _each(load, together), strict=True))
    loaded |= {worker: load(worker) for worker in workers if worker not in loaded}
    entries = [(worker, loaded[worker]) for worker in workers if loaded[worker]]
    for _ in range(rounds):
        for worker, result in entries:
            is_slow = len(result.round_ms) >= 2 and sum(result.round_ms) > 1e3 * rounds * seconds
            if not result.failure and not is_slow:
                try:
                    result.round_ms.append(worker.ask("turn", seconds))
                except WorkerError as error:
                    result.failure = str(error)
    return {worker.contestant.name: result for worker, result in entries}
