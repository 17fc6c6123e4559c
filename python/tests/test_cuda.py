"""PyTorch's CUDA tensors and streams. These need a real GPU, since PyTorch refuses a simulated one."""

import numpy as np
import pytest
from test_program import GATHER, MATMUL, SET_ROW, random

import tilewright

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no CUDA device")

SQUARE = """
func.func @main(%a: tensor<64x64xf32>) -> tensor<64x64xf32> {
  %once = linalg.matmul ins(%a, %a : tensor<64x64xf32>, tensor<64x64xf32>) outs(%a : tensor<64x64xf32>)
      -> tensor<64x64xf32>
  %twice = linalg.matmul ins(%once, %a : tensor<64x64xf32>, tensor<64x64xf32>) outs(%a : tensor<64x64xf32>)
      -> tensor<64x64xf32>
  return %twice : tensor<64x64xf32>
}
"""


def square(a):
    return (a @ a + a) @ a + a


def on_gpu(*shape):
    return torch.from_numpy(random(*shape)).cuda()


@pytest.mark.parametrize(
    "layout",
    [
        lambda a: a,
        lambda a: a.T.contiguous().T,
        lambda a: a.repeat_interleave(2, 1)[:, ::2],
        lambda a: torch.cat([a.new_zeros(1), a.flatten()])[1:].view(a.shape),
    ],
)
def test_cuda_tensors_of_any_layout_give_cuda_tensors(layout):
    a, b = on_gpu(33, 20), on_gpu(20, 17)
    assert torch.equal(tilewright.compile(MATMUL, "cuda")(layout(a), b), a @ b)


def test_a_call_is_ordered_with_the_current_stream():
    program, source = tilewright.compile(SQUARE, "cuda"), on_gpu(64, 64)
    torch.cuda.synchronize()
    for stream in [torch.cuda.default_stream(), torch.cuda.Stream(), torch.cuda.Stream()]:
        with torch.cuda.stream(stream):
            for scale in [1, 2, 3]:
                late = torch.zeros_like(source)
                torch.cuda._sleep(20_000_000)
                late += scale * source
                assert torch.equal(program(late), square(scale * source))


def test_a_warm_call_can_be_captured_in_a_graph():
    program, a = tilewright.compile(SQUARE, "cuda"), on_gpu(64, 64)
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        program(a)
        program.wait()
    with torch.cuda.graph(graph, stream=stream):
        result = program(a)
    a *= 2
    graph.replay()
    assert torch.equal(result, square(a))


def test_a_donated_cuda_tensor_is_updated_in_place():
    cache, row = torch.zeros(8192, 4, device="cuda"), on_gpu(4)
    result = tilewright.compile(SET_ROW, "cuda", donate=[0])(cache, row, 7)
    assert result.data_ptr() == cache.data_ptr()
    assert torch.equal(cache[7], row) and torch.equal(cache.sum(0), row)


def test_a_cuda_tensor_can_be_a_constant():
    a, b = random(5, 20), on_gpu(20, 17)
    np.testing.assert_array_equal(tilewright.compile(MATMUL, "cuda", constants={1: b})(a), a @ b.cpu().numpy())


def test_a_kernels_fault_is_raised_by_wait_and_the_program_goes_on():
    program, table = tilewright.compile(GATHER, "cuda"), on_gpu(5)
    program(table, torch.tensor([0, 5, 1], device="cuda"))
    with pytest.raises(tilewright.ProgramError, match="<text>:9"):
        program.wait()
    ids = torch.tensor([4, 0, 1], device="cuda")
    assert torch.equal(program(table, ids), table[ids])
