"""What torch.compile promises of any backend."""

import copy

import pytest

torch = pytest.importorskip("torch")

from tilewright.backend import backend  # noqa: E402

nn, F = torch.nn, torch.nn.functional


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def compiled(function, **keywords):
    return torch.compile(function, backend=backend, **keywords)


def close(got, want):
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4, equal_nan=True)


def agrees(function, *inputs, **keywords):
    """Compares the results, and what is left in the inputs."""
    ours, theirs = [x.clone() for x in inputs], [x.clone() for x in inputs]
    with torch.no_grad():
        want = function(*theirs)
        close(compiled(function, **keywords)(*ours), want)
    close(ours, theirs)


def test_view_at_a_changing_offset():
    window, x = compiled(lambda x, n: x[:, n : n + 2]), torch.arange(16.0).view(2, 8)
    for n in (1, 3, 5):
        close(window(x, n), x[:, n : n + 2])


def test_view_of_a_growing_prefix_aliases_its_input():
    prefix, cache = compiled(lambda cache, n: cache[:, : n + 1]), torch.randn(3, 16)
    for n in (2, 5, 9):
        got = prefix(cache, n)
        close(got, cache[:, : n + 1])
        assert got.data_ptr() == cache.data_ptr(), "a view came back as a copy"


def test_weights_after_a_fused_optimizer_step():
    model, x = nn.Linear(64, 64), torch.randn(32, 64)
    fast, optimizer = compiled(model), torch.optim.AdamW(model.parameters(), lr=0.1, fused=True)
    for _ in range(3):
        with torch.no_grad():
            close(fast(x), model(x))
        model(x).square().sum().backward()
        optimizer.step()


def test_random_numbers_differ_between_calls_and_follow_the_seed():
    noisy, x = compiled(lambda x: F.dropout(x, 0.5) + torch.rand_like(x)), torch.ones(4096)
    torch.manual_seed(1)
    first, second = noisy(x), noisy(x)
    assert not torch.equal(first, second), "two calls drew the same numbers"
    torch.manual_seed(1)
    assert torch.equal(noisy(x), first), "the same seed drew other numbers"
    assert abs(first.mean() - 1.5) < 0.1


def test_argmax_finds_nan():
    x = torch.tensor([[1.0, float("nan"), 3.0], [2.0, 1.0, 0.0]])
    close(compiled(lambda x: x.argmax(1))(x), x.argmax(1))


def test_long_sort_puts_nan_last():
    x = torch.randn(2000)
    x[77] = float("nan")
    close(compiled(lambda x: x.sort().values)(x), x.sort().values)


def test_attention_under_autocast_keeps_its_type():
    q = torch.randn(1, 2, 16, 32)
    with torch.autocast("cpu", torch.bfloat16), torch.no_grad():
        got, want = (
            compiled(lambda q: F.scaled_dot_product_attention(q, q, q))(q),
            F.scaled_dot_product_attention(q, q, q),
        )
    assert got.dtype == want.dtype, f"{got.dtype} in place of {want.dtype}"


def test_byte_image():
    def prepare(image):
        return (image.permute(2, 0, 1).float() / 255 - 0.5), image.flip(1) // 2, image.max()

    image = torch.randint(256, (12, 10, 3), dtype=torch.uint8)
    close(compiled(prepare)(image), prepare(image))


def test_maximum_of_sizes():
    def pad(x, y):
        return F.pad(x, (0, torch.sym_max(y.shape[0] - x.shape[0], 0)))

    fast = compiled(pad, dynamic=True)
    for m, n in ((5, 9), (7, 3)):
        x, y = torch.randn(m), torch.randn(n)
        close(fast(x, y), pad(x, y))


def test_cropping_pad():
    x = torch.randn(4, 9)
    close(compiled(lambda x: F.pad(x, (-2, 3, 1, -1)))(x), F.pad(x, (-2, 3, 1, -1)))


def test_bytes_scaled_without_a_cast():
    def scale(image, gain):
        return image / 255, image - 127.5, image * gain

    agrees(scale, torch.randint(256, (3, 6, 9), dtype=torch.uint8), torch.randn(3, 1, 1))


@pytest.mark.parametrize("dynamic", [False, True])
def test_resize_that_keeps_or_doubles_the_height(dynamic):
    def resize(x):
        return F.interpolate(x, scale_factor=(1.2, 1.7)), F.interpolate(x, scale_factor=2.2, mode="bilinear")

    agrees(resize, torch.randn(1, 2, 4, 5), dynamic=dynamic)


def test_deviation_of_huge_and_tiny_values():
    scales = torch.tensor([[1e25], [1.0], [1e-25]])
    agrees(lambda x, scales: x.std(1, keepdim=True) / scales, torch.randn(3, 50) * scales, scales)


def test_bits_of_a_float_read_before_it_is_overwritten():
    def exponents(x):
        result = x.view(torch.int32) >> 23
        result.sub_(127)
        x[1:3] = 0.5
        return result

    agrees(exponents, torch.rand(5, 6))


def test_depthwise_transposed_convolution():
    agrees(nn.ConvTranspose2d(3, 3, 4, stride=2, padding=1, groups=3), torch.randn(2, 3, 5, 7))


def test_cropping_transposed_convolution_with_a_dynamic_kernel():
    def upsample(x, weight):
        return F.conv_transpose2d(x, weight, stride=(2, 3), padding=(0, 4))

    agrees(upsample, torch.randn(2, 3, 5, 7), torch.randn(3, 4, 3, 2), dynamic=True)


def test_convolution_with_a_stride_that_changes():
    def convolve(x, stride):
        return F.conv1d(x, x[:, :, :3], stride=stride) * stride

    fast, x = compiled(convolve, dynamic=True, options={"strict": True}), torch.randn(2, 4, 11)
    for stride in 2, 3, 2:
        close(fast(x, stride), convolve(x, stride))


def test_running_log_sum_of_large_values():
    agrees(lambda x: x.logcumsumexp(0), torch.tensor([100.0, 101.0, -50.0]))


@pytest.mark.parametrize("settings", [{}, {"norm_first": True, "activation": "gelu"}])
def test_stock_encoder_layer(settings):
    layer = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True, **settings).eval()
    padding, ahead = torch.arange(9) >= torch.tensor([[9], [5]]), torch.ones(9, 9, dtype=torch.bool).triu(1)

    def encode(x):
        attended, _ = layer.self_attn(x, x, x, key_padding_mask=padding, need_weights=False)
        return layer(x), layer(x, src_key_padding_mask=padding), layer(x, ahead), attended

    agrees(encode, torch.randn(2, 9, 32), options={"strict": True})


def test_rotary_embedding_with_complex_numbers():
    def rotate(x, angle):
        pairs = torch.view_as_complex(x.reshape(5, 4, 2))
        return torch.view_as_real(pairs * torch.polar(torch.ones_like(angle), angle)).flatten(1)

    agrees(rotate, torch.randn(5, 8), torch.randn(5, 4))


def test_branch_on_data():
    agrees(lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), torch.randn(7))


def test_custom_op_between_compiled_ops():
    @torch.library.custom_op("faults::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    twice.register_fake(torch.empty_like)
    agrees(lambda x: twice(x.sin()).cos(), torch.randn(4))


def test_flex_attention_with_a_bias():
    from torch.nn.attention.flex_attention import flex_attention

    q = torch.randn(1, 2, 128, 16)
    agrees(lambda q: flex_attention(q, q, q, score_mod=lambda s, b, h, i, j: s + (j - i) * 0.01), q)


def test_gradients():
    model, x = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.LayerNorm(32)), torch.randn(8, 16)
    twin = copy.deepcopy(model)
    compiled(model)(x).sin().sum().backward()
    twin(x).sin().sum().backward()
    close([p.grad for p in model.parameters()], [p.grad for p in twin.parameters()])


def test_results_that_alias_each_other():
    def parts(x):
        y = x * 2
        return y, y[1:], y.T

    whole, rows, turned = compiled(parts)(torch.ones(3, 4))
    whole.fill_(7)
    assert (rows == 7).all() and (turned == 7).all()


def test_inputs_that_overlap_while_one_is_changed():
    def shift(front, back):
        front.add_(back)
        return back * 2

    ours, theirs = torch.arange(8.0), torch.arange(8.0)
    close(compiled(shift)(ours[::2], ours[1::2]), shift(theirs[::2], theirs[1::2]))
    close(ours, theirs)


def test_inputs_that_change_places():
    def swap(x, y):
        kept = x.clone()
        x.copy_(y)
        y.copy_(kept)

    agrees(swap, torch.randn(5), torch.randn(5))


@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
def test_size_that_depends_on_data():
    agrees(lambda x: (x.sin()[x > 0] * 2).cumsum(0), torch.randn(20), fullgraph=True)


def test_generator_of_its_own():
    def draw(x, generator):
        return x + torch.rand(4, generator=generator)

    x = torch.zeros(4)
    close(compiled(draw)(x, torch.Generator().manual_seed(5)), draw(x, torch.Generator().manual_seed(5)))


def test_training_steps():
    model = nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(16, 5)
    )
    twin, x, labels = copy.deepcopy(model), torch.randn(6, 3, 6, 6), torch.randint(5, (6,))
    for forward, owner in (compiled(model), model), (twin, twin):
        optimizer = torch.optim.SGD(owner.parameters(), lr=0.1)
        for _ in range(3):
            F.cross_entropy(forward(x), labels).backward()
            optimizer.step()
    close(model.state_dict(), twin.state_dict())
