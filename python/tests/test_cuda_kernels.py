"""What a simulator takes on trust or cannot afford: TMA's rules, the rounding of tensor cores, and large sizes."""

import pytest
from cuda_helpers import HOME, assert_multiplies, assert_same, doubling, ints, needs_gpu, product, size, tensor, torch

import tilewright

pytestmark = needs_gpu


@pytest.mark.parametrize("layout", ["nn", "nt", "tn", "tt"])
def test_ragged_products_are_right_in_every_layout(layout):
    """Every size is off the tile, which TMA fills with zeros, and there are more blocks than multiprocessors."""
    m, n, k = size((2504, 2312, 328), (136, 264, 72))
    assert_multiplies(tilewright.compile(product(m, n, k, "bf16", layout), "cuda"), m, n, k, torch.bfloat16, layout)


@pytest.mark.parametrize(
    ("element", "layout", "sizes"),
    [
        ("f16", "nt", "block=64x64 subgroup=16x64 step=16 stages=3"),
        ("f16", "tn", "block=128x32 subgroup=16x32 step=32 stages=2"),
        ("f16", "tn", "block=64x16 subgroup=16x16 step=128 stages=4"),
        ("i8", "nt", "block=128x128 subgroup=16x128 step=64 stages=4"),
    ],
)
def test_wgmma_reads_the_narrow_swizzles(element, layout, sizes):
    if not any(device.architecture == "sm_90a" for device in tilewright.devices()):
        pytest.skip("this GPU has no wgmma")
    m, n, k = size((1000, 1048, 208), (136, 72, 80))
    program = tilewright.compile(product(m, n, k, element, layout), "cuda", schedule=f"contract matrix=2 {sizes}")
    assert_multiplies(program, m, n, k, torch.int8 if element == "i8" else torch.float16, layout)


def test_tensor_maps_follow_dynamic_sizes():
    """Boxes may be larger than the tensor, and addresses come again with other sizes."""
    program = tilewright.compile(product("?", "?", "?", "f16", "nt", ["?"]), "cuda")
    for batch, m, n, k in [(3, 256, 256, 128), (2, 384, 256, 128), (size(70000, 3), 16, 16, 16), (2, 257, 131, 77)]:
        assert_multiplies(program, m, n, k, torch.float16, "nt", [batch])


def test_attention_reads_interleaved_heads():
    """The stride of a head is below that of a token, against the nesting that the manual asks of a tensor map."""
    b, s, h, d = size((2, 1000, 8, 128), (2, 136, 2, 64))
    given, heads, flat = (tensor(shape, "f16") for shape in ([b, s, h, d], [b, h, s, d], [b * h, s, d]))
    moves = "".join(
        f"  %{x}t = linalg.transpose ins(%{x} : {given}) outs(%heads : {heads}) permutation = [0, 2, 1, 3]\n"
        f"  %{x}f = tensor.collapse_shape %{x}t [[0, 1], [2], [3]] : {heads} into {flat}\n"
        for x in "qkv"
    )
    text = f"""
func.func @main(%q: {given}, %k: {given}, %v: {given}) -> {flat} {{
  %heads = tensor.empty() : {heads}
{moves}  %flat = tensor.empty() : {flat}
  %o = tm_tensor.attention ins(%qf, %kf, %vf : {flat}, {flat}, {flat}) outs(%flat : {flat}) -> {flat}
  return %o : {flat}
}}"""
    program, inputs = tilewright.compile(text, "cuda"), [torch.randn(b, s, h, d, device=HOME).half() for _ in "qkv"]
    q, k, v = (x.transpose(1, 2).reshape(b * h, s, d).float() for x in inputs)
    got = program(*inputs)
    assert (got - (q @ k.mT / d**0.5).softmax(-1) @ v).abs().max().item() < 3e-3
    for _ in range(size(50, 1)):
        assert_same(program(*inputs), got)


def test_a_check_accepts_tensor_core_sums_of_positive_terms(record_property):
    """Tensor cores truncate their sums, so these drift one way."""
    m, k = size((2048, 8192), (64, 512))
    program = tilewright.compile(product(m, m, k, "f16", "nt"), "cuda")
    a, b = (torch.rand(m, k, device=HOME).half() for _ in "ab")
    exact = a.double() @ b.double().T
    drift = ((program(a, b) - exact) / exact).mean().item()
    record_property("mean relative error", f"{drift:.2g}")
    assert abs(drift) < 1e-3
    program.check(a, b)


def test_a_tensor_may_have_more_than_2_to_the_32_elements():
    rows, columns = size((65536, 65600), (64, 80))
    if HOME == "cuda" and torch.cuda.mem_get_info()[1] < 15e9:
        pytest.skip("this GPU has too little memory")
    x = torch.empty(rows, columns, dtype=torch.int8, device=HOME).random_(-50, 50)
    y = tilewright.compile(doubling(["?", "?"], "i8"), "cuda")(x)
    for i in range(0, rows, 8192):
        assert_same(y[i : i + 8192], 2 * x[i : i + 8192])
    del y
    given, turned = tensor([rows, columns], "i8"), tensor([columns, rows], "i8")
    text = f"""
func.func @main(%x: {given}) -> {turned} {{
  %empty = tensor.empty() : {turned}
  %y = linalg.transpose ins(%x : {given}) outs(%empty : {turned}) permutation = [1, 0]
  return %y : {turned}
}}"""
    y = tilewright.compile(text, "cuda")(x)
    for i in range(0, columns, 8192):
        assert_same(y[i : i + 8192], x[:, i : i + 8192].T)


def test_addresses_may_pass_4_kib_of_kernel_parameters():
    count, t = 600, tensor([1024], "f32")
    arguments = ", ".join(["%sum0: " + t, *(f"%x{i}: {t}" for i in range(1, count))])
    steps = "".join(f"  %sum{i} = arith.addf %sum{i - 1}, %x{i} : {t}\n" for i in range(1, count))
    text = f"func.func @main({arguments}) -> {t} {{\n{steps}  return %sum{count - 1} : {t}\n}}"
    program, xs = tilewright.compile(text, "cuda"), ints(count, 1024)
    for _ in range(3):
        assert_same(program(*xs), xs.sum(0))
