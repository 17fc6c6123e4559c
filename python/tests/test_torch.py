import pytest

import tilewright

torch = pytest.importorskip("torch")
pytest.importorskip("torch_mlir")

from tilewright.export import to_mlir  # noqa: E402

nn = torch.nn


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield


def assert_close(got, want):
    torch.testing.assert_close(got, want, rtol=0, atol=1e-4 * float(want.abs().max()))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.norm, self.qkv = nn.Embedding(50, 16), nn.LayerNorm(16), nn.Linear(16, 48)
        self.register_buffer("positions", torch.randn(32, 16), persistent=False)

    def forward(self, tokens):
        x = self.norm(self.embedding(tokens) + self.positions[: tokens.shape[1]])
        q, k, v = self.qkv(x).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        return nn.functional.gelu(nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True))


def test_an_export_with_dynamic_sizes_matches_pytorch():
    model = Block().eval()
    sizes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length", max=32)}
    program = tilewright.compile(to_mlir(model, torch.randint(50, (2, 5)), dynamic_shapes=[sizes]), "cpu")
    for shape in [(2, 5), (3, 17), (1, 1)]:
        tokens = torch.randint(50, shape)
        assert_close(program(tokens), model(tokens))
    with pytest.raises(tilewright.ProgramError, match="index must be smaller"):
        program(torch.full((2, 5), 50))


def test_the_backend_follows_changing_sizes():
    model = Block().eval()
    compiled = torch.compile(model, backend="tilewright")
    for shape in [(2, 5), (3, 17), (4, 9)]:
        tokens = torch.randint(50, shape)
        assert_close(compiled(tokens), model(tokens))


def test_the_backend_notices_changed_parameters():
    model = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)).eval()
    compiled, x = torch.compile(model, backend="tilewright"), torch.randn(2, 3, 8, 8)
    changes = [
        lambda: None,
        lambda: model[0].weight.mul_(2),
        lambda: model[1].running_mean.add_(0.5),
        lambda: setattr(model[0], "weight", nn.Parameter(torch.randn(8, 3, 3, 3))),
        lambda: model[0].weight.neg_(),
    ]
    for change in changes:
        change()
        assert_close(compiled(x), model(x))


def test_results_keep_pytorchs_layout_and_inputs_are_updated():
    def function(x, total):
        total.add_(x.sum())
        return x.T * 2, x > 0

    x, total = torch.randn(3, 5), torch.zeros(())
    doubled, positive = torch.compile(function, backend="tilewright")(x, total)
    assert torch.equal(doubled, x.T * 2) and doubled.stride() == (x.T * 2).stride()
    assert torch.equal(positive, x > 0)
    assert_close(total, x.sum())


def test_an_unsupported_op_is_named_or_left_to_pytorch():
    def function(x):
        return torch.special.bessel_j0(x) + 1

    x = torch.randn(4)
    with pytest.raises(Exception, match="bessel_j0"):
        torch.compile(function, backend="tilewright")(x)
    torch.compiler.reset()
    with pytest.warns(UserWarning, match="(?s)leaves a graph to PyTorch.*bessel_j0"):
        assert_close(torch.compile(function, backend="tilewright", options={"fallback": True})(x), function(x))


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


STATISTICS = {
    "group norm": nn.GroupNorm(2, 8),
    "instance norm": nn.InstanceNorm1d(8),
    "variance": lambda x: x.var(-1),
    "deviation": lambda x: x.std((0, 2), correction=0, keepdim=True),
    "of everything": lambda x: torch.stack(torch.var_mean(x)),
}


@pytest.mark.parametrize("case", STATISTICS)
def test_variances_match_pytorch_without_f64(case):
    model, x = Function(STATISTICS[case]).eval(), torch.randn(3, 8, 30) + 10
    text = to_mlir(model, x, dynamic_shapes=[{2: torch.export.Dim.DYNAMIC}])
    assert "xf64>" not in text
    program = tilewright.compile(text, "cpu")
    for sample in (x, x[..., :17]):
        assert_close(program(sample), model(sample))
    assert_close(torch.compile(model, backend="tilewright")(x), model(x))


class Attention(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.options = options

    def forward(self, *operands):
        return nn.functional.scaled_dot_product_attention(*operands, **self.options)


def attention_cases():
    q, k, v = torch.randn(2, 4, 70, 32), torch.randn(2, 4, 90, 32), torch.randn(2, 4, 90, 32)
    seen = torch.rand(70, 90) > 0.5
    seen[3] = False
    return {
        "causal": (Attention(is_causal=True, scale=0.3), [q, k, v]),
        "boolean mask": (Attention(), [q, k, v, seen]),
        "added mask": (Attention(), [q, k, v, torch.randn(4, 70, 90)]),
        "grouped": (Attention(enable_gqa=True), [q, k[:, :2].contiguous(), v[:, :2].contiguous()]),
    }


@pytest.mark.parametrize("case", attention_cases())
def test_attention_matches_pytorch_and_in_half_precision_is_one_kernel_on_tensor_cores(case):
    model, inputs = attention_cases()[case]
    assert_close(torch.compile(model, backend="tilewright")(*inputs), model(*inputs))
    halves = [x.half() if x.is_floating_point() else x for x in inputs]
    text = to_mlir(model, *halves)
    torch.testing.assert_close(tilewright.compile(text, "cpu")(*halves), model(*halves), rtol=0, atol=4e-3)
    source = tilewright.emit(text, "cuda", "sm_90a")
    assert source.count("__global__") == 1 and "wgmma" in source
