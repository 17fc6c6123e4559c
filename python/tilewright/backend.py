"""`torch.compile(model, backend="tilewright")`, for inference."""

import copy
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext
from torch._subclasses.fake_tensor import unset_fake_temporarily

from ._library import ProgramError
from .export import attention, decompositions, graph_to_mlir
from .program import Program, compile


def backend(
    graph: torch.fx.GraphModule, example_inputs: Sequence[Any], options: dict[str, Any] | None = None
) -> Callable[..., Any]:
    """`options` are keywords of `tilewright.compile`, and `fallback`, which leaves unsupported graphs to PyTorch."""
    keywords = dict(options or {})
    fallback = keywords.pop("fallback", False)

    def forward(graph: torch.fx.GraphModule, inputs: Sequence[Any]) -> Any:
        try:
            return make_boxed_func(CompiledGraph(graph, inputs, keywords).run)
        except ProgramError as error:
            if not fallback:
                raise
            warnings.warn(f"tilewright leaves a graph to PyTorch: {error}", stacklevel=2)
            return make_boxed_func(graph.forward)

    def backward(*_: object) -> Any:
        raise NotImplementedError("the tilewright backend is for inference: it computes no gradients")

    # Autograd would choose a kernel for the device before any decomposition saw the op.
    for node in graph.graph.find_nodes(op="call_function", target=torch.nn.functional.scaled_dot_product_attention):
        node.target = attention
    graph.recompile()
    compiler = aot_autograd(fw_compiler=forward, bw_compiler=backward, decompositions=decompositions())
    compiled: Callable[..., Any] = compiler(graph, example_inputs)
    return compiled


def _drop_size_inputs(graph: torch.fx.Graph) -> list[int]:
    """Has sizes that come as inputs read from the tensors that have them. Returns the positions of the other inputs."""
    inputs = graph.find_nodes(op="placeholder")
    places = {
        size.node.expr: (node, axis)
        for node in reversed(inputs)
        for axis, size in enumerate(getattr(node.meta["val"], "shape", ()))
        if isinstance(size, torch.SymInt)
    }
    body = next(node for node in graph.nodes if node.op != "placeholder")
    kept = []
    for position, node in enumerate(inputs):
        value = node.meta["val"]
        if isinstance(value, torch.SymInt) and value.node.expr in places:
            with graph.inserting_before(body):
                size = graph.call_function(torch.ops.aten.sym_size.int, places[value.node.expr])
            node.replace_all_uses_with(size, propagate_meta=True)
        if node.users:
            kept.append(position)
    for position, node in enumerate(inputs):
        if position not in kept:
            graph.erase_node(node)
    return kept


def _state(tensor: torch.Tensor) -> tuple[int, int]:
    """Changes when a parameter is replaced or updated."""
    return tensor.data_ptr(), -1 if tensor.is_inference() else tensor._version


class CompiledGraph:
    """A graph whose parameters are bound as constants. It is compiled again when they change."""

    def __init__(self, module: torch.fx.GraphModule, inputs: Sequence[Any], keywords: dict[str, Any]) -> None:
        graph = copy.deepcopy(module.graph)
        self._positions = _drop_size_inputs(graph)
        (output,) = graph.find_nodes(op="output")
        self._outputs = [node.meta["val"] if isinstance(node, torch.fx.Node) else node for node in output.args[0]]
        self._computed = [i for i, node in enumerate(output.args[0]) if isinstance(node, torch.fx.Node)]
        output.args = (tuple(output.args[0][i] for i in self._computed),)
        with unset_fake_temporarily():
            self._text = graph_to_mlir(torch.fx.GraphModule(module, graph))
        gpus = {value.device for value in inputs if isinstance(value, torch.Tensor) and value.is_cuda}
        self._keywords = {"device": str(gpus.pop()) if gpus else "cpu", **keywords}
        compile(self._text, "ref")  # so that a refusal comes now, while the graph can still be left to PyTorch

        metadata = TracingContext.get().fw_metadata
        parameters = set(metadata.static_input_indices) - set(metadata.mutated_inp_runtime_indices) if metadata else ()
        self._constants = {i for i, position in enumerate(self._positions) if position in parameters}
        self._changes: Counter[int] = Counter()
        self._bound: tuple[dict[int, tuple[int, int]], Program] | None = None

    def _bind(self, arguments: Sequence[Any]) -> tuple[dict[int, tuple[int, int]], Program]:
        if self._bound:
            changed = [i for i, state in self._bound[0].items() if _state(arguments[i]) != state]
            if not changed:
                return self._bound
            self._changes.update(changed)
        # What keeps changing is cheaper as an input. A tensor made in inference mode does not tell when it changes.
        constants = {i: arguments[i] for i in self._constants if self._changes[i] < 2}
        constants = {i: tensor for i, tensor in constants.items() if not tensor.is_inference()}
        states = {i: _state(tensor) for i, tensor in constants.items()}
        self._bound = states, compile(self._text, constants=constants, **self._keywords)
        return self._bound

    def run(self, *inputs: Any) -> list[Any]:
        arguments = [inputs[position] for position in self._positions]
        constants, program = self._bind(arguments)
        results = program(*(value for i, value in enumerate(arguments) if i not in constants))
        outputs = list(self._outputs)
        for i, result in zip(self._computed, results if isinstance(results, tuple) else [results], strict=True):
            outputs[i] = _conform(result, self._outputs[i])
        return outputs


def _conform(result: Any, traced: Any) -> Any:
    """Gives a result the type, the device and the order of dimensions that the code after the graph expects."""
    if not isinstance(traced, torch.Tensor):
        return result.item()
    tensor = torch.as_tensor(result, device=traced.device).view(traced.dtype)  # MLIR's integers have no sign
    order = traced.dim_order()
    if order == tuple(sorted(order)):
        return tensor
    return torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype, device=tensor.device).copy_(tensor)
