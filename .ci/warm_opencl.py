"""Builds the conformance cases' OpenCL kernels in a few long-lived processes, which fills the driver's cache.

PoCL spends most of a second on the first build in each process, and the conformance runner starts one for every run.
This checks nothing: a case that fails here fails again there.
"""

import contextlib
import json
import sys
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

import tilewright


def load(path: Path) -> Any:
    array = np.load(path)
    return array.view(ml_dtypes.bfloat16) if array.dtype.kind == "V" else array


def warm(folder: Path) -> None:
    case = json.loads((folder / "case.json").read_text())
    tilings: list[dict[str, Any]] = [{}, *case.get("tilings", [])]
    for tiling in tilings:
        with contextlib.suppress(tilewright.Error):
            program = tilewright.compile(
                folder / "program.mlir",
                "opencl",
                function=case.get("function"),
                tile_sizes=tiling.get("sizes", ()),
                interchange=tiling.get("interchange", ()),
            )
            for run in case["runs"]:
                if "error" not in run:
                    program(*(load(folder / name) for name in run["inputs"]))


if __name__ == "__main__":
    folders = sorted(path.parent for path in Path(sys.argv[1]).glob("*/*/case.json"))
    with contextlib.suppress(BrokenExecutor), ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        list(pool.map(warm, folders, chunksize=4))
