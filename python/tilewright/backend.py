"""`torch.compile(model, backend="tilewright")`."""

import functools
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext

from ._aten.decompositions import decompositions
from ._aten.importer import op_name
from ._aten.resize import keep_eager_resizing
from ._aten.split import Settings, split
from ._errors import ProgramError

_log = logging.getLogger("tilewright")
_left_to_pytorch: Counter[tuple[str, str]] = Counter()


@dataclass(frozen=True)
class Fallback:
    """An op that runs in PyTorch, between our kernels."""

    op: str
    reason: str
    count: int  # in all graphs


def report(clear: bool = False) -> list[Fallback]:
    """What has been left to PyTorch in the graphs compiled so far, or since the last `clear`."""
    found = [Fallback(op, reason, count) for (op, reason), count in _left_to_pytorch.items()]
    if clear:
        _left_to_pytorch.clear()
    return found


def _weights() -> set[int]:
    """The positions of the parameters and buffers that the graph being compiled does not change."""
    metadata = TracingContext.get().fw_metadata
    return {i for i in metadata.static_input_indices if not metadata.input_info[i].mutates_data}


def _compile_graph(
    module: torch.fx.GraphModule, _inputs: Sequence[Any], *, keywords: dict[str, Any], strict: bool, frozen: bool
) -> Callable[[list[Any]], Any]:
    run, left = split(module, Settings(keywords, _weights() if frozen else ()))
    for node, reason in left.items():
        if strict:
            raise ProgramError(f"cannot compile {op_name(node)}: {reason}")
        if (op_name(node), reason) not in _left_to_pytorch:
            _log.warning("tilewright leaves %s to PyTorch: %s", op_name(node), reason)
        _left_to_pytorch[op_name(node), reason] += 1
    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def backend(
    graph: torch.fx.GraphModule, example_inputs: Sequence[Any], options: dict[str, Any] | None = None
) -> Callable[..., Any]:
    """`options` are keywords of `tilewright.compile`, and two more. `strict` makes it an error to leave an op to
    PyTorch. `frozen` promises that parameters and buffers keep their values, so that inference packs them once."""
    keywords = dict(options or {})
    strict, frozen = keywords.pop("strict", not keywords.pop("fallback", True)), keywords.pop("frozen", False)
    keep_eager_resizing(graph)
    compile_graph = functools.partial(_compile_graph, keywords=keywords, strict=strict)
    compiled: Callable[..., Any] = aot_autograd(
        fw_compiler=functools.partial(compile_graph, frozen=False),
        inference_compiler=functools.partial(compile_graph, frozen=frozen),
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )(graph, example_inputs)
    return compiled
