#!/usr/bin/env python3
"""Runs the node tests of the onnx package through tilewright, and counts the outcomes. It needs tilewright[onnx].

torch-mlir lowers each test to linalg once; the text and the test's data are kept in the cache directory.
"""

import argparse
import fnmatch
import os
import re
import signal
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from typing import Any, NoReturn

import ml_dtypes
import numpy as np
import onnx
import torch_mlir.passmanager  # noqa: F401 (loaded once, for all the processes)
from onnx.backend.test.case.node import collect_testcases

from tilewright.onnx import to_mlir

ROOT = Path(__file__).resolve().parent.parent
TIME_LIMIT = 300  # seconds, to lower or to run one test
RTOL, ATOL = 1e-3, 1e-7  # those of onnx's own runner
F16_RTOL, BF16_RTOL = 2**-8, 2**-6  # their expected values are rounded at each step, and ours need not be

# Faults of the importer that can be read in its output, in programs that upstream MLIR cannot run from files.
MISTRANSLATED = {
    "test_castlike_FLOAT*_to_FLOAT8*": "ONNX saturates, and arith.truncf does not",
    "test_quantizelinear_e4m3fn": "ONNX saturates, and arith.truncf does not",
    "test_scatter_elements_mean_integer": "ONNX rounds the mean down, and arith.divsi rounds it to zero",
}


def for_npy(array: Any) -> Any:
    """Of the types of ml_dtypes, narrow integers take a byte each, and floats are raw."""
    if array.dtype.isbuiltin == 1:
        return array
    if "int" in array.dtype.name:
        return array.astype(np.uint8 if "uint" in array.dtype.name else np.int8)
    return array.view(f"V{array.itemsize}")


def save_test(test: Any, directory: Path) -> None:
    """Writes the program last, so a directory without one is a test that the importer does not lower."""
    text = to_mlir(test.model)
    for kind, values in zip(("input", "expected"), test.data_sets[0], strict=True):
        for number, value in enumerate(values):
            array = onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
            np.save(directory / f"{kind}{number:02}.npy", for_npy(array))
    (directory / "program.mlir").write_text(text)


def save_test_and_exit(test: Any, directory: Path) -> NoReturn:
    try:
        signal.alarm(TIME_LIMIT)
        os.dup2(os.open(directory / "importer.log", os.O_WRONLY | os.O_CREAT), sys.stderr.fileno())
        save_test(test, directory)
    except Exception as error:  # of many kinds
        print(error, file=sys.stderr, flush=True)
    finally:
        os._exit(0)


def fill_cache(cache: Path, jobs: int) -> None:
    """Each test gets a process of its own, since the importer crashes on some."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tests = collect_testcases(None)
    running: dict[int, Path] = {}
    waiting = [test for test in tests if not (cache / test.name / "tried").exists()]
    waiting.sort(key=lambda test: len(test.model.graph.node), reverse=True)
    while waiting or running:
        if not waiting or len(running) == jobs:
            (running.pop(os.wait()[0]) / "tried").touch()
            continue
        test = waiting.pop()
        directory = cache / test.name
        directory.mkdir(parents=True, exist_ok=True)
        running[os.fork() or save_test_and_exit(test, directory)] = directory
    (cache / "complete").touch()


def difference(got: Any, expected: Any) -> str | None:
    if expected.dtype.kind == "u" and got.dtype.kind == "i" and got.itemsize == expected.itemsize:
        got = got.view(expected.dtype)  # linalg's integers have no sign
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return f"{got.dtype}{list(got.shape)}, not {expected.dtype}{list(expected.shape)}"
    rtol = F16_RTOL if got.dtype == np.float16 else RTOL
    if got.dtype == "V2":
        got, expected = (x.view(ml_dtypes.bfloat16).astype(np.float32) for x in (got, expected))
        rtol = BF16_RTOL
    same = np.isclose(got, expected, rtol, ATOL, equal_nan=True) if got.dtype.kind == "f" else got == expected
    if same.all():
        return None
    return f"{(~same).sum()} of {same.size} differ, first {got[~same][0]!s}, not {expected[~same][0]!s}"


def compare(outputs: list[Path], expected: list[Path]) -> str | None:
    pairs = zip(outputs, expected, strict=True)
    return next(filter(None, (difference(np.load(got), np.load(wanted)) for got, wanted in pairs)), None)


def execute(command: list[str], test: Path, outputs: list[Path]) -> subprocess.CompletedProcess[str]:
    files = [f"--input={path}" for path in sorted(test.glob("input*.npy"))] + [f"--output={path}" for path in outputs]
    arguments = [*command, str(test / "program.mlir"), *files]
    return subprocess.run(arguments, capture_output=True, text=True, timeout=TIME_LIMIT, check=False)


def judge(test: Path, command: list[str], oracle: str | None, scratch: Path) -> tuple[str, str]:
    """The outcome, and its reason."""
    expected = sorted(test.glob("expected*.npy"))
    ours, theirs = ([scratch / f"{owner}{n}.npy" for n in range(len(expected))] for owner in ("ours", "theirs"))
    run = execute(command, test, ours)
    if run.returncode:
        error = re.search(r"error: (.*)", run.stderr)
        return "refused" if run.returncode == 2 and error else "wrong", error[1] if error else run.stderr
    if not (reason := compare(ours, expected)):
        return "passed", ""
    for pattern, fault in MISTRANSLATED.items():
        if fnmatch.fnmatch(test.name, pattern):
            return "mistranslated", fault
    if oracle and execute([oracle], test, theirs).returncode == 0 and not compare(ours, theirs):
        return "mistranslated", reason
    return "wrong", reason


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of the tests' names, such as 'test_conv*'")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--tilewright", default=str(ROOT / "build/tilewright"))
    parser.add_argument("--cache", type=Path, default=ROOT / "build/onnx-node-tests")
    parser.add_argument(
        "--oracle", help="a command that runs MLIR without tilewright, given --input and --output files"
    )
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="how many tests to lower at once")
    options = parser.parse_args()

    if not (options.cache / "complete").exists():
        fill_cache(options.cache, options.jobs)
    command = [options.tilewright, "run", f"--device={options.device}"]
    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        for test in sorted(options.cache.glob("test_*")):
            if not any(fnmatch.fnmatch(test.name, pattern) for pattern in options.patterns):
                continue
            if not (test / "program.mlir").exists():
                counts["not lowered"] += 1
                continue
            outcome, reason = judge(test, command, options.oracle, Path(scratch))
            counts[outcome] += 1
            if reason:
                print(f"{outcome}: {test.name}: {reason}", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.most_common()) or "no test has such a name")
    return 1 if counts["wrong"] or not counts else 0


if __name__ == "__main__":
    sys.exit(main())
