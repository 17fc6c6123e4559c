"""Runs functions side by side, each in a process of its own and under a time limit.

A crash or a kernel that hangs then costs one row of the results. A job reports through `note`, `alone`, `expendable`
and its exceptions.
"""

import contextlib
import ctypes
import json
import os
import pickle
import pkgutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Row = dict[str, Any]  # `name`, `outcome` (passed, failed, hung or skipped), `detail`, and whatever the job noted
_NOTE = "\0note "  # starts a line of a job's output that holds facts
_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Job:
    name: str
    function: str  # "module:name", which only the job's process imports
    arguments: tuple[Any, ...]
    limit: float  # seconds, which start again when it enters or leaves `alone`


# In a job's process


class Failed(Exception):
    pass


class Skipped(Exception):
    pass


def note(**facts: Any) -> None:
    """Adds to the job's row, where the facts stay whatever happens to the job later."""
    os.write(_report, f"\n{_NOTE}{json.dumps(facts)}\n".encode())


@contextlib.contextmanager
def alone() -> Iterator[None]:
    """No other job runs meanwhile."""
    signal.raise_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        signal.raise_signal(signal.SIGSTOP)


@contextlib.contextmanager
def expendable(what: str) -> Iterator[None]:
    """An error, a crash or a hang in here is remarked on, and does not fail the job."""
    note(expendable=what)
    try:
        yield
    except Exception as error:
        note(detail=f"without {what}: {_describe(error)}")
    note(expendable=None)


def _describe(error: Exception) -> str:
    kind = "" if isinstance(error, Failed | Skipped) else f"{type(error).__name__}: "
    return kind + " ".join(str(error).split())[:600]


_report = -1


def serve() -> None:
    """The main function of a job's process."""
    global _report
    _report = os.dup(sys.stdout.fileno())  # out of the reach of whatever redirects output
    try:
        job = pickle.load(sys.stdin.buffer)
        pkgutil.resolve_name(job.function)(*job.arguments)
        note(outcome="passed")
    except Skipped as reason:
        note(outcome="skipped", detail=_describe(reason))
    except Exception as error:
        if not isinstance(error, Failed):
            traceback.print_exc()
        sys.stdout.flush()
        note(outcome="failed", detail=_describe(error))
    os._exit(0)  # tearing down PyTorch takes a second


# In the process that runs the jobs


def _descendants(root: int) -> list[int]:
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            children.setdefault(int(stat.read_text().rpartition(")")[2].split()[1]), []).append(int(stat.parent.name))
    found = [root]
    for pid in found:
        found += children.get(pid, [])
    return found[1:]


def _send(pid: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)


def _detach() -> None:
    """A group of its own, to be killed whole, and no life beyond ours."""
    os.setpgid(0, 0)
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


class _Process:
    def __init__(self, job: Job) -> None:
        self.job, self.stops, self.is_stopped = job, 0, False
        self.output = tempfile.TemporaryFile()  # noqa: SIM115 (`finish` closes it)
        with tempfile.TemporaryFile() as order:
            pickle.dump(job, order)
            order.seek(0)
            command = [sys.executable, "-c", f"import {__name__} as jobs; jobs.serve()"]
            self.child = subprocess.Popen(
                command, stdin=order, stdout=self.output, stderr=self.output, preexec_fn=_detach
            )
        self.started = self.resumed = time.monotonic()

    @property
    def is_exclusive(self) -> bool:
        """It is in `alone`, or waits to enter."""
        return self.stops % 2 == 1

    def resume(self) -> None:
        self.is_stopped, self.resumed = False, time.monotonic()
        os.kill(self.child.pid, signal.SIGCONT)

    def has_ended(self) -> bool:
        """Also notices a stop. The process is not reaped, so its number stays ours until `finish`."""
        if self.is_stopped:
            return False
        event = os.waitid(os.P_PID, self.child.pid, os.WEXITED | os.WSTOPPED | os.WNOHANG | os.WNOWAIT)
        if event and event.si_code == os.CLD_STOPPED:
            self.stops, self.is_stopped = self.stops + 1, True
        return bool(event) and not self.is_stopped

    def is_late(self) -> bool:
        return not self.is_stopped and time.monotonic() > self.resumed + self.job.limit

    def finish(self, outcome: str, detail: str) -> Row:
        """Ends it and all that it started. The outcome and the detail are for a job that has reported none."""
        group = -self.child.pid
        _send(group, signal.SIGSTOP)
        for pid in [*_descendants(self.child.pid), group]:  # some have left the group
            _send(pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):  # a driver can hold a killed process for long
            self.child.wait(5)
        with self.output:
            self.output.seek(0)
            lines = self.output.read().decode(errors="replace").split("\n")
        row: Row = {"name": self.job.name, "seconds": round(time.monotonic() - self.started, 1), "detail": ""}
        for line in lines:
            if line.startswith(_NOTE):
                with contextlib.suppress(ValueError):  # cut short by its end
                    row |= json.loads(line.removeprefix(_NOTE))
        detail = detail or f"its process ended with status {self.child.returncode}"
        if what := row.pop("expendable", None):
            row |= {"outcome": "passed", "detail": f"without {what}: {detail}"}
        elif "outcome" not in row:
            row |= {"outcome": outcome, "detail": detail}
        if row["outcome"] in ("failed", "hung"):
            row["output"] = "\n".join(line for line in lines if line and not line.startswith(_NOTE))[-3000:]
        return row


def in_shares(stages: Sequence[tuple[float, Sequence[Job]]], deadline: float) -> Iterator[Job]:
    """The jobs of each stage while its share of the time lasts, so that none starves the next; then those left over."""
    left: list[Job] = []
    for i, (share, listed) in enumerate(stages):
        now = time.monotonic()
        end = now + (deadline - now) * share / sum(later for later, _ in stages[i:])
        for job in listed:
            if time.monotonic() < end:
                yield job
            else:
                left.append(job)
    yield from left


def run(jobs: Iterable[Job], width: int, deadline: float) -> Iterator[Row]:
    """Yields each job's row as it ends, with up to `width` jobs at once. A job is taken only when it can start.

    One that is not done by `deadline`, on time.monotonic, gives no row.
    """
    queue = iter(jobs)
    live: list[_Process] = []
    try:
        while time.monotonic() < deadline:
            for process in list(live):
                if (has_ended := process.has_ended()) or process.is_late():
                    live.remove(process)
                    late = ("hung", f"no answer in {process.job.limit:g} s")
                    yield process.finish(*(("failed", "") if has_ended else late))
            if exclusive := [process for process in live if process.is_exclusive]:
                if all(process.is_stopped for process in live):
                    exclusive[0].resume()
            else:
                for process in live:
                    if process.is_stopped:
                        process.resume()
                while len(live) < width and (job := next(queue, None)):
                    live.append(_Process(job))
                if not live:
                    break
            time.sleep(0.01)
    finally:
        for process in live:
            process.finish("failed", "")
