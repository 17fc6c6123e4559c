"""Branches and loops, whose parts are graphs of their own."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..builder import Expr
from .table import LOWERINGS, Op

Part = Callable[..., list[Expr]]


def _listed(results: Any) -> list[Expr]:
    return list(results) if isinstance(results, tuple) else [results]


def _branch(op: Op, test: Any, if_true: Part, if_false: Part, operands: Sequence[Any]) -> list[Expr]:
    sides = (lambda: if_true(*operands)), (lambda: if_false(*operands))
    return _listed(op.builder.branch(op.cast(test, "bool").reshape([]), *sides, count=len(op.node.meta["val"])))


def _loop(op: Op, test: Part, body: Part, inits: Sequence[Expr], others: Sequence[Any]) -> list[Expr]:
    def goes_on(*values: Expr) -> Expr:
        return test(*values, *others)[0].reshape([])

    return _listed(op.builder.loop(goes_on, tuple(inits), lambda *values: body(*values, *others)))


LOWERINGS[torch.ops.higher_order.cond] = _branch
LOWERINGS[torch.ops.higher_order.while_loop] = _loop
