#!/usr/bin/env python3
"""Measures the tuner on the CPU workloads, and prints Markdown tables. Standard library only; needs an idle machine.

search   tuning against a random search ten times as long, with the size of each space
poor     tuning that starts from the slowest schedule of a short random search, against the default
all      tuned against default on every workload, and the time that tuning took
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
WORKLOADS = ROOT / "kernels" / "cpu"
OF_DIFFERENT_STRATEGIES = ("gemm_ragged", "conv3x3_bias_relu", "softmax", "transpose", "attention_causal")
ROUNDS = 7


@dataclass
class Trial:
    """One workload, with stores of its own that are told apart by name."""

    arguments: argparse.Namespace
    workload: str
    folder: Path

    def run(self, store: str, command: str, *options: str) -> Any:
        file = WORKLOADS / f"{self.workload}.mlir"
        words = [self.arguments.tilewright, command, file, "--device", self.arguments.device, "--json", *options]
        environment = {**os.environ, "TILEWRIGHT_CACHE_DIR": str(self.folder / store)}
        done = subprocess.run(words, env=environment, capture_output=True, text=True, check=False)
        if done.returncode:
            raise SystemExit(f"{command} of {self.workload} failed:\n{done.stderr}")
        return json.loads(done.stdout)

    def tune(self, store: str, budgets: float, *options: str) -> Any:
        return self.run(store, "tune", "--budget", f"{budgets * self.arguments.budget}s", *options)

    def race(self, *stores: str) -> list[list[float]]:
        """The whole program's times with each store's records, taking turns. A new store gives the default."""
        rounds = [[self.run(s, "bench", "--time", "300ms")["median_ms"] for s in stores] for _ in range(ROUNDS)]
        return [list(times) for times in zip(*rounds, strict=True)]


def spread(times: list[float]) -> str:
    return f"{statistics.median(times):.4g} ±{50 * (max(times) - min(times)) / statistics.median(times):.0f}%"


def ratio(times: list[float], others: list[float]) -> str:
    return f"{statistics.median(a / b for a, b in zip(times, others, strict=True)):.3f}"


def search(trial: Trial) -> dict[str, str]:
    guided, random = trial.tune("guided", 1)["kernels"][0], trial.tune("random", 10, "--random")["kernels"][0]
    guided_ms, random_ms = trial.race("guided", "random")
    return {
        "space": f"{random['space']:,.0f}",
        "share that fits": f"{random['tried'] / max(random['tried'] + random['unfit'], 1):.1%}",
        "tried": f"{guided['tried']}",
        "tried at random": f"{random['tried']}",
        "tuned ms": spread(guided_ms),
        "random ms": spread(random_ms),
        "tuned / random": ratio(guided_ms, random_ms),
    }


def poor(trial: Trial) -> dict[str, str]:
    trial.tune("scout", 0.3, "--random")
    history = trial.run("scout", "explain")["kernels"][0]["history"]
    slowest = max((t for t in history if t["outcome"] == "ok"), key=lambda t: t["ms"])
    kernel = trial.tune("poor", 1, "--schedule", slowest["schedule"])["kernels"][0]
    return {
        "start": f"`{slowest['schedule']}`",
        "start / default": f"{slowest['ms'] / history[0]['ms']:.2f}",
        "found / default": f"{kernel['searched_ms'] / kernel['default_ms']:.3f}" if kernel["searched_ms"] else "none",
    }


def every(trial: Trial) -> dict[str, str]:
    report = trial.tune("tuned", 1)
    tuned_ms, default_ms = trial.race("tuned", "default")
    return {
        "default ms": spread(default_ms),
        "tuned ms": spread(tuned_ms),
        "speedup": ratio(default_ms, tuned_ms),
        "of the budget": f"{report['seconds'] / trial.arguments.budget:.0%}",
        "failed candidates": f"{sum(kernel['failed'] for kernel in report['kernels'])}",
        "schedule": f"`{report['kernels'][0]['schedule']}`",
    }


MEASUREMENTS: dict[str, Callable[[Trial], dict[str, str]]] = {"search": search, "poor": poor, "all": every}


def table(arguments: argparse.Namespace, measurement: str) -> Iterator[str]:
    usual = sorted(file.stem for file in WORKLOADS.glob("*.mlir")) if measurement == "all" else OF_DIFFERENT_STRATEGIES
    for number, workload in enumerate(arguments.workload or usual):
        with tempfile.TemporaryDirectory() as folder:
            row = {"workload": workload, **MEASUREMENTS[measurement](Trial(arguments, workload, Path(folder)))}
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
    arguments = parser.parse_args()
    for measurement in arguments.measurements:
        for line in table(arguments, measurement):
            print(line, flush=True)


if __name__ == "__main__":
    main()
