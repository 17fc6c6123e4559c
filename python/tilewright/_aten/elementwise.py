"""Ops in which each element stands alone: arithmetic, comparisons, conversions, and tensors made from numbers."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch
import torch._inductor.inductor_prims  # which defines prims.fma
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from ..builder import Expr, where
from .table import LOWERINGS, Op, Unsupported, aten, lowers, type_name, working_type


def arithmetic(*names: str, arity: int) -> Callable[[Callable[..., Expr]], Callable[..., Expr]]:
    """For a function of the first `arity` arguments, which it gets in the type that the result is computed in."""

    def register(function: Callable[..., Expr]) -> Callable[..., Expr]:
        lowers(*names)(lambda op, *arguments: function(*map(op.wide, arguments[:arity])))
        return function

    return register


def _apply(name: str, x: Expr, y: Expr | None = None) -> Expr:
    return x.apply(name, y)


def _round(name: str, x: Expr) -> Expr:
    return x.apply(name) if x.is_float else x


def _extreme_number(name: str, x: Expr, y: Expr) -> Expr:
    return x.apply(f"arith.{name}numf" if x.is_float else name, y)


_MATH = "acos acosh asin asinh atan atanh cos cosh erf erfc exp exp2 expm1 log log10 log1p log2 rsqrt sin sinh sqrt tan"
_UNARY: dict[str, Callable[..., Expr]] = {
    **{name: functools.partial(_apply, name) for name in (*_MATH.split(), "tanh")},
    **{name: functools.partial(_round, name) for name in ("ceil", "floor", "trunc")},
    "round.default": functools.partial(_round, "roundeven"),
    "abs": abs,
    "neg": operator.neg,
    "bitwise_not": operator.invert,
    "reciprocal": lambda x: 1 / x,
    "sigmoid": lambda x: 1 / (1 + (-x).apply("exp")),
    "relu": lambda x: x.maximum(0),
    "sign": lambda x: (
        (x > 0).astype(x.dtype) if x.dtype == "bool" else (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)
    ),
    "angle": lambda x: where(x != x, x, (x < 0).astype(x.dtype) * math.pi),
}
_BINARY: dict[str, Callable[..., Expr]] = {
    **{name: functools.partial(_apply, name) for name in ("mul", "atan2", "copysign")},
    **{f"bitwise_{name}": functools.partial(_apply, name) for name in ("and", "or", "xor")},
    **{f"f{name}": functools.partial(_extreme_number, name) for name in ("max", "min")},
    **dict.fromkeys(("bitwise_left_shift", "__lshift__"), operator.lshift),
    **dict.fromkeys(("bitwise_right_shift", "__rshift__"), operator.rshift),
    **dict.fromkeys(("div.Tensor", "div.Scalar", "true_divide"), operator.truediv),
    "maximum": Expr.maximum,
    "minimum": Expr.minimum,
    "remainder": operator.mod,
    "fmod": functools.partial(_apply, "rem"),
}
for _arity, _functions in ((1, _UNARY), (2, _BINARY)):
    for _name, _function in _functions.items():
        arithmetic(_name, arity=_arity)(_function)


def _scaled(op: Op, x: Any, factor: Any) -> Expr:
    return op.wide(x) if not isinstance(factor, Expr) and factor == 1 else op.wide(x) * op.wide(factor)


@lowers("add.Tensor", "add.Scalar")
def _add(op: Op, x: Any, y: Any, alpha: Any) -> Expr:
    return op.wide(x) + _scaled(op, y, alpha)


@lowers("sub.Tensor", "sub.Scalar")
def _subtract(op: Op, x: Any, y: Any, alpha: Any) -> Expr:
    return op.wide(x) - _scaled(op, y, alpha)


@arithmetic("floor_divide", arity=2)
def _floor_divide(x: Expr, y: Expr) -> Expr:
    """Floats go by the remainder, as in Python, so that 1 // 0.1 is 9."""
    if not x.is_float:
        return x // y
    rest = x.apply("rem", y)
    quotient = (x - rest) / y - ((rest != 0) & ((rest < 0) != (y < 0))).astype(x.dtype)
    whole = quotient.apply("floor")
    whole = where(quotient == 0, quotient.apply("copysign", x / y), whole + (quotient - whole > 0.5).astype(x.dtype))
    return where(y == 0, x / y, whole)


@lowers("div.Tensor_mode", "div.Scalar_mode")
def _divide(op: Op, x: Any, y: Any, rounding: str | None) -> Expr:
    if rounding == "floor":
        return _floor_divide(op.wide(x), op.wide(y))
    quotient = op.wide(x).apply("div", op.wide(y))
    return _round("trunc", quotient.astype(op.dtype).astype(op.working)) if rounding else quotient


_POWERS: dict[float, Callable[[Expr], Expr]] = {
    0.5: lambda x: x.apply("sqrt"),
    -0.5: lambda x: x.apply("rsqrt"),
    1: lambda x: x,
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


@lowers("pow")
def _power(op: Op, x: Any, exponent: Any) -> Expr:
    base = op.wide(x)
    if not base.is_float:
        return base.astype("int64") ** op.wide(exponent).astype("int64")
    if not isinstance(exponent, Expr) and exponent in _POWERS:
        return _POWERS[exponent](base)
    return base ** op.cast(exponent, op.dtype).astype(op.working)


@arithmetic("hypot", arity=2)
def _hypot(x: Expr, y: Expr) -> Expr:
    large, small = abs(x).maximum(abs(y)), abs(x).minimum(abs(y))
    length = where(large == 0, large, large * (1 + (small / large) ** 2).apply("sqrt"))
    return where(x.apply("isinf") | y.apply("isinf"), math.inf, length)


def bits_of(x: Expr) -> Expr:
    return x.bitcast("int8" if x.dtype.startswith("float8") else f"int{x.dtype[-2:]}")


@lowers("nextafter")
def _next_after(op: Op, x: Any, toward: Any) -> Expr:
    x, toward = op.cast(x, op.dtype), op.cast(toward, op.dtype)
    step = where((x < toward) == (x > 0), 1, -1).astype(bits_of(x).dtype)
    smallest = op.builder.scalar(1, step.dtype).bitcast(op.dtype).apply("copysign", toward)
    moved = where(x == 0, smallest, (bits_of(x) + step).bitcast(op.dtype))
    return where((x != x) | (toward != toward), math.nan, where(x == toward, toward, moved))


@lowers("round.decimals")
def _round_to_digits(op: Op, x: Expr, _: Any) -> Expr:
    (digits,) = op.fixed(1, "number of digits")
    x, scale = op.wide(x), 10.0 ** abs(digits)
    return (x * scale).apply("roundeven") / scale if digits >= 0 else (x / scale).apply("roundeven") * scale


def _power_of_two(exponent: Expr, dtype: str) -> Expr:
    """Exactly, for an exponent in the range of normal numbers."""
    digits, bias = (52, 1023) if dtype == "float64" else (23, 127)
    return ((exponent.astype(f"int{dtype[-2:]}") + bias) << digits).bitcast(dtype)


@lowers("ldexp.Tensor")
def _times_power_of_two(op: Op, x: Expr, exponent: Expr) -> Expr:
    """A whole exponent is applied in three parts, since the result may be in range where the power is not."""
    x, most = op.wide(x), 1022 if op.working == "float64" else 126
    if exponent.is_float:
        return x * op.wide(exponent).apply("exp2")
    rest = exponent.astype("int64")
    for _ in range(3):
        part = rest.maximum(-most).minimum(most)
        x, rest = x * _power_of_two(part, x.dtype), rest - part
    return x


@lowers("frexp.Tensor")
def _fraction_and_exponent(op: Op, x: Expr) -> tuple[Expr, Expr]:
    x, (digits, bias) = op.wide(x), (52, 1023) if op.working == "float64" else (23, 127)
    is_tiny, is_plain = ~x.apply("isnormal"), x.apply("isfinite") & (x != 0)
    bits = bits_of(where(is_tiny, x * 2.0**digits, x))
    exponent = ((bits >> digits) & 2 * bias + 1) - (bias - 1)
    fraction = (bits - (exponent << digits)).bitcast(x.dtype)
    return where(is_plain, fraction, x), where(is_plain, exponent - is_tiny.astype(bits.dtype) * digits, 0)


@lowers("signbit")
def _sign_bit(op: Op, x: Expr) -> Expr:
    return (bits_of(x) if x.is_float else x) < 0


@lowers("clamp")
def _clamp(op: Op, x: Expr, least: Any, most: Any) -> Expr:
    x = op.wide(x) if least is None else op.wide(x).maximum(op.wide(least))
    return x if most is None else x.minimum(op.wide(most))


@lowers("where.self")
def _where(op: Op, test: Expr, x: Any, y: Any) -> Expr:
    return where(test.astype("bool"), op.cast(x, op.dtype), op.cast(y, op.dtype))


# Tests


def _compare(name: str, op: Op, x: Any, y: Any) -> Expr:
    traced = [op.traced_argument(i) for i in range(2)]
    stand_ins = {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}
    common = type_name(torch.result_type(*(stand_ins.get(type(value), value) for value in traced)))
    left, right = (op.cast(value, common).astype(working_type(common)) for value in (x, y))
    return left.apply(name, right)


def _logical(name: str, _: Op, x: Expr, y: Expr) -> Expr:
    return x.astype("bool").apply(name, y.astype("bool"))


def _classify(name: str, op: Op, x: Expr) -> Expr:
    return x.astype(working_type(x.dtype)).apply(name) if x.is_float else op.builder.scalar(False, "bool")


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    lowers(f"{_name}.Tensor", f"{_name}.Scalar")(functools.partial(_compare, _name))
for _name in ("and", "or", "xor"):
    lowers(f"logical_{_name}")(functools.partial(_logical, _name))
for _name in ("isnan", "isinf"):
    lowers(_name)(functools.partial(_classify, _name))
lowers("logical_not")(lambda op, x: ~x.astype("bool"))


@lowers("_assert_async", "_assert_scalar")
def _assert(op: Op, test: Any, message: str = "an assertion failed") -> None:
    op.builder.require(op.cast(test, "bool").reduce("and"), message)


lowers("_assert_tensor_metadata", "sym_constrain_range", "sym_constrain_range_for_size")(lambda *_: None)


# Copies, and tensors made from numbers


lowers("clone", "_to_copy", "lift_fresh_copy", "prims.convert_element_type", "prims.clone", "prims.copy_strided")(
    lambda op, x, *_: x
)


@lowers("copy.default")
def _overwrite(op: Op, _: Expr, source: Expr, *__: Any) -> Expr:
    """The source itself where it can be, so that an update of an input stays one that is done in place."""
    traced, source = op.traced_argument(1), op.cast(source, op.dtype)
    is_alike = isinstance(traced, torch.Tensor) and statically_known_true(sym_eq(traced.shape, op.traced.shape))
    return source if is_alike else source.broadcast_to(op.shape)


LOWERINGS[aten.copy_.default] = _overwrite
lowers("empty.memory_format", "empty_strided", "empty_permuted", "new_empty_strided")(lambda op, *_: op.wide(0))
lowers("full.default", "full_like", "fill.Scalar")(lambda op, _, value, *__: op.cast(value, op.dtype))
lowers("scalar_tensor")(lambda op, value, *_: op.cast(value, op.dtype))


@lowers("arange.start_step")
def _range(op: Op, start: Any, _end: Any, step: Any, *_: Any) -> Expr:
    """PyTorch counts in float64, which not every device has. So does this where float32 would round twice."""
    numbers = [op.traced_argument(i) for i in (0, 2)]
    is_whole = all(isinstance(n, int | torch.SymInt) or (isinstance(n, float) and n.is_integer()) for n in numbers)
    if not is_whole and "float" not in op.dtype:
        raise Unsupported("a range of integers has a fractional start or step")
    dtype = "int64" if is_whole else "float64"
    start, step = op.cast(start, dtype), op.cast(step, dtype)
    return op.builder.generate(op.shape, dtype, lambda i: start + i.astype(dtype) * step)


@lowers("prims.iota")
def _iota(op: Op, _length: Any, start: Any, step: Any, *_: Any) -> Expr:
    return op.builder.generate(op.shape, "int64", lambda i: i * step + start)


@lowers("prims.fma")
def _multiply_and_add(op: Op, x: Any, y: Any, z: Any) -> Expr:
    """Dynamo spells an optimizer's `addcmul_` and `lerp_` so."""
    return op.wide(x) * op.wide(y) + op.wide(z)
