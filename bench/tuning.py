#!/usr/bin/env python3
"""Measures the tuner on the CPU workloads, and prints Markdown tables. It needs the package and an idle machine.

random   a random search ten times as long as the budget, with the size of each space
search   tuning against that search
poor     tuning that starts from the slowest schedule of that search, against the default
all      tuned against default on every workload, and the time that tuning took
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import tilewright

ROOT = Path(__file__).resolve().parent.parent
WORKLOADS = ROOT / "kernels" / "cpu"
OF_DIFFERENT_STRATEGIES = ("gemm_ragged", "conv3x3_bias_relu", "softmax", "transpose", "attention_causal")
HEATS, ROUNDS = 7, 10


def turn_ms(call: tilewright.Call) -> float:
    call.run()  # brings its data back into the caches
    start = time.perf_counter()
    call.run()
    return (time.perf_counter() - start) * 1e3


def run_heat(calls: list[tilewright.Call]) -> list[list[float]]:
    times: list[list[float]] = [[] for _ in calls]
    for number in range(ROUNDS):
        for turn in range(len(calls)):
            which = (number + turn) % len(calls)
            times[which].append(turn_ms(calls[which]))
    return times


@dataclass
class Race:
    """Each heat has the times of each schedule. A heat has new memory, whose placing alone moves a time."""

    heats: list[list[list[float]]]

    def ms(self, which: int) -> str:
        return f"{statistics.median(ms for heat in self.heats for ms in heat[which]):.3g}"

    def ratio(self, above: int, below: int) -> str:
        ratios = [statistics.median(a / b for a, b in zip(h[above], h[below], strict=True)) for h in self.heats]
        return f"{statistics.median(ratios):.2f} ±{(max(ratios) - min(ratios)) / 2:.2f}"


def race(file: Path, device: str, *schedules: str | None) -> Race:
    """None is the default schedule."""
    programs = [tilewright.compile(file, device, schedule=schedule, untuned=True) for schedule in schedules]
    random = np.random.default_rng(0)
    inputs = [random.uniform(-2, 2, [size or 1 for size in a.shape]).astype(a.dtype) for a in programs[0].arguments]
    return Race([run_heat([program.prepare(*inputs) for program in programs]) for _ in range(HEATS)])


@dataclass
class Workload:
    """Each of its tunings has a folder, with a store and the report."""

    arguments: argparse.Namespace
    name: str

    @property
    def file(self) -> Path:
        return WORKLOADS / f"{self.name}.mlir"

    def run(self, folder: Path, command: str, *options: str) -> str:
        words = [self.arguments.tilewright, command, self.file, "--device", self.arguments.device, "--json", *options]
        environment = {**os.environ, "TILEWRIGHT_CACHE_DIR": str(folder)}
        done = subprocess.run(words, env=environment, capture_output=True, text=True, check=False)
        if done.returncode:
            raise SystemExit(f"{command} of {self.name} failed:\n{done.stderr}")
        return done.stdout

    def tune(self, kind: str, budgets: float, *options: str) -> Any:
        """The kernel's report, with the tuning's `seconds` and `history`."""
        budget = f"{budgets * self.arguments.budget:g}s"
        folder = self.arguments.keep / self.name / f"{kind}-{self.arguments.device}-{budget}"
        file = folder / "report.json"
        if not file.exists():
            report = json.loads(self.run(folder, "tune", "--budget", budget, *options))
            history = json.loads(self.run(folder, "explain", "--no-run"))["kernels"][0]["history"]
            file.write_text(json.dumps({**report["kernels"][0], "seconds": report["seconds"], "history": history}))
        return json.loads(file.read_text())

    def search_at_random(self) -> Any:
        return self.tune("random", 10, "--random")

    def race(self, *schedules: str | None) -> Race:
        return race(self.file, self.arguments.device, *schedules)


def at_random(workload: Workload) -> dict[str, str]:
    random = workload.search_at_random()
    return {
        "space": f"{random['space']:,.0f}",
        "tried": f"{random['tried']}",
        "unfit": f"{random['unfit']}",
        "failed": f"{random['failed']}",
        "schedule": f"`{random['schedule']}`",
    }


def search(workload: Workload) -> dict[str, str]:
    guided, random = workload.tune("guided", 1), workload.search_at_random()
    result = workload.race(guided["schedule"], random["schedule"])
    return {
        "space": f"{guided['space']:,.0f}",
        "tried": f"{guided['tried']}",
        "tried at random": f"{random['tried']}",
        "tuned ms": result.ms(0),
        "random ms": result.ms(1),
        "tuned / random": result.ratio(0, 1),
    }


def fastest_first(history: Any) -> list[str]:
    """Without the default, which a history begins with."""
    return [t["schedule"] for t in sorted(history[1:], key=lambda t: t["ms"] or 0) if t["outcome"] == "ok"]


def poor(workload: Workload) -> dict[str, str]:
    """The verdict would fall back on the default, so what counts is the fastest that the search itself timed."""
    start = fastest_first(workload.search_at_random()["history"])[-1]
    found = fastest_first(workload.tune("poor", 1, "--schedule", start)["history"])[0]
    result = workload.race(None, start, found)
    return {"start": f"`{start}`", "start / default": result.ratio(1, 0), "found / default": result.ratio(2, 0)}


def every(workload: Workload) -> dict[str, str]:
    report = workload.tune("guided", 1)
    result = workload.race(None, report["schedule"])
    return {
        "default ms": result.ms(0),
        "tuned ms": result.ms(1),
        "speed-up": result.ratio(0, 1),
        "seconds": f"{report['seconds']:.1f}",
        "tried": f"{report['tried']}",
        "failed": f"{report['failed']}",
        "schedule": f"`{report['schedule']}`" if report["verdict"] == "improved" else "the default",
    }


MEASUREMENTS: dict[str, Callable[[Workload], dict[str, str]]] = {
    "random": at_random,
    "search": search,
    "poor": poor,
    "all": every,
}


def table(arguments: argparse.Namespace, measurement: str) -> Iterator[str]:
    usual = sorted(file.stem for file in WORKLOADS.glob("*.mlir")) if measurement == "all" else OF_DIFFERENT_STRATEGIES
    for number, name in enumerate(arguments.workload or usual):
        row = {"workload": name, **MEASUREMENTS[measurement](Workload(arguments, name))}
        if number == 0:
            yield f"\n| {' | '.join(row)} |\n{'|---' * len(row)}|"
        yield f"| {' | '.join(row.values())} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measurements", nargs="+", choices=MEASUREMENTS)
    parser.add_argument("--tilewright", default=ROOT / "build" / "tilewright")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--budget", type=float, default=30, help="seconds for one tuning (30)")
    parser.add_argument("--workload", action="append", help="in place of the usual ones; may be repeated")
    parser.add_argument("--keep", type=Path, help="a folder for the tunings; those already in it are not repeated")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        arguments.keep = arguments.keep or Path(scratch)
        for measurement in arguments.measurements:
            for line in table(arguments, measurement):
                print(line, flush=True)


if __name__ == "__main__":
    main()
