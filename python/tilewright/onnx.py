"""The command `tilewright-onnx`: from an ONNX model to a bundle, through torch-mlir."""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np

from ._errors import Error, MismatchError, ProgramError
from .module import Module, load
from .program import compile, devices

PIPELINE = (
    "builtin.module(torch-onnx-to-torch-backend-pipeline"
    "{backend-legal-ops=aten.flatten.using_ints,aten.adaptive_avg_pool1d,aten.unflatten.int},"
    "torch-backend-to-linalg-on-tensors-backend-pipeline)"
)
DYNAMIC_SIZE = 3  # in a random input


def to_mlir(model: Any) -> str:
    """An `onnx.ModelProto` as linalg text."""
    import onnx
    from torch_mlir import ir
    from torch_mlir.dialects import torch
    from torch_mlir.extras import onnx_importer
    from torch_mlir.passmanager import PassManager

    context = ir.Context()
    context.enable_multithreading(False)
    torch.register_dialect(context)
    try:
        info = onnx_importer.ModelInfo(onnx.shape_inference.infer_shapes(model, data_prop=True))
        module = info.create_module(context=context).operation
        onnx_importer.NodeImporter.define_function(info.main_graph, module).import_all()
        PassManager.parse(PIPELINE, context).run(module)
    except Exception as error:  # of many kinds
        raise ProgramError(f"torch-mlir cannot lower the model: {error}") from error
    return str(module)


def _random_input(dtype: str, shape: tuple[int | None, ...], generator: np.random.Generator) -> Any:
    """Integers are 0 or 1, which suits indices and masks."""
    sizes = [DYNAMIC_SIZE if size is None else size for size in shape]
    return (generator.standard_normal(sizes) if "float" in dtype else generator.integers(0, 2, sizes)).astype(dtype)


def _check(model: Any, module: Module, device: str, files: list[Path], tolerance: float) -> float:
    """The largest difference from ONNX's own evaluator, over the largest result. That catches the importer's faults."""
    from onnx.helper import tensor_dtype_to_np_dtype
    from onnx.reference import ReferenceEvaluator

    program, generator = compile(module, device), np.random.default_rng(0)
    weights = {tensor.name for tensor in model.graph.initializer}
    types = {x.name: tensor_dtype_to_np_dtype(x.type.tensor_type.elem_type) for x in model.graph.input}
    types = {name: dtype for name, dtype in types.items() if name not in weights}
    pairs = zip(types.values(), program.arguments, strict=True)
    inputs = [np.load(file) for file in files] or [_random_input(t.name, x.shape, generator) for t, x in pairs]
    results = program(*inputs)
    expected = ReferenceEvaluator(model).run(None, dict(zip(types, inputs, strict=True)))
    worst = 0.0
    for output, got, want in zip(
        model.graph.output, results if isinstance(results, tuple) else [results], expected, strict=True
    ):
        want = np.asarray(want)
        if got.shape != want.shape:
            raise MismatchError(f"{output.name} has the shape {got.shape}, but ONNX's evaluator gives {want.shape}")
        allowed = tolerance if "float" in want.dtype.name else 0
        got, want = got.astype(want.dtype).astype(np.float64), want.astype(np.float64)
        differs = (got != want) & ~(np.isnan(got) & np.isnan(want))
        largest = np.abs(want[np.isfinite(want)]).max(initial=0) or 1
        error = float(np.abs(got[differs] - want[differs]).max(initial=0) / largest)
        if not error <= allowed:
            raise MismatchError(f"{output.name} differs from ONNX's evaluator by {error:.2g} of its largest element")
        worst = max(worst, error)
    return worst


def _convert(arguments: argparse.Namespace) -> None:
    import onnx
    from google.protobuf.message import DecodeError

    output = arguments.output or arguments.model.with_suffix(".twb")
    if any(output.exists() and output.samefile(file) for file in (arguments.model, *arguments.input)):
        raise ProgramError(f"the output {output} is one of the inputs")
    try:
        model = onnx.load(arguments.model)
    except DecodeError as error:
        raise ProgramError(f"{arguments.model} is not an ONNX model") from error
    text = to_mlir(model).encode()
    contents = text if output.suffix == ".mlir" else load(text).to_bundle(arguments.target)
    available = {device.id.partition(":")[0] for device in devices() if device.is_available}
    can_run = any(target.partition(":")[0] in available for target in arguments.target.split(","))
    difference = _check(model, load(contents if can_run else text), "auto", arguments.input, arguments.tolerance)
    output.write_bytes(contents)
    what = "it" if can_run else "no device here runs it, but its program"
    print(f"{output}: {what} agrees with ONNX's evaluator to {difference:.2g}")


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="tilewright-onnx",
        description="Compiles an ONNX model to a bundle, and writes that if its results agree with ONNX's evaluator.",
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("-o", "--output", type=Path, help="the bundle, or with the suffix .mlir the text")
    parser.add_argument("--target", default="cpu", help="such as cuda:sm_90a,cpu:x86-64-v3")
    parser.add_argument("--input", type=Path, action="append", default=[], help="a .npy file; random without any")
    parser.add_argument("--tolerance", type=float, default=1e-3, help="as a share of the largest result")
    try:
        _convert(parser.parse_args())
    except ImportError as error:
        print(f"tilewright-onnx: {error}: install tilewright[onnx]", file=sys.stderr)
    except (Error, OSError, TypeError, ValueError) as error:
        print(f"tilewright-onnx: {error}", file=sys.stderr)
    else:
        return 0
    return 1


if __name__ == "__main__":
    sys.exit(main())
