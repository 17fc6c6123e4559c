"""Resizing by a fractional factor.

Where that keeps a size or doubles it, some of PyTorch's kernels disregard the factor, and its decompositions do not.
Those apply before any table is asked, so the call is hidden from them in Dynamo's graph.
"""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.functional import interpolate

from .table import REASONS


def _resized(x: torch.Tensor, factors: Sequence[float], mode: str, align_corners: bool | None) -> torch.Tensor:
    return interpolate(x, scale_factor=list(factors), mode=mode, align_corners=align_corners)


_SCHEMA = "(Tensor x, float[] factors, str mode, bool? align_corners) -> Tensor"
_in_pytorch = torch.library.custom_op("tilewright::interpolate", _resized, mutates_args=(), schema=_SCHEMA)
_in_pytorch.register_fake(_resized)
REASONS[torch.ops.tilewright.interpolate.default] = "a fractional factor keeps or doubles a size"


def _keeps_or_doubles(size: Any, factor: Any) -> bool:
    return any(whole < factor and size * (factor - whole) < 1 for whole in (1, 2))


def _interpolate(*arguments: Any, **keywords: Any) -> Any:
    given = inspect.signature(interpolate).bind(*arguments, **keywords).arguments
    x, factors = given["input"], given.get("scale_factor")
    if isinstance(factors, float | torch.SymFloat | Sequence) and not (
        given.get("recompute_scale_factor") or given.get("antialias") or x.requires_grad
    ):
        factors = factors if isinstance(factors, Sequence) else [factors] * (x.ndim - 2)
        for size, factor in zip(x.shape[2:], factors, strict=False):
            if _keeps_or_doubles(size, factor):
                return _in_pytorch(x, factors, given.get("mode", "nearest"), given.get("align_corners"))
    return interpolate(*arguments, **keywords)


def keep_eager_resizing(module: torch.fx.GraphModule) -> None:
    if nodes := module.graph.find_nodes(op="call_function", target=interpolate):
        for node in nodes:
            node.target = _interpolate
        module.recompile()
