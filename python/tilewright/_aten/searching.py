"""Ops that put elements in order, or that search or count in them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..builder import Expr, Size, concat, where
from .random import fraction
from .reductions import position_along
from .table import Op, Unsupported, is_static, lowers, product, type_name, working_type
from .views import along

_MOST_BINS = 512  # each bin looks at every element


def _ordered(x: Expr, axis: int | None, descending: bool = False, count: Size | None = None) -> list[Expr]:
    """Values and positions. With no axis, of all elements."""
    x, axis = (x.reshape([product(x.shape)]), 0) if axis is None or not x.ndim else (x, axis)
    return list(x.astype(working_type(x.dtype)).top(x.shape[axis] if count is None else count, axis, descending))


def _reshaped(op: Op, results: Sequence[Expr]) -> list[Expr]:
    return [result.reshape(op.shape) for result in results]


def _picked(results: Sequence[Expr], axis: int, places: Expr) -> list[Expr]:
    """One element of each row. `places` has size 1 along the axis."""

    def pick(x: Expr) -> Expr:
        return x.builder.generate(places.shape, x.dtype, lambda *at: x[tuple(along(0, axis, places[at], at))])

    return [pick(result) for result in results]


lowers("sort.default")(lambda op, x, axis, descending: _reshaped(op, _ordered(x, axis, descending)))
lowers("sort.stable")(lambda op, x, _, axis, descending: _reshaped(op, _ordered(x, axis, descending)))


@lowers("topk.default")
def _top(op: Op, x: Expr, count: Size, axis: int, largest: bool, _sorted: bool) -> list[Expr]:
    return _reshaped(op, _ordered(x, axis, largest, count if x.ndim else 1))


@lowers("kthvalue.default")
def _kth_smallest(op: Op, x: Expr, k: Size, axis: int, _keep: bool) -> list[Expr]:
    ordered = _ordered(x, axis, False, k)
    return _reshaped(op, [y.slice(along(y.ndim, axis, k - 1, 0), along(y.ndim, axis, 1, y.shape)) for y in ordered])


def _median(op: Op, x: Expr, axis: int | None, skips_nan: bool) -> list[Expr]:
    """The lower of two middles. NaN sorts last, so the first of those comes right after the numbers."""
    if any(is_static(size, 0) for size in x.shape):
        raise Unsupported("it has no elements")
    ordered, axis = _ordered(x, axis), axis or 0
    numbers = (ordered[0] == ordered[0]).astype("int64").sum(axis, keepdims=True)
    middle = (numbers - 1).maximum(0) // 2
    places = middle if skips_nan else where(numbers < ordered[0].shape[axis], numbers, middle)
    return _reshaped(op, _picked(ordered, axis, places))


lowers("median.default")(lambda op, x: _median(op, x, None, False)[0])
lowers("nanmedian.default")(lambda op, x: _median(op, x, None, True)[0])
lowers("median.dim")(lambda op, x, axis, _: _median(op, x, axis, False))
lowers("nanmedian.dim")(lambda op, x, axis, _: _median(op, x, axis, True))


@lowers("mode.default")
def _mode(op: Op, x: Expr, axis: int, _keep: bool) -> list[Expr]:
    """The last element of the first of the longest runs."""
    values, _ = ordered = _ordered(x, axis)
    rank, axis = values.ndim, axis % values.ndim
    place, earlier = position_along(values, axis), values.pad(along(rank, axis, 1, 0), along(rank, axis, -1, 0))
    lengths = place - where(values != earlier, place, 0).scan("max", axis)
    ends = where(lengths == lengths.max(axis, keepdims=True), place, values.shape[axis]).min(axis, keepdims=True)
    return _reshaped(op, _picked(ordered, axis, ends))


_LONGEST = (1 << 31) - 1  # of a dynamic row that is searched


def _searchable(x: Expr) -> Size:
    """The length of its rows."""
    length = x.shape[-1]
    if isinstance(length, Expr):
        x.builder.require(length <= _LONGEST, "a row is too long to search")
    return length


def _count_passing(length: Size, passes: Callable[[Expr], Expr], zero: Expr) -> Expr:
    """By bisection, where those that pass come first. `passes` gets a position below `length`."""
    count = zero
    for bit in reversed(range(length.bit_length() if isinstance(length, int) else _LONGEST.bit_length())):
        tried = count + (1 << bit)
        count = where((tried <= length) & passes(tried.maximum(1).minimum(length) - 1), tried, count)
    return count


@lowers("searchsorted.Tensor", "searchsorted.Scalar")
def _search(op: Op, rows: Expr, values: Any, _narrow: bool, right: bool, side: str | None, order: Expr | None) -> Expr:
    common = working_type(type_name(torch.result_type(op.traced_argument(0), op.traced_argument(1))))
    rows, sought = rows.astype(common), op.cast(values, common)
    length = _searchable(rows)

    def element(*at: Expr) -> Expr:
        def passes(place: Expr) -> Expr:
            row = at[: rows.ndim - 1]
            bound = rows[(*row, place if order is None else order[(*row, place)])]
            return ~(bound > sought[at] if right or side == "right" else bound >= sought[at])

        return _count_passing(length, passes, op.builder.scalar(0, "int64"))

    return op.builder.generate(op.shape, "int64", element)


def _owners(totals: Expr, count: Size) -> Expr:
    """For each number below `count`, how many of the running `totals` are no more than it."""
    zero, length = totals.builder.scalar(0, "int64"), _searchable(totals)
    return totals.builder.generate([count], "int64", lambda i: _count_passing(length, lambda j: totals[j] <= i, zero))


@lowers("repeat_interleave.Tensor")
def _repeated_positions(op: Op, counts: Expr, total: Size | None) -> Expr:
    total = counts.astype("int64").sum().as_size() if total is None else total
    op.builder.require(
        (counts.sum().astype("int64") == total) & (counts.min() >= 0), "the repeats do not make output_size"
    )
    return _owners(counts.astype("int64").scan("add"), total)


def true_places(x: Expr, count: Size | None = None, fill: int = 0) -> Expr:
    """A row for each element that is not 0, with its position. Given a `count`, there are just so many rows."""
    total = product(x.shape)
    marks = x.astype("bool").astype("int64").reshape([total])
    count = marks.sum().as_size() if count is None else count
    if not x.ndim or is_static(total, 0):
        return x.builder.scalar(fill, "int64").broadcast_to([count, x.ndim])
    places = _owners(marks.scan("add"), count)[:, None]
    columns = [places // product(x.shape[axis + 1 :]) % size for axis, size in enumerate(x.shape)]
    return where(places < total, concat(columns, 1), fill)


lowers("nonzero_static.default", "nonzero.default")(lambda op, *arguments: true_places(*arguments))


@lowers("histc.default")
def _histogram(op: Op, x: Expr, bins: Size, low: Any, high: Any) -> Expr:
    """Each bin looks at every element."""
    if not isinstance(bins, int) or bins > _MOST_BINS:
        raise Unsupported(f"it has more than {_MOST_BINS} bins, or a dynamic number")
    x = x.stored().reshape([product(x.shape)]).astype(op.working if x.is_float else "float64")
    low, high = op.cast(low, x.dtype), op.cast(high, x.dtype)
    low, high = where(low == high, x.min(), low), where(low == high, x.max(), high)
    low, high = where(low == high, low - 1, low), where(low == high, high + 1, high)
    places = where((x >= low) & (x <= high), ((x - low) * bins / (high - low)).astype("int32").minimum(bins - 1), -1)
    return (places == op.builder.generate([bins, 1], "int32", lambda i, _: i.astype("int32"))).astype("int32").sum(1)


@lowers("multinomial.default")
def _draw(op: Op, weights: Expr, count: Size, replaces: bool, *_: Any) -> Expr:
    """A race in which each weight is the rate of an exponential clock."""
    if replaces and not is_static(count, 1):
        raise Unsupported("it draws several times with replacement")
    weights = weights.astype(working_type(weights.dtype))
    is_sound = (weights.min() >= 0) & (weights.max() < math.inf) & (weights.max(-1).min() > 0)
    op.builder.require(is_sound, "the probabilities must be finite, at least 0, and not all 0")
    speeds = weights / -(fraction(op, "float32", weights.shape).maximum(2.0**-25)).apply("log").astype(weights.dtype)
    if is_static(count, 1):
        speeds = speeds.stored()
        places = where(
            speeds == speeds.max(-1, keepdims=True), position_along(speeds, speeds.ndim - 1), speeds.shape[-1]
        )
        return places.min(-1, keepdims=True)
    return _ordered(speeds, -1, True, count)[1]
