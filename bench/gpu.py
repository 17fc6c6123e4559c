"""Checks the GPU workloads on CUDA, then times them beside cuBLAS, cuDNN, fused attention and torch.compile."""

import argparse
import fnmatch
import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import turns
import workloads
from cases import HOME, WorkloadCase, as_list, random_inputs
from contestants import PyTorch, Tilewright
from report import Report, Suite
from turns import Contestant, Runner


@dataclass
class GpuCase(WorkloadCase):
    """Its tensors are made from a seed in each process, on the device, and checked against PyTorch in f32."""

    device: str = "cuda"  # PyTorch's

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.workload.inputs[0].type != "f32":
            self.tolerance = 2e-2

    def generate(self) -> tuple[str, list[Any], list[Any]]:
        return self.workload.text, [], []

    def inputs(self) -> list[Any]:
        return random_inputs(self.workload.inputs, self.device)

    def error(self, results: list[Any]) -> float:
        import torch

        torch.backends.cudnn.allow_tf32 = False
        pairs = zip(results, as_list(self.pytorch()(*(tensor.float() for tensor in self.inputs()))), strict=True)
        error = float(torch.stack([(got.float() - want).abs().max() / want.abs().max() for got, want in pairs]).max())
        torch.cuda.empty_cache()
        return error


class DeviceCopy(Contestant):
    """Reads half of the case's least traffic and writes the other half."""

    name = "copy"

    def version(self) -> str:
        import torch

        return f"PyTorch's, on {torch.cuda.get_device_name() if torch.cuda.is_available() else 'the CPU'}"

    def prepare(self, case: Any) -> Runner:
        import torch

        source, target = (torch.ones(case.workload.min_bytes // 8, device=case.device) for _ in range(2))
        return Runner(lambda: target.copy_(source), None, torch.get_device_module(case.device).synchronize)


OURS = [Tilewright("tilewright", "cuda"), Tilewright("tilewright tuned", "cuda", tune_seconds=8)]
EAGER, COMPILED, COPY = PyTorch("PyTorch"), PyTorch("torch.compile", is_compiled=True), DeviceCopy()


def suites(cases: list[GpuCase]) -> list[Suite]:
    launch = [case for case in cases if case.name.startswith("matmul_")]
    gemms = [case for case in cases if "gemm" in case.name or case.name in ("batch_matmul", "gemv_decode")]
    attention = [case for case in cases if case.workload.kind == "attention"]
    memory = [case for case in cases if case.workload.kind == "memory"]
    fused = [case for case in cases if case not in launch + gemms + attention]
    return [
        Suite("gemm", "Matmuls against cuBLAS", gemms, [*OURS, EAGER], "0.95x in bf16 and 0.9x in f32"),
        Suite("fused", "Fused workloads against cuDNN and torch.compile", fused, [*OURS, EAGER, COMPILED], "1x"),
        Suite("bandwidth", "Memory-bound workloads against a copy", memory, [*OURS, COPY], "0.9x"),
        Suite("attention", "Attention against PyTorch's", attention, [*OURS, EAGER], "0.8x"),
        Suite("launch", "A warm launch from Python", launch, [OURS[0], EAGER], "under 0.005 ms"),
    ]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/gpu", description=__doc__)
    parser.add_argument("--only", action="append", metavar="GLOB", help="keep the cases that match, such as 'conv*'")
    parser.add_argument("--seconds", type=float, default=450, help="stop after this long (default 450)")
    parser.add_argument("--timeout", type=float, default=60, help="seconds for one contestant on one case (default 60)")
    parser.add_argument("--small", action="store_true", help="small sizes, for a rehearsal")
    parser.add_argument(
        "--torch-device", default="cuda", help="'cpu' rehearses with a CUDA driver that PyTorch refuses"
    )
    parser.add_argument("--output", type=Path, default=Path(os.environ.get("OUT", HOME / "gpu-results")))
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    deadline = time.monotonic() + arguments.seconds
    os.environ["TILEWRIGHT_CACHE_DIR"] = str(HOME / "caches/gpu")
    cases = [
        GpuCase(workload, arguments.torch_device)
        for workload in [workloads.matmul(16, 16, 16), *workloads.load("gpu", arguments.small)]
        if any(fnmatch.fnmatch(workload.name, glob) for glob in arguments.only or "*")
    ]
    for case in cases:
        if not case.directory.exists():
            case.make()

    # Whatever matters most, and is quickest, comes first: all results, then all times, then torch.compile and tuning.
    everyone = [*OURS, EAGER, COPY, COMPILED]
    passes: list[tuple[list[Contestant], int]] = [([OURS[0]], 0), ([OURS[0], EAGER, COPY], 3), (everyone, 3)]
    with turns.started(everyone, timeout=min(120, arguments.seconds)) as (workers, versions):
        report = Report(arguments.output, suites(cases), versions[OURS[0].name].partition(" on ")[2], versions)
        report.write()
        if OURS[0] not in [worker.contestant for worker in workers]:
            sys.exit(f"bench/gpu: tilewright is {versions[OURS[0].name]}")
        for worker in workers:
            worker.timeout, worker.deadline = arguments.timeout, deadline
        for contestants, rounds in passes:
            for case in cases:
                if time.monotonic() > deadline - 10:
                    print(f"Out of time before {case.name}")
                    break
                failed = {name for name, result in report.results.get(case.name, {}).items() if result.failure}
                names = {c.name for suite in report.suites if case in suite.cases for c in suite.contestants}
                entered = [w for w in workers if w.contestant in contestants and w.contestant.name in names - failed]
                report.add(case, turns.measure(case, entered, rounds, 0.1))
    print(f"\n{report.markdown()}\nWritten to {arguments.output}")
    return int(report.has_own_failure())


if __name__ == "__main__":
    sys.exit(main())
