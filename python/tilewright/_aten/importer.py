"""Building nodes of a graph, one after another."""

import functools
import itertools
import operator
from typing import Any

import torch
from torch.fx import Graph, Node

from .._errors import ProgramError
from ..builder import Builder, Expr
from .sizes import SYMBOLIC, bare_symbol, build_formula
from .table import LOWERINGS, REASONS, Op, Unsupported, arguments_of, aten, type_name

_LEAVES = torch.utils._pytree.tree_leaves


def is_number(node: Node) -> bool:
    return isinstance(node.meta.get("val"), (*SYMBOLIC, int, float))


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    is_op = isinstance(node.target, torch._ops.OpOverload)
    return is_op and (node.target.is_view or node.target is aten._unsafe_view.default)


def traced_tensors(*nodes: Node) -> list[torch.Tensor]:
    return [leaf for node in nodes for leaf in _LEAVES(node.meta.get("val")) if isinstance(leaf, torch.Tensor)]


def op_name(node: Node) -> str:
    is_op = isinstance(node.target, torch._ops.OpOverload)
    return str(node.target if is_op else getattr(node.target, "__name__", node.target)).removesuffix(".default")


def check_op(node: Node) -> None:
    """Raises Unsupported for what can be told without building."""
    if node.target not in LOWERINGS:
        reason = (
            "its result's size depends on data" if node.meta.get("unbacked_bindings") else "there is no kernel for it"
        )
        raise Unsupported(REASONS.get(node.target, reason))
    for tensor in traced_tensors(node, *node.all_input_nodes):
        type_name(tensor.dtype)
        if tensor.layout != torch.strided:
            raise Unsupported(f"there are no kernels for {tensor.layout}")
        if tensor.device.type not in ("cpu", "cuda"):
            raise Unsupported(f"there are no kernels for tensors on {tensor.device.type}")


class Importer:
    """A subclass says where the tensors, the symbols and the seed come from that the nodes do not make."""

    can_fall_back = False

    def __init__(self, name: str) -> None:
        self.builder = Builder(name)
        self.values: dict[Node, Any] = {}
        self.symbols: dict[Any, Expr] = {}
        self._formulas: dict[Any, Expr] = {}
        self._keys_drawn = 0
        self._is_in_part = False

    def outside_value(self, node: Node) -> Any:
        raise NotImplementedError

    def outside_symbol(self, symbol: Any) -> Expr:
        raise NotImplementedError

    def seed(self) -> Expr:
        raise NotImplementedError

    def value(self, node: Node) -> Any:
        if node in self.values:
            return self.values[node]
        if is_number(node):
            return self.number(node.meta["val"])
        if node.op == "get_attr" and isinstance(
            part := operator.attrgetter(node.target)(node.graph.owning_module), torch.fx.GraphModule
        ):
            return functools.partial(self._build_part, part.graph)
        self.values[node] = self.outside_value(node)
        return self.values[node]

    def number(self, traced: Any) -> Any:
        if not isinstance(traced, SYMBOLIC):
            return traced
        formula = traced.node.expr
        if formula.is_Integer:
            return int(formula)
        if formula not in self._formulas:
            self._formulas[formula] = build_formula(self.builder, formula, self._symbol)
        return self._formulas[formula]

    def _symbol(self, symbol: Any) -> Expr:
        if symbol not in self.symbols:
            self.symbols[symbol] = self.outside_symbol(symbol)
        return self.symbols[symbol]

    def declare(self, dtype: torch.dtype, shape: list[Any]) -> Expr:
        """The next argument. Its sizes give values to the symbols that have none yet."""
        sizes = [int(size) if isinstance(size, int) or size.node.expr.is_Integer else None for size in shape]
        tensor = self.builder.input(type_name(dtype), sizes)
        self._learn_sizes(tensor, shape)
        return tensor

    def _learn_sizes(self, tensor: Expr, shape: list[Any]) -> None:
        for size, own in zip(shape, tensor.shape, strict=True):
            if (symbol := bare_symbol(size)) is not None and isinstance(own, Expr):
                self.symbols.setdefault(symbol, own)

    def restate(self, tensor: Expr, shape: list[Any]) -> Expr:
        """An argument with its dynamic sizes in terms of the symbols, so that equal ones are seen to be equal."""
        sizes = [self.number(size) for size in shape]
        if all(isinstance(own, int) or own is size for own, size in zip(tensor.shape, sizes, strict=True)):
            return tensor
        for axis, (own, size) in enumerate(zip(tensor.shape, sizes, strict=True)):
            if isinstance(own, Expr) and own is not size:
                self.builder.require(own == size, f"dimension {axis} of an input does not have the size {shape[axis]}")
        return tensor.slice([0] * tensor.ndim, sizes)

    def _random_key(self) -> Expr:
        if self._is_in_part:
            raise Unsupported("it draws random numbers inside a branch or a loop")
        self._keys_drawn += 1
        return self.seed() + (self._keys_drawn << 48)

    def build(self, node: Node) -> Any:
        """Raises Unsupported, after which the builder may be of no further use."""
        if node.target is operator.getitem:
            return self.value(node.args[0])[node.args[1]]
        try:
            check_op(node)
            arguments = torch.fx.node.map_arg(arguments_of(node), self.value)
            self.builder.label(op_name(node))
            op = Op(node, self.builder, self.number, self._random_key, self.can_fall_back)
            made, traced = LOWERINGS[node.target](op, *arguments), node.meta.get("val")
            if isinstance(traced, tuple | list):
                return [self._conform(*pair) for pair in itertools.zip_longest(made, traced)]
            return self._conform(made, traced)
        except ProgramError as error:
            refusal = Unsupported(error.message.removeprefix(f"{op_name(node)}: "))
            refusal.node = node
            raise refusal from error
        except Unsupported as refusal:
            refusal.node = refusal.node or node
            raise

    def build_graph(self, graph: Graph) -> list[Expr]:
        """The results of a whole graph, but for those that are None."""
        for node in graph.nodes:
            if (
                node.target is aten._local_scalar_dense.default
                and (symbol := bare_symbol(node.meta["val"])) is not None
            ):
                self.symbols[symbol] = (
                    self.value(node.args[0]).reshape([]).astype("int64" if symbol.is_integer else "float64")
                )
            elif node.op == "call_function" and not is_number(node):
                self.values[node] = made = self.build(node)
                if isinstance(made, Expr) and node.meta.get("unbacked_bindings"):
                    self._learn_sizes(made, node.meta["val"].shape)
        results = (self.value(x) if isinstance(x, Node) else x for x in _LEAVES(graph.find_nodes(op="output")[0].args))
        return [
            x if isinstance(x, Expr) else self.builder.scalar(x, "float64" if isinstance(x, float) else "int64")
            for x in results
            if x is not None
        ]

    def _build_part(self, graph: Graph, *operands: Any) -> list[Expr]:
        """A side of a branch or a part of a loop. What it makes does not outlive it."""
        outer = self.values, self.symbols, self._formulas, self._is_in_part
        self.values = dict(zip(graph.find_nodes(op="placeholder"), operands, strict=True))
        self.symbols, self._formulas, self._is_in_part = dict(self.symbols), dict(self._formulas), True
        try:
            return self.build_graph(graph)
        except Unsupported as refusal:
            inner = refusal.node
            raise Unsupported(f"it holds {op_name(inner)}: {refusal}" if inner else str(refusal)) from None
        finally:
            self.values, self.symbols, self._formulas, self._is_in_part = outer

    def _conform(self, made: Expr | None, traced: Any) -> Expr | None:
        if made is None or traced is None:
            return None
        if not isinstance(traced, torch.Tensor):
            raise Unsupported("it gives a number that depends on data")
        made = made.astype(type_name(traced.dtype))
        if not made.ndim and traced.ndim:
            return made.broadcast_to([self.number(size) for size in traced.shape])
        pairs = zip(made.shape, traced.shape, strict=False)
        if made.ndim != traced.ndim or any(isinstance(n, int) and isinstance(m, int) and n != m for n, m in pairs):
            raise Unsupported(f"the result would be {made}, not of shape {list(traced.shape)}")
        return made
