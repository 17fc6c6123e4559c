"""What is measured: a program with its inputs and expected results. Files are made once and kept."""

import hashlib
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from workloads import HOME, Operand, Workload

TORCH_TYPES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16", "i8": "int8"}


class Case:
    """Subclasses are plain data, since they are sent to each contestant's process."""

    name: str
    workload: Workload | None = None
    tolerance = 1e-4  # as a share of the largest expected value

    @property
    def directory(self) -> Path:
        """Holds program.mlir, inputN.npy, expectedN.npy, and what the peers compile from them."""
        return HOME / "cases" / f"{self.name}-{hashlib.sha256(repr(self).encode()).hexdigest()[:8]}"

    @property
    def program(self) -> Path:
        return self.directory / "program.mlir"

    def pytorch(self) -> Callable[..., Any]:
        """The computation in PyTorch."""
        raise NotImplementedError

    def generate(self) -> tuple[str, list[Any], list[Any]]:
        """The program's text, the inputs and the expected results, as PyTorch tensors."""
        raise NotImplementedError

    def make(self) -> None:
        text, inputs, expected = self.generate()
        partial = self.directory.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        (partial / self.program.name).write_text(text)
        for prefix, tensors in (("input", inputs), ("expected", expected)):
            for i, tensor in enumerate(tensors):
                np.save(partial / f"{prefix}{i}.npy", tensor.numpy())
        partial.rename(self.directory)

    def inputs(self) -> list[Any]:
        """Aligned to a cache line, as any framework's allocator would have them."""
        return [aligned_copy(array) for array in self._load("input")]

    def error(self, results: list[Any]) -> float:
        """The largest difference from the expected results, as a share of the largest of them."""
        pairs = zip(map(np.asarray, results), self._load("expected"), strict=True)
        return float(np.max([np.abs(got.reshape(want.shape) - want).max() / np.abs(want).max() for got, want in pairs]))

    def _load(self, prefix: str) -> list[Any]:
        return [np.load(path, mmap_mode="r") for path in sorted(self.directory.glob(f"{prefix}?.npy"))]


def aligned_copy(array: Any) -> Any:
    memory = np.empty(array.nbytes + 64, np.uint8)
    copy = memory[-memory.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def as_list(results: Any) -> list[Any]:
    return list(results) if isinstance(results, tuple | list) else [results]


def random_inputs(operands: tuple[Operand, ...], device: str = "cpu") -> list[Any]:
    import torch

    generator = torch.Generator(device).manual_seed(0)
    tensors = []
    for operand in operands:
        tensor = torch.empty(operand.shape, dtype=getattr(torch, TORCH_TYPES[operand.type]), device=device)
        if operand.range:
            tensors.append(tensor.random_(operand.range[0], operand.range[1] + 1, generator=generator))
        else:
            tensors.append(tensor.normal_(0, operand.stddev, generator=generator))
    return tensors


def pytorch_function(workload: Workload, accumulator: str = "float32") -> Callable[..., Any]:
    import torch

    names = ", ".join(operand.name for operand in workload.inputs)
    expression = workload.pytorch.replace("torch.float32", f"torch.{accumulator}")
    function: Callable[..., Any] = eval(f"lambda {names}: {expression}", {"torch": torch, "F": torch.nn.functional})
    return function


@dataclass
class WorkloadCase(Case):
    """Checked against PyTorch in f64."""

    workload: Workload

    def __post_init__(self) -> None:
        self.name = self.workload.name

    def pytorch(self) -> Callable[..., Any]:
        return pytorch_function(self.workload)

    def generate(self) -> tuple[str, list[Any], list[Any]]:
        inputs = random_inputs(self.workload.inputs)
        expected = pytorch_function(self.workload, "float64")(*(tensor.double() for tensor in inputs))
        return self.workload.text, inputs, [tensor.float() for tensor in as_list(expected)]
