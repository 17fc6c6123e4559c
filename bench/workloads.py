"""The programs of kernels/workloads.json, their small versions, and matmuls of any shape. Standard library only."""

import json
import math
import os
import random
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
HOME = Path(os.environ.get("TILEWRIGHT_BENCH_DIR", ROOT / "build-bench"))
KERNELS = ROOT / "kernels"
ELEMENT_BYTES = {"f32": 4, "f16": 2, "bf16": 2, "i8": 1}


@dataclass(frozen=True)
class Operand:
    shape: tuple[int, ...]
    type: str
    name: str = ""
    stddev: float = 1.0
    range: tuple[int, int] | None = None  # of an integer operand, both ends included

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.elements * ELEMENT_BYTES[self.type]


@dataclass(frozen=True)
class Workload:
    name: str
    kind: str  # contraction, convolution, memory or attention
    text: str  # the program
    pytorch: str  # the same computation, as an expression over the names of the inputs
    inputs: tuple[Operand, ...]
    results: tuple[Operand, ...]
    flops: int  # 0 when not known
    blas: str | None  # the nearest BLAS call

    @property
    def min_bytes(self) -> int:
        return sum(operand.bytes for operand in self.inputs + self.results)


def load(size: str, small: bool = False) -> list[Workload]:
    """The workloads of one size, "cpu" or "gpu". The GPU's have small versions."""
    entries = [entry for entry in json.loads((KERNELS / "workloads.json").read_text()) if entry["size"] == size]
    return [_resize(_workload(entry), entry["small"]) if small else _workload(entry) for entry in entries]


def _workload(entry: dict[str, Any]) -> Workload:
    inputs, results = (
        tuple(Operand(**{**operand, "shape": tuple(operand["shape"])}) for operand in entry[key])
        for key in ("inputs", "results")
    )
    text = (KERNELS / entry["file"]).read_text()
    flops = entry.get("flops_causal", entry["flops"])
    return Workload(entry["name"], entry["class"], text, entry["pytorch"], inputs, results, flops, entry["blas"])


def _resize(workload: Workload, sizes: dict[str, str]) -> Workload:
    """Replaces each run of dimensions that `sizes` names, such as "16x1024", wherever a shape is spelled."""
    pattern = re.compile(rf"(?<!\d)({'|'.join(sizes)})(?!\d)")

    def dimensions(spelled: str, separator: str = "x") -> str:
        return pattern.sub(lambda run: sizes[run[0]], spelled.replace(separator, "x")).replace("x", separator)

    def operands(group: tuple[Operand, ...]) -> tuple[Operand, ...]:
        shapes = (dimensions("x".join(map(str, operand.shape))).split("x") for operand in group)
        return tuple(
            replace(o, shape=tuple(int(n) for n in shape if n)) for o, shape in zip(group, shapes, strict=True)
        )

    text = re.sub(r"(?<=tensor<)[\dx]+", lambda shape: dimensions(shape[0]), workload.text)
    text = re.sub(r"(?<=output_shape \[)[\d, ]+", lambda shape: dimensions(shape[0], ", "), text)
    pytorch = re.sub(r"(?:(?<=view\()|(?<=groups=))[\d, ]+", lambda shape: dimensions(shape[0], ", "), workload.pytorch)
    inputs, results = operands(workload.inputs), operands(workload.results)
    return replace(workload, text=text, pytorch=pytorch, inputs=inputs, results=results, flops=0, blas=None)


def matmul(m: int, n: int, k: int) -> Workload:
    a, b, c = (f"tensor<{rows}x{columns}xf32>" for rows, columns in ((m, k), (k, n), (m, n)))
    text = f"""func.func @main(%a: {a}, %b: {b}) -> {c} {{
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : {c}
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : {c}) -> {c}
  %c = linalg.matmul ins(%a, %b : {a}, {b}) outs(%zeros : {c}) -> {c}
  return %c : {c}
}}
"""
    inputs = (Operand((m, k), "f32", "a"), Operand((k, n), "f32", "b", k**-0.5))
    return Workload(
        f"matmul_{m}x{n}x{k}",
        "contraction",
        text,
        "a @ b",
        inputs,
        (Operand((m, n), "f32"),),
        2 * m * n * k,
        f"sgemm(N, N, m={m}, n={n}, k={k})",
    )


def random_matmuls(count: int, seed: int = 1) -> list[Workload]:
    """Sizes are log-uniform from 64 to 2048. A third of the shapes are prime, and a third have a size of at most 16."""
    generator = random.Random(seed)

    def next_prime(n: int) -> int:
        return n if all(n % d for d in range(2, math.isqrt(n) + 1)) else next_prime(n + 1)

    workloads = []
    for i in range(count):
        sizes = [round(2 ** generator.uniform(6, 11)) for _ in range(3)]
        if i % 3 == 1:
            sizes = [next_prime(n) for n in sizes]
        elif i % 3 == 2:
            sizes[generator.randrange(3)] = generator.randint(1, 16)
        workloads.append(matmul(*sizes))
    return workloads
