"""For the tests that need a real GPU, since PyTorch refuses a simulated one.

With TILEWRIGHT_REHEARSAL set they run under a simulator all the same: tensors stay on the host, sizes shrink, and
streams and graphs are stand-ins. That shows only that their programs and comparisons are right.
"""

import contextlib
import os

import pytest

torch = pytest.importorskip("torch")

IS_REHEARSAL = bool(os.environ.get("TILEWRIGHT_REHEARSAL"))
HOME = "cpu" if IS_REHEARSAL else "cuda"
needs_gpu = pytest.mark.skipif(not IS_REHEARSAL and not torch.cuda.is_available(), reason="PyTorch has no CUDA device")
not_rehearsed = pytest.mark.skipif(IS_REHEARSAL, reason="it needs tensors on a GPU")


def size(real, rehearsed):
    return rehearsed if IS_REHEARSAL else real


def ints(*shape, dtype=torch.float32, most=2):
    """Small integers, so that sums of products are exact."""
    return torch.randint(-most, most + 1, shape, device=HOME).to(dtype)


def assert_same(got, want):
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if not torch.equal(got, want):
        wrong = got != want
        at = tuple(wrong.nonzero()[0].tolist())
        pytest.fail(f"{int(wrong.sum())} of {wrong.numel()} differ; at {at}, {got[at].item()} is not {want[at].item()}")


# Streams and graphs


def new_stream():
    """One that starts after all the work so far."""
    synchronize()
    return None if IS_REHEARSAL else torch.cuda.Stream()


def on(stream):
    return contextlib.nullcontext() if IS_REHEARSAL else torch.cuda.stream(stream)


def synchronize():
    if not IS_REHEARSAL:
        torch.cuda.synchronize()


def keep_busy(ms):
    """Fills the current stream for about that long."""
    if not IS_REHEARSAL:
        torch.cuda._sleep(int(ms * 1.7e6))


def capture(work, stream=None):
    """A function that replays `work` and returns its result."""
    if IS_REHEARSAL:
        return work
    graph, failure = torch.cuda.CUDAGraph(), None
    try:
        with torch.cuda.graph(graph, stream=stream):
            try:
                result = work()
            except Exception as error:
                failure = error
    finally:
        if failure:  # ending a spoiled capture fails too, and says less
            raise failure

    def replay():
        graph.replay()
        return result

    return replay


def used_mib():
    """By every process on the GPU, so a test that asks is marked `alone`."""
    if IS_REHEARSAL:
        return 0
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info()
    return (total - free) >> 20


# Programs


def tensor(shape, element):
    return f"tensor<{''.join(f'{n}x' for n in shape)}{element}>"


def doubling(shape, element="f32"):
    t, add = tensor(shape, element), "addi" if element[0] == "i" else "addf"
    return f"func.func @main(%x: {t}) -> {t} {{\n  %y = arith.{add} %x, %x : {t}\n  return %y : {t}\n}}"


def product(m, n, k, element, layout="nn", batch=()):
    """Summed in 32 bits. A "t" in `layout` stores that factor transposed. A size may be "?"."""
    total, zero = ("i32", "0") if element == "i8" else ("f32", "0.0")
    lead = "z" * len(batch)
    loops = [lead + ("km" if layout[0] == "t" else "mk"), lead + ("nk" if layout[1] == "t" else "kn"), lead + "mn"]
    sizes = dict(zip(lead + "mnk", (*batch, m, n, k), strict=True))
    a, b, c = (tensor(map(sizes.get, x), e) for x, e in zip(loops, (element, element, total), strict=True))
    dynamic, dims = [loop for loop in loops[2] if sizes[loop] == "?"], ""
    for loop in dynamic:
        factor, type, axis = ("%b", b, loops[1].index(loop)) if loop == "n" else ("%a", a, loops[0].index(loop))
        dims += (
            f"  %axis_{loop} = arith.constant {axis} : index\n  %{loop} = tensor.dim {factor}, %axis_{loop} : {type}\n"
        )
    maps = ", ".join(f"affine_map<({', '.join(sizes)}) -> ({', '.join(x)})>" for x in loops)
    return f"""
func.func @main(%a: {a}, %b: {b}) -> {c} {{
{dims}  %zero = arith.constant {zero} : {total}
  %empty = tensor.empty({", ".join(f"%{loop}" for loop in dynamic)}) : {c}
  %zeros = linalg.fill ins(%zero : {total}) outs(%empty : {c}) -> {c}
  %c = linalg.contract indexing_maps = [{maps}] ins(%a, %b : {a}, {b}) outs(%zeros : {c}) -> {c}
  return %c : {c}
}}"""


def assert_multiplies(program, m, n, k, dtype, layout="nn", batch=()):
    a, b = ints(*batch, m, k, dtype=dtype), ints(*batch, k, n, dtype=dtype)
    want = (a.double() @ b.double()).to(torch.int32 if dtype == torch.int8 else torch.float32)
    a, b = (x.mT.contiguous() if letter == "t" else x for x, letter in zip((a, b), layout, strict=True))
    for _ in range(size(5, 1)):
        assert_same(program(a, b), want)
