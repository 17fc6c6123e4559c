"""PyTorch models as MLIR linalg text, through torch-mlir."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch_mlir import fx, ir
from torch_mlir.extras.fx_decomp_util import get_decomposition_table
from torch_mlir.extras.fx_importer import FxImporterHooks

from ._library import ProgramError

aten = torch.ops.aten


class _Lowering(FxImporterHooks):
    """One run of torch-mlir."""

    def __init__(self) -> None:
        self.errors: list[str] = []

    def prepare_module(self, module_op: Any) -> None:
        # A traced graph never broadcasts a dynamic size. Told so, torch-mlir spares each one a test for 1.
        module_op.attributes["torch.assume_strict_symbolic_shapes"] = ir.UnitAttr.get(module_op.context)
        module_op.context.attach_diagnostic_handler(self._note)

    def _note(self, diagnostic: Any) -> bool:
        """The errors that name the op would otherwise go to stderr alone."""
        is_error: bool = diagnostic.severity == ir.DiagnosticSeverity.ERROR
        if is_error:
            self.errors.append(f"{diagnostic.location}: {diagnostic.message}")
        return is_error

    def run(self, importer: Callable[..., Any], traced: Any, **keywords: Any) -> str:
        _flatten_dynamic_views(traced.graph)
        keywords |= {"output_type": "linalg-on-tensors", "backend_legal_ops": ["aten.flatten.using_ints"]}
        try:
            return str(importer(traced, hooks=self, **keywords))
        except Exception as error:  # of many kinds
            raise ProgramError(f"torch-mlir cannot lower the graph: {' '.join(self.errors) or error}") from error


def _variance_and_mean(
    x: torch.Tensor, dim: Sequence[int] | None = None, *, correction: float | None = None, keepdim: bool = False
) -> tuple[torch.Tensor, torch.Tensor]:
    """torch-mlir's own version computes in f64, which is slow and which many GPUs lack."""
    axes = list(dim or range(x.dim()))
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    mean = wide.mean(axes, keepdim=True)
    centred = wide - mean
    count = math.prod(x.shape[axis] for axis in axes) if x.dim() else 1
    squares = (centred * centred).sum(axes, keepdim=keepdim)
    variance = squares / torch.sym_max(count - (1 if correction is None else correction), 0)
    return variance.to(x.dtype), (mean if keepdim else mean.squeeze(axes)).to(x.dtype)


def _variance(x: torch.Tensor, *arguments: Any, **keywords: Any) -> torch.Tensor:
    return _variance_and_mean(x, *arguments, **keywords)[0]


def _deviation(x: torch.Tensor, *arguments: Any, **keywords: Any) -> torch.Tensor:
    return _variance(x.to(torch.promote_types(x.dtype, torch.float32)), *arguments, **keywords).sqrt().to(x.dtype)


def _layer_norm(
    x: torch.Tensor, shape: Sequence[int], weight: torch.Tensor | None, bias: torch.Tensor | None, epsilon: float
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """As `_variance_and_mean`, without f64."""
    axes = list(range(x.dim() - len(shape), x.dim()))
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    mean = wide.mean(axes, keepdim=True)
    centred = wide - mean
    scale = torch.rsqrt((centred * centred).mean(axes, keepdim=True) + epsilon)
    result = centred * scale
    if weight is not None:
        result = result * weight
    if bias is not None:
        result = result + bias
    return result.to(x.dtype), mean, scale


def attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor:
    """`scaled_dot_product_attention`, rounded as PyTorch's fused kernels round it. PyTorch's own spelling scales
    queries and keys first and keeps the weights in f32, which leaves tensor cores nothing to take."""
    wide = torch.promote_types(query.dtype, torch.float32)
    if enable_gqa:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scores = query.to(wide) @ key.to(wide).transpose(-1, -2)
    scores = scores * (1 / math.sqrt(query.shape[-1]) if scale is None else scale)
    if is_causal:
        rows, columns = (torch.arange(size, device=query.device) for size in scores.shape[-2:])
        scores = torch.where(columns <= rows.unsqueeze(1), scores, -math.inf)
    if attn_mask is None:
        weights = scores.softmax(-1)
    else:
        is_boolean = attn_mask.dtype == torch.bool
        weights = aten._safe_softmax(
            torch.where(attn_mask, scores, -math.inf) if is_boolean else scores + attn_mask, -1
        )
    if dropout_p:
        weights = torch.nn.functional.dropout(weights, dropout_p)
    return (weights.to(value.dtype).to(wide) @ value.to(wide)).to(query.dtype)


def decompositions() -> dict[Any, Callable[..., Any]]:
    """The ops that PyTorch should spell out before torch-mlir sees them."""
    return {
        **get_decomposition_table(),
        aten.var_mean.correction: _variance_and_mean,
        aten.var.correction: _variance,
        aten.std.correction: _deviation,
        aten.native_layer_norm.default: _layer_norm,
    }


def _merged_axes(source: Sequence[Any], result: Sequence[Any]) -> Iterator[range]:
    """The shortest runs of source axes that hold the same elements as a run of result axes."""
    boundaries = [math.prod(result[:end]) for end in range(1, len(result) + 1)]
    start = 0
    for end in range(1, len(source) + 1):
        if end == len(source) or any(statically_known_true(math.prod(source[:end]) == size) for size in boundaries):
            yield range(start, end)
            start = end


def _flatten_dynamic_views(graph: torch.fx.Graph) -> None:
    """Merges dynamic axes ahead of each view. Left to do that itself, torch-mlir may take one of them to be 1."""
    for view in [node for node in graph.nodes if node.target in (aten.view.default, aten._unsafe_view.default)]:
        source = view.args[0]
        for axes in reversed(list(_merged_axes(source.meta["val"].shape, view.meta["val"].shape))):
            value = source.meta["val"]
            if sum(isinstance(value.shape[axis], torch.SymInt) for axis in axes) > 1:
                with graph.inserting_before(view), value.fake_mode:
                    source = graph.call_function(aten.flatten.using_ints, (source, axes[0], axes[-1]))
                    source.meta["val"] = value.flatten(axes[0], axes[-1])
        view.update_arg(0, source)


def graph_to_mlir(module: torch.fx.GraphModule) -> str:
    """A graph of ATen ops, traced with `decompositions`, whose weights are among its inputs. It is changed."""
    return _Lowering().run(fx.stateless_fx_import, module)


def to_mlir(model: torch.nn.Module, *inputs: Any, dynamic_shapes: Any = None) -> str:
    """The model, with its weights, as a function of its inputs. `dynamic_shapes` is that of `torch.export.export`."""
    # torch-mlir finds a buffer's value in the state dict, so every buffer has to be there for the time being.
    hidden = {module: module._non_persistent_buffers_set for module in model.modules()}
    try:
        for module in hidden:
            module._non_persistent_buffers_set = set()
        with torch.no_grad():
            program = torch.export.export(model, inputs, dynamic_shapes=dynamic_shapes)
            program = program.run_decompositions(
                {**decompositions(), aten.scaled_dot_product_attention.default: attention}
            )
            return _Lowering().run(fx.export_and_import, program, decomposition_table={})
    finally:
        for module, names in hidden.items():
            module._non_persistent_buffers_set = names
