"""PyTorch models as modules, MLIR text or bundles, which run without PyTorch."""

from collections.abc import MutableMapping
from typing import Any

import sympy
import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node

from ._aten.decompositions import decompositions
from ._aten.importer import Importer, op_name
from ._aten.sizes import SYMBOLIC, bare_symbol, build_formula
from ._aten.table import LOWERINGS, Unsupported, type_name
from ._errors import ProgramError
from .builder import Expr
from .module import Module

Weights = MutableMapping[str, torch.Tensor]
_NUMBER_TYPES = {int: "int64", torch.SymInt: "int64", float: "float64", bool: "bool"}


class _Exporter(Importer):
    def __init__(self, program: torch.export.ExportedProgram, weights: Weights | None) -> None:
        super().__init__("main")
        self._weights, self._state = weights, {**program.state_dict, **program.constants}
        self._seed: Expr | None = None
        inputs = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True)
        self._names = {node: None if spec.kind == InputKind.USER_INPUT else spec.target for node, spec in inputs}
        self._arguments: dict[Node, Expr] = {}
        for node in (node for node, name in self._names.items() if name is None):
            traced = node.meta.get("val")
            if isinstance(traced, torch.Tensor):
                self._arguments[node] = self.declare(traced.dtype, traced.shape)
            elif type(traced) in _NUMBER_TYPES:
                self._declare_number(node.name, traced)

    def _declare_number(self, name: str, traced: Any) -> None:
        value = self.builder.scalar_input(_NUMBER_TYPES[type(traced)])
        if (symbol := bare_symbol(traced)) is not None:
            self.symbols.setdefault(symbol, value)
        else:
            self.builder.require(value == self.number(traced), f"the model was exported for {name} = {traced}")

    def outside_value(self, node: Node) -> Expr:
        if node in self._arguments:
            return self.restate(self._arguments[node], node.meta["val"].shape)
        name = str(self._names[node])
        tensor = self._state[name].detach().cpu().contiguous()
        dtype = type_name(tensor.dtype)
        if self._weights is None or not tensor.numel():
            return self.builder.constant_bytes(
                tensor.reshape(-1).view(torch.uint8).numpy().tobytes(), dtype, tensor.shape
            )
        self._weights[name] = tensor
        return self.builder.weight(name, dtype, tensor.shape)

    def outside_symbol(self, symbol: Any) -> Expr:
        """One that no input has as a size by itself, as with `2 * Dim("pairs") + 1`."""
        for node, argument in self._arguments.items():
            for size, own in zip(node.meta["val"].shape, argument.shape, strict=True):
                if not isinstance(size, SYMBOLIC) or size.node.expr.free_symbols != {symbol}:
                    continue
                rest, step = size.node.expr.subs(symbol, 0), sympy.diff(size.node.expr, symbol)
                if step.is_Integer:
                    return ((own - build_formula(self.builder, rest, self.outside_symbol)) // int(step)).as_size()
        raise Unsupported("a size depends on data")

    def seed(self) -> Expr:
        if self._seed is None:
            self._seed = self.builder.scalar_input("int64")
        return self._seed


def _trace(model: torch.nn.Module, inputs: tuple[Any, ...], dynamic_shapes: Any) -> torch.export.ExportedProgram:
    with torch.no_grad():
        program = torch.export.export(model, inputs, dynamic_shapes=dynamic_shapes)
        composites = {op: way for op, way in torch.export.default_decompositions().items() if op not in LOWERINGS}
        return program.run_decompositions(composites | decompositions())


def to_module(
    model: torch.nn.Module, *inputs: Any, dynamic_shapes: Any = None, weights: Weights | None = None
) -> Module:
    """The model as a function of its inputs, for `compile`. `dynamic_shapes` is that of `torch.export.export`.

    The module holds the weights. Given a dictionary as `weights`, it only names them, and they are put there.
    """
    program = _trace(model, inputs, dynamic_shapes)
    for spec in program.graph_signature.output_specs:
        if spec.kind not in (OutputKind.USER_OUTPUT, OutputKind.USER_INPUT_MUTATION):
            raise ProgramError(f"the model changes its {spec.target}: call eval(), or make that an input")
    try:
        exporter = _Exporter(program, weights)
        return exporter.builder.finish(*exporter.build_graph(program.graph))
    except Unsupported as refusal:
        raise ProgramError(
            f"cannot export {op_name(refusal.node) if refusal.node else 'the model'}: {refusal}"
        ) from None


def to_mlir(model: torch.nn.Module, *inputs: Any, dynamic_shapes: Any = None, weights: Weights | None = None) -> str:
    """`to_module` as text."""
    return to_module(model, *inputs, dynamic_shapes=dynamic_shapes, weights=weights).to_mlir()


def to_bundle(model: torch.nn.Module, *inputs: Any, dynamic_shapes: Any = None, targets: str = "cpu") -> bytes:
    """The model and its weights, compiled ahead of time for targets such as "cuda:sm_90a,cpu:x86-64-v3"."""
    weights: dict[str, torch.Tensor] = {}
    return to_module(model, *inputs, dynamic_shapes=dynamic_shapes, weights=weights).to_bundle(targets, weights)
