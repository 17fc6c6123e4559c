"""PyTorch's CUDA tensors, streams, graphs and memory. bench/gpu runs each of these in a process of its own."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cuda_helpers import (
    HOME,
    assert_multiplies,
    assert_same,
    capture,
    doubling,
    ints,
    keep_busy,
    needs_gpu,
    new_stream,
    not_rehearsed,
    on,
    product,
    size,
    synchronize,
    tensor,
    torch,
    used_mib,
)
from test_program import GATHER, MATMUL, SET_ROW, random

import tilewright

pytestmark = needs_gpu

LOOKUP = """
func.func @main(%table: tensor<1000x64xf32>, %ids: tensor<32xi64>) -> tensor<32x64xf32> {
  %empty = tensor.empty() : tensor<32x64xf32>
  %rows = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>],
      iterator_types = ["parallel", "parallel"]} ins(%ids : tensor<32xi64>) outs(%empty : tensor<32x64xf32>) {
  ^bb0(%id: i64, %unused: f32):
    %i = arith.index_cast %id : i64 to index
    %j = linalg.index 1 : index
    %x = tensor.extract %table[%i, %j] : tensor<1000x64xf32>
    linalg.yield %x : f32
  } -> tensor<32x64xf32>
  return %rows : tensor<32x64xf32>
}"""

SCALE = """
func.func @main(%x: tensor<256x256xf32>, %by: f32) -> tensor<256x256xf32> {
  %all = tensor.splat %by : tensor<256x256xf32>
  %y = arith.mulf %x, %all : tensor<256x256xf32>
  return %y : tensor<256x256xf32>
}"""

DECODE_STEP = """
func.func @main(%cache: tensor<512x64xf32>, %row: tensor<64xf32>, %at: tensor<i64>)
    -> (tensor<512x64xf32>, tensor<64xf32>) {
  %position = tensor.extract %at[] : tensor<i64>
  %i = arith.index_cast %position : i64 to index
  %new = tensor.insert_slice %row into %cache[%i, 0] [1, 64] [1, 1] : tensor<64xf32> into tensor<512x64xf32>
  %y = arith.addf %row, %row : tensor<64xf32>
  return %new, %y : tensor<512x64xf32>, tensor<64xf32>
}"""

STEPS = 5  # enough kernels for tilewright to replay them as a graph of its own


def chain(rows):
    """x = x @ w + x, repeatedly: a kernel each, with intermediates in tilewright's memory."""
    x, w = tensor([rows, 64], "f32"), tensor([64, 64], "f32")
    steps = (f"  %x{i + 1} = linalg.matmul ins(%x{i}, %w : {x}, {w}) outs(%x{i} : {x}) -> {x}\n" for i in range(STEPS))
    text = f"func.func @main(%x0: {x}, %w: {w}) -> {x} {{\n{''.join(steps)}  return %x{STEPS} : {x}\n}}"
    return tilewright.compile(text, "cuda")


def chained(x, w):
    for _ in range(STEPS):
        x = (x.double() @ w.double()).float() + x
    return x


def permutation():
    return torch.eye(64, device=HOME)[torch.randperm(64, device=HOME)]


# Tensors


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
    a, b = ints(33, 20), ints(20, 17)
    assert_same(tilewright.compile(MATMUL, "cuda")(layout(a), b), a @ b)


@pytest.mark.parametrize("offset", [1, 8])
def test_a_misaligned_view_can_be_a_tensor_core_factor_or_a_constant(offset):
    n = size(512, 128)
    a, b = (ints(n * n + 8, dtype=torch.bfloat16)[offset : offset + n * n].view(n, n) for _ in "ab")
    text, want = product(n, n, n, "bf16"), (a.double() @ b.double()).float()
    assert_same(tilewright.compile(text, "cuda")(a, b), want)
    assert_same(tilewright.compile(text, "cuda", constants={1: b})(a), want)


def test_tensors_may_have_no_elements():
    program = tilewright.compile(MATMUL, "cuda")
    assert_multiplies(program, 0, 5, 3, torch.float32)
    assert_multiplies(program, 4, 5, 0, torch.float32)


@not_rehearsed
def test_a_donated_cuda_tensor_is_updated_in_place():
    cache, row = torch.zeros(8192, 4, device=HOME), ints(4) + 3
    result = tilewright.compile(SET_ROW, "cuda", donate=[0])(cache, row, 7)
    assert result.data_ptr() == cache.data_ptr()
    assert torch.equal(cache[7], row) and torch.equal(cache.sum(0), row)


def test_a_cuda_tensor_can_be_a_constant():
    a, b = random(5, 20), ints(20, 17)
    np.testing.assert_array_equal(tilewright.compile(MATMUL, "cuda", constants={1: b})(a), a @ b.cpu().numpy())


@not_rehearsed
def test_a_kernels_fault_is_raised_by_wait_and_the_program_goes_on():
    program, table = tilewright.compile(GATHER, "cuda"), ints(5)
    program(table, torch.tensor([0, 5, 1], device=HOME))
    with pytest.raises(tilewright.ProgramError, match="<text>:9"):
        program.wait()
    ids = torch.tensor([4, 0, 1], device=HOME)
    assert_same(program(table, ids), table[ids])


# Streams


def test_a_call_is_ordered_with_the_current_stream():
    program, source, w = chain(64), ints(64, 64), permutation()
    for stream in [None, new_stream(), new_stream()]:
        with on(stream):
            for scale in [1, 2, 3]:
                late = torch.zeros_like(source)
                keep_busy(10)
                late += scale * source
                assert_same(program(late, w), chained(scale * source, w))


@not_rehearsed
def test_a_prepared_call_goes_to_the_current_stream():
    x = torch.zeros(4096, device=HOME)
    call = tilewright.compile(doubling([4096]), "cuda").prepare(x)
    call.run()
    x.fill_(1)  # loading this kernel later would wait for the GPU
    with on(new_stream()):
        keep_busy(200)
        x.fill_(5)
        call.run()
        (y,) = call.results()
    synchronize()
    assert_same(y, 2 * x)


@not_rehearsed
@pytest.mark.parametrize("shape", [[1 << 20], ["?"]])
def test_record_stream_keeps_a_result_for_a_side_stream(shape):
    program, a, b, side = tilewright.compile(doubling(shape), "cuda"), ints(1 << 20), ints(1 << 20) + 100, new_stream()
    with on(side):  # the first of each may wait for the GPU
        keep_busy(1)
        a.clone()
    program(a)
    synchronize()
    y = program(a)
    side.wait_stream(torch.cuda.current_stream())
    y.record_stream(side)
    with on(side):
        keep_busy(200)
        copy = y.clone()
    del y
    z = program(b)
    synchronize()
    assert_same(z, 2 * b)
    assert_same(copy, 2 * a)


def test_threads_share_a_program():
    """They start with no current context; two use the default stream and two their own."""
    program, w, xs = chain(size(512, 64)), permutation(), [ints(size(512, 64), 64) for _ in range(4)]
    wants = [chained(x, w) for x in xs]

    def work(x, want, stream):
        with on(stream):
            for _ in range(size(300, 3)):
                assert_same(program(x, w), want)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, xs, wants, [None, None, new_stream(), new_stream()]))


@pytest.mark.alone
def test_a_warm_call_does_not_wait_for_earlier_work(record_property):
    texts = doubling([256, 256]), doubling(["?"]), SCALE, LOOKUP
    fixed, dynamic, scale, lookup = (tilewright.compile(text, "cuda") for text in texts)
    x, table, ids, line = ints(256, 256), ints(1000, 64), torch.arange(32, device=HOME), ints(1 << 20)
    lengths = iter(range(1 << 16, 1 << 20, 1024))

    def new_lengths():
        for _ in range(size(40, 2)):
            part = line[: next(lengths)]
            y = dynamic(part)
        return y, 2 * part

    calls = {
        "static": lambda: (fixed(x), 2 * x),
        "scalar": lambda: (scale(x, 3.0), 3 * x),
        "lookup": lambda: (lookup(table, ids), table[:32]),
        "transposed": lambda: (fixed(x.T), 2 * x.T),
        "new lengths": new_lengths,
    }
    ms = {}
    for name, call in calls.items():
        call()
        synchronize()
        keep_busy(300)
        start = time.perf_counter()
        got, want = call()
        ms[name] = round(1e3 * (time.perf_counter() - start), 1)
        assert_same(got, want)
    if HOME == "cuda":
        record_property("ms", ms)
        assert max(ms.values()) < 100, f"the host waited, in ms: {ms}"


@not_rehearsed
@pytest.mark.alone
@pytest.mark.parametrize("view", [lambda: ints(4096, 4096).T, lambda: torch.rand(8, 1024, 32768, device=HOME)[:, -1]])
def test_a_strided_input_costs_about_a_copy_on_the_device(view):
    program, x = tilewright.compile(doubling(["?", "?"]), "cuda"), view()

    def seconds(call):
        synchronize()
        start = time.perf_counter()
        y = call()
        synchronize()
        spent = time.perf_counter() - start
        assert_same(y, 2 * x)
        return spent

    dense = min(seconds(lambda: program(x.contiguous())) for _ in range(4))
    assert min(seconds(lambda: program(x)) for _ in range(4)) < 10 * dense


# Graphs


def test_a_call_warmed_up_on_one_stream_can_be_captured_on_another():
    """The recipe of PyTorch's manual."""
    program, x, w = chain(256), ints(256, 64), permutation()
    with on(new_stream()):
        for _ in range(3):
            program(x, w)
    replay = capture(lambda: program(x, w))
    x.copy_(ints(256, 64))
    assert_same(replay(), chained(x, w))


def test_a_capture_may_hold_several_calls_of_one_program():
    program, x, w, total = chain(256), ints(256, 64), permutation(), ints(256, 64)

    def work():
        total.zero_()
        for _ in range(4):
            total.add_(program(x, w))
        return total

    with on(side := new_stream()):
        work()
    replay = capture(work, side)
    x.copy_(ints(256, 64))
    assert_same(replay(), 4 * chained(x, w))


def test_a_call_can_be_captured_after_eager_calls_on_many_buffers():
    program, w, xs = chain(64), permutation(), [ints(64, 64) for _ in range(17)]
    with on(side := new_stream()):
        for x in 3 * xs[:16]:
            program(x, w)
    assert_same(capture(lambda: program(xs[16], w), side)(), chained(xs[16], w))


def test_an_embedding_lookup_can_be_captured():
    program, table, ids = tilewright.compile(LOOKUP, "cuda"), ints(1000, 64, most=99), torch.arange(32, device=HOME)
    with on(side := new_stream()):
        program(table, ids)
    replay = capture(lambda: program(table, ids), side)
    ids.random_(1000)
    assert_same(replay(), table[ids])


@not_rehearsed
def test_a_decoding_step_with_a_donated_cache_can_be_captured():
    program = tilewright.compile(DECODE_STEP, "cuda", donate=[0])
    cache, row, at = torch.zeros(512, 64, device=HOME), ints(64), torch.tensor(3, device=HOME)
    with on(side := new_stream()):
        warm = program(cache, row, at)
    replay = capture(lambda: program(cache, row, at), side)
    at.fill_(7)
    row += 10
    assert_same(replay()[1], 2 * row)
    assert_same(cache[7], row)
    assert_same(warm[1], 2 * (row - 10))


def test_a_replay_leaves_eager_results_alone():
    """The result of dynamic size dies inside the capture, and the graph goes on writing it."""
    program, x, other = tilewright.compile(doubling(["?"]), "cuda"), ints(4096), ints(4096) + 100
    with on(side := new_stream()):
        program(x) + 1
    replay = capture(lambda: program(x) + 1, side)
    with on(side):
        kept = program(other)
        assert_same(replay(), 2 * x + 1)
        assert_same(kept, 2 * other)


def test_a_larger_call_leaves_a_graph_its_intermediates():
    """Were they freed, the replay would fault or write into the tensors that are made next."""
    rows, x, w = size(1 << 18, 256), tensor(["?", 64], "f32"), tensor([64, 64], "f32")
    text = f"""
func.func @main(%x: {x}, %w: {w}) -> {w} {{
  %y = linalg.matmul ins(%x, %w : {x}, {w}) outs(%x : {x}) -> {x}
  %z = linalg.matmul_transpose_a ins(%y, %y : {x}, {x}) outs(%w : {w}) -> {w}
  return %z : {w}
}}"""
    program, weight = tilewright.compile(text, "cuda"), permutation()
    small, large = ints(rows, 64, most=1), ints(2 * rows, 64, most=1)
    y = (small @ weight + small).double()
    want = (y.T @ y).float() + weight
    with on(side := new_stream()):
        program(small, weight)
    replay = capture(lambda: program(small, weight), side)
    with on(side):
        program(large, weight)
        synchronize()
        later = [torch.full((rows, 64), 7.0, device=HOME) for _ in range(16)]
        assert_same(replay(), want)
        assert all((block == 7).all() for block in later)


# Memory


@pytest.mark.alone
def test_streams_share_one_copy_of_the_weights():
    n = size(8192, 64)  # 256 MiB
    w, x = torch.randint(-2, 3, (n, n), dtype=torch.int8).float(), ints(16, n)
    program = tilewright.compile(product(16, n, n, "f32"), "cuda", constants={1: w})
    want = (x.double() @ w.to(HOME).double()).float()
    assert_same(program(x), want)
    streams = [new_stream() for _ in range(8)]
    before = used_mib()
    for stream in streams:
        with on(stream):
            assert_same(program(x), want)
    assert used_mib() - before < 256


@pytest.mark.alone
def test_a_programs_memory_goes_with_it():
    program, x = tilewright.compile(doubling(["?"]), "cuda"), ints(size(1 << 28, 4096))
    program(x[:1024])
    before = used_mib()
    for cut in (0, 1024, 2048, 3072):
        assert_same(program(x[cut:])[-8:], 2 * x[-8:])
    del program
    assert used_mib() - before < 256
