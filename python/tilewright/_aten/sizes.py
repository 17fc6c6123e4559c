"""PyTorch's symbolic numbers and layouts."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ..builder import Builder, Expr, where
from .table import Unsupported

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def bare_symbol(value: Any) -> Any:
    """The symbol that a traced number is, or None."""
    return value.node.expr if isinstance(value, SYMBOLIC) and value.node.expr.is_Symbol else None


def _real(x: Expr) -> Expr:
    return x.astype("float64")


def _whole(rounding: str) -> Callable[[Expr], Expr]:
    return lambda x: x.apply(rounding).astype("int64") if x.is_float else x


def _at_least_one(divisor: Expr, formula: Any) -> Expr:
    """The index algebra divides only by what it knows to be positive."""
    return divisor.maximum(1) if formula.is_nonnegative else divisor


def _chain(combine: Callable[[Expr, Expr], Expr]) -> Callable[..., Expr]:
    def apply(*operands: Expr) -> Expr:
        is_real = any(x.is_float for x in operands)
        return functools.reduce(combine, map(_real, operands) if is_real else operands)

    return apply


_FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "Add": _chain(operator.add),
    "Mul": _chain(operator.mul),
    "Max": _chain(Expr.maximum),
    "Min": _chain(Expr.minimum),
    "And": _chain(operator.and_),
    "Or": _chain(operator.or_),
    "Equality": _chain(operator.eq),
    "Unequality": _chain(operator.ne),
    "LessThan": _chain(operator.le),
    "StrictLessThan": _chain(operator.lt),
    "GreaterThan": _chain(operator.ge),
    "StrictGreaterThan": _chain(operator.gt),
    "Not": operator.invert,
    "Abs": abs,
    "Where": where,
    "Identity": lambda x: x,
    "ToFloat": _real,
    "PowByNatural": operator.pow,
    "FloatPow": lambda x, y: _real(x) ** _real(y),
    "IntTrueDiv": lambda x, y: _real(x) / _real(y),
    "FloatTrueDiv": lambda x, y: _real(x) / _real(y),
    "OpaqueUnaryFn_sqrt": lambda x: _real(x).apply("sqrt"),
    "FloorToInt": _whole("floor"),
    "CeilToInt": _whole("ceil"),
    "TruncToInt": _whole("trunc"),
    "RoundToInt": _whole("roundeven"),
}


def build_formula(builder: Builder, formula: Any, symbol: Callable[[Any], Expr]) -> Expr:
    """A SymPy expression as a scalar. `symbol` gives the value of each of its symbols."""
    kind = type(formula).__name__
    if formula.is_Symbol:
        return symbol(formula)
    if kind in ("BooleanTrue", "BooleanFalse"):
        return builder.scalar(bool(formula), "bool")
    if formula.is_Number:
        return builder.scalar(int(formula), "int64") if formula.is_Integer else builder.scalar(formula, "float64")
    if kind == "Piecewise":
        *cases, (result, _) = ([build_formula(builder, part, symbol) for part in case.args] for case in formula.args)
        for value, test in reversed(cases):
            result = _chain(functools.partial(where, test))(value, result)
        return result
    operands = [build_formula(builder, operand, symbol) for operand in formula.args]
    if kind == "Pow" and formula.exp.is_Integer and formula.exp > 0:
        return _FUNCTIONS["Mul"](*[operands[0]] * int(formula.exp))
    if kind in ("FloorDiv", "CleanDiv", "Mod", "PythonMod") and not any(x.is_float for x in operands):
        x, divisor = operands[0], _at_least_one(operands[1], formula.args[1])
        return x // divisor if kind.endswith("Div") else x - x // divisor * divisor
    if kind not in _FUNCTIONS:
        raise Unsupported(f"a size is computed with {kind}")
    return _FUNCTIONS[kind](*operands)


def dense_order(traced: torch.Tensor) -> list[int] | None:
    """The axes from the slowest in memory to the fastest; None if the elements overlap or leave gaps."""
    sizes, strides = traced.shape, traced.stride()
    if not traced._has_symbolic_sizes_strides and traced.is_contiguous():
        return list(range(len(sizes)))
    if any(isinstance(size, int) and size == 0 for size in sizes):
        return list(range(len(sizes)))
    waiting = [axis for axis, size in enumerate(sizes) if not statically_known_true(size == 1)]
    places, found = list(waiting), []
    steps: tuple[Any, Any] = (1, 1)  # PyTorch counts a size that might be 0 as at least 1, but not everywhere
    while waiting:
        fits = (axis for axis in reversed(waiting) if any(statically_known_true(strides[axis] == n) for n in steps))
        if (axis := next(fits, None)) is None:
            return None
        waiting.remove(axis)
        found.append(axis)
        steps = steps[0] * sizes[axis], steps[1] * torch.sym_max(sizes[axis], 1)
    return [found.pop() if axis in places else axis for axis in range(len(sizes))]


def inverse(order: list[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def fills_storage(traced: torch.Tensor) -> bool:
    return statically_known_true(traced.storage_offset() == 0) and dense_order(traced) is not None
