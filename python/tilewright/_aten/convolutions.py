"""Convolutions, plain and transposed, and their gradients."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..builder import Expr, Size, concat, convolve, larger
from .table import Op, is_static, lowers, product
from .views import pad_or_crop


def for_each_axis(values: Sequence[Any], rank: int) -> list[Any]:
    return list(values) * rank if len(values) == 1 else list(values)


def _correlate(op: Op, x: Expr, filter: Expr, strides: Sequence[int], dilations: Sequence[int], groups: int) -> Expr:
    window = "DHW"[5 - x.ndim :]
    batch, _, *image = x.shape
    outputs, inputs, *taps = filter.shape
    if groups == 1:
        return convolve(f"nc{window},fc{window}->nf{window}", x, filter, strides, dilations, dtype=op.working)
    if is_static(inputs, 1) and is_static(outputs, groups):
        filter = filter.reshape([groups, *taps])
        return convolve(f"nc{window},c{window}->nc{window}", x, filter, strides, dilations, dtype=op.working)
    x, filter = x.reshape([batch, groups, inputs, *image]), filter.reshape([groups, outputs // groups, inputs, *taps])
    grouped = convolve(f"ngc{window},gfc{window}->ngf{window}", x, filter, strides, dilations, dtype=op.working)
    return grouped.reshape([batch, outputs, *grouped.shape[3:]])


def _with_features_last(filter: Expr) -> Expr:
    """The same filter, laid out for vectors of features. Kernels would otherwise gather a rearranged one many times."""
    return filter.transpose([*range(1, filter.ndim), 0]).stored().transpose([-1, *range(filter.ndim - 1)])


def _spread_out(x: Expr, strides: Sequence[int]) -> Expr:
    """With zeros between the elements of the last axes."""
    steps = [1, 1, *strides]
    if all(step == 1 for step in steps):
        return x
    shape = [larger((size - 1) * step + 1, 0) for size, step in zip(x.shape, steps, strict=True)]
    return x.builder.scalar(0, x.dtype).broadcast_to(shape).insert(x, [0] * x.ndim, steps)


def _mirrored(filter: Expr, groups: int) -> Expr:
    """The filter of the plain convolution that a transposed one is."""
    inputs, outputs, *taps = filter.shape
    filter = filter[(..., *[slice(None, None, -1)] * len(taps))].reshape([groups, inputs // groups, outputs, *taps])
    return filter.transpose([0, 2, 1, *range(3, filter.ndim)]).reshape([groups * outputs, inputs // groups, *taps])


@dataclass(frozen=True)
class _Geometry:
    """Tap t of window i lies on pixel i * stride + t * dilation - padding."""

    op: Op
    strides: list[int]
    padding: list[Size]
    dilations: list[int]
    groups: int

    @staticmethod
    def of(op: Op, rank: int, first: int, padding: Sequence[Size]) -> "_Geometry":
        """`first` is the position of the strides among the op's arguments."""
        strides, dilations = op.fixed(first, "stride"), op.fixed(first + 2, "dilation")
        (groups,) = op.fixed(first + 5, "number of groups")
        strides, dilations = for_each_axis(strides, rank), for_each_axis(dilations, rank)
        return _Geometry(op, strides, for_each_axis(padding, rank), dilations, groups)

    def covered(self, image: Expr, windows: Sequence[Size], taps: Sequence[Size]) -> Expr:
        """The pixels from the first window's first tap to the last one's last."""
        spans = zip(windows, self.strides, taps, self.dilations, image.shape[2:], self.padding, strict=True)
        high = [(n - 1) * stride + (k - 1) * dilation + 1 - size - low for n, stride, k, dilation, size, low in spans]
        return pad_or_crop(image, self.padding, high)

    def gather(self, image: Expr, filter: Expr, shape: Sequence[Size]) -> Expr:
        """For each window, the sum of its pixels times the taps."""
        padded = pad_or_crop(image, self.padding, self.padding)
        result = _correlate(self.op, padded, filter, self.strides, self.dilations, self.groups)
        return result.slice([0] * result.ndim, shape)  # the same sizes, as the ops that follow spell them

    def spread(self, windows: Expr, filter: Expr, shape: Sequence[Size]) -> Expr:
        """For each pixel, the sum of the windows that reach it times their taps there."""
        taps = [k for k in filter.shape[2:] if isinstance(k, int)]
        steps = list(zip(self.strides, self.dilations, strict=True))
        if max(self.strides) > 1 and len(taps) == len(steps) and all(1 in pair for pair in steps):
            return self._spread_by_phase(windows, filter, shape, taps)
        spaced = _spread_out(windows, self.strides)
        low = [d * (k - 1) - cut for d, k, cut in zip(self.dilations, filter.shape[2:], self.padding, strict=True)]
        high = [n + cut - size for n, cut, size in zip(shape[2:], self.padding, spaced.shape[2:], strict=True)]
        filter = _with_features_last(_mirrored(filter, self.groups))
        result = _correlate(
            self.op, pad_or_crop(spaced, low, high), filter, [1] * len(low), self.dilations, self.groups
        )
        return result.slice([0] * result.ndim, shape)

    def _spread_by_phase(self, windows: Expr, filter: Expr, shape: Sequence[Size], taps: Sequence[int]) -> Expr:
        """Pixels that are a stride apart meet the same taps, so each such phase is a plain convolution, with no zeros
        between the windows. Phases with as many taps are features of one."""
        batch, features, *pixels = shape
        rank, inputs = len(taps), filter.shape[0] // self.groups
        skipped = [cut // stride for cut, stride in zip(self.padding, self.strides, strict=True)]
        lengths = [
            (n + cut + stride - 1) // stride - first
            for n, cut, stride, first in zip(pixels, self.padding, self.strides, skipped, strict=True)
        ]

        def convolved(phases: Sequence[range], counts: Sequence[int]) -> Expr:
            apart = [batch, features, *map(len, phases), *lengths]
            if not all(counts):
                return self.op.builder.scalar(0, self.op.working).broadcast_to(apart)

            def tap(group: Expr, feature: Expr, *at: Expr) -> Expr:
                places = zip(phases, at[:rank], counts, at[rank + 1 :], self.strides, strict=True)
                within = (own.start + phase + (count - 1 - u) * stride for own, phase, count, u, stride in places)
                return filter[(group * inputs + at[rank], feature, *within)]

            sizes = [self.groups, filter.shape[1], *map(len, phases), inputs, *counts]
            part = self.op.builder.generate(sizes, filter.dtype, tap).reshape(
                [product(sizes[: rank + 2]), inputs, *counts]
            )
            low = [(count - 1) * d - first for count, d, first in zip(counts, self.dilations, skipped, strict=True)]
            high = [n + first - size for n, first, size in zip(lengths, skipped, windows.shape[2:], strict=True)]
            padded = pad_or_crop(windows, low, high)
            return _correlate(
                self.op, padded, _with_features_last(part), [1] * rank, self.dilations, self.groups
            ).reshape(apart)

        def joined(phases: list[range], counts: list[int]) -> Expr:
            if (axis := len(phases)) == rank:
                return convolved(phases, counts)
            fewest, longer = divmod(taps[axis], self.strides[axis])
            kinds = (range(longer), fewest + 1), (range(longer, self.strides[axis]), fewest)
            parts = [joined([*phases, own], [*counts, count]) for own, count in kinds if own]
            return concat(parts, 2 + axis) if len(parts) > 1 else parts[0]

        apart = joined([], [])
        if any(k > s and k % s for k, s in zip(taps, self.strides, strict=True)):
            apart = apart.stored()  # so that weaving does not choose among the parts for each pixel
        woven = apart.transpose([0, 1, *(2 + a + side for a in range(rank) for side in (rank, 0))])
        woven = woven.reshape([batch, features, *(n * s for n, s in zip(lengths, self.strides, strict=True))])
        return woven.slice([0, 0, *(cut % s for cut, s in zip(self.padding, self.strides, strict=True))], shape)

    def weigh(self, image: Expr, windows: Expr, shape: Sequence[Size]) -> Expr:
        """For each tap, the sum of the windows times their pixels under it."""
        (batch, features, *counts), (_, inputs, *taps) = windows.shape, shape
        image, window = self.covered(image, counts, taps), "DHW"[3 - len(taps) :]
        image = image.reshape([batch, self.groups, inputs, *image.shape[2:]])
        windows = windows.reshape([batch, self.groups, features // self.groups, *counts])
        notation = f"ngc{window},ngf{window}->gfc{window}"
        return convolve(notation, image, windows, self.dilations, self.strides, dtype=self.op.working).reshape(shape)


@lowers("convolution")
def _convolution(op: Op, x: Expr, filter: Expr, bias: Expr | None, *settings: Any) -> Expr:
    geometry = _Geometry.of(op, x.ndim - 2, 3, settings[1])
    result = (geometry.spread if settings[3] else geometry.gather)(x, filter, op.shape)
    return result if bias is None else result + op.wide(bias).reshape([bias.shape[0], *[1] * (x.ndim - 2)])


@lowers("convolution_backward")
def _gradients(op: Op, gradient: Expr, x: Expr, filter: Expr, _: Any, *settings: Any) -> list[Expr | None]:
    geometry, is_transposed, wanted = _Geometry.of(op, x.ndim - 2, 4, settings[1]), settings[3], settings[6]
    image, windows = (gradient, x) if is_transposed else (x, gradient)
    return [
        (geometry.gather if is_transposed else geometry.spread)(gradient, filter, x.shape) if wanted[0] else None,
        geometry.weigh(image, windows, filter.shape) if wanted[1] else None,
        gradient.astype(op.working).sum([0, *range(2, x.ndim)]) if wanted[2] else None,
    ]
