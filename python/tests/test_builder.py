"""Programs made of symbolic tensors. Each is compared with NumPy on the CPU, and as MLIR text on the reference."""

import numpy as np
import pytest
from test_program import random

import tilewright
from tilewright import Builder, ProgramError


def assert_gives(build, inputs, want):
    b = Builder()
    results = build(b, *(b.input(x.dtype.name, [None, *x.shape[1:]]) for x in inputs))
    module = b.finish(*(results if isinstance(results, tuple) else [results]))
    for program in tilewright.compile(module, "cpu"), tilewright.compile(module.to_mlir(), "ref"):
        got = program(*inputs)
        for x, y in zip(got, want, strict=True) if isinstance(want, tuple) else [(got, want)]:
            np.testing.assert_allclose(x, y, rtol=1e-5, atol=1e-6, strict=True)


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


X = random(5, 6)
SAME_AS_NUMPY = {
    "arithmetic": lambda x: (2 - x) * x / 4 + abs(x) ** 2,
    "remainder": lambda x: x.astype("int32") % 3 + x.astype("int32") // -3,
    "slices": lambda x: x[1:, ::-2, None],
    "last row": lambda x: x[-1],
    "reductions": lambda x: x - x.max(1, keepdims=True) + x.sum(0),
    "product": lambda x: x.transpose() @ x,
    "comparison": lambda x: ~(x > 1) & (x != 0),
}


@pytest.mark.parametrize("case", SAME_AS_NUMPY)
def test_operators_mean_what_they_do_in_numpy(case):
    assert_gives(lambda b, x: SAME_AS_NUMPY[case](x), [X], SAME_AS_NUMPY[case](X))


def test_bytes_are_unsigned():
    x = np.array([[3, 200, 128, 255]], np.uint8)
    want = tuple(y.astype("float32") for y in (x.max(1), x // 2, np.sort(x)))
    assert_gives(lambda b, x: tuple(y.astype("float32") for y in (x.max(1), x // 2, x.sort()[0])), [x], want)
    b = Builder()
    np.testing.assert_array_equal(tilewright.compile(b.finish(b.input("uint8", [1, 4]) + 1))(x), x + 1, strict=True)


def test_index_notation_says_what_broadcasting_cannot():
    def rolled(b, x):
        return b.generate(x.shape, "float32", lambda i, j: x[i, (i + j) % 6])

    assert_gives(rolled, [X], np.stack([np.roll(row, -i) for i, row in enumerate(X)]))


def test_a_loop_nest_may_have_several_results():
    def sums(b, x):
        zero = b.scalar(0, "float32")
        return b.generic("mn->m", [x], (zero, zero), lambda item, total, squares: (total + item, squares + item * item))

    assert_gives(sums, [X], (X.sum(1), (X * X).sum(1)))


def test_attention_is_one_kernel_and_takes_a_mask():
    def causal(b, x):
        return tilewright.attention(x, x, x, b.generate([x.shape[0]] * 2, "bool", lambda i, j: j <= i), 0.25)

    assert_gives(causal, [X], softmax(np.where(np.tri(5), X @ X.T / 4, np.float32(-np.inf))) @ X)
    assert_gives(lambda b, x: x.softmax(), [X], softmax(X))
    b = Builder()
    assert tilewright.emit(b.finish(causal(b, b.input("float16", [256, 64]))), "cuda").count("__global__") == 1


def test_scan_sort_and_top():
    order = np.argsort(-X, 1, kind="stable")[:, :2]
    want = X.cumsum(0), np.sort(X, 0), np.take_along_axis(X, order, 1), order
    assert_gives(lambda b, x: (x.scan("add", 0), x.sort(0)[0], *x.top(2)), [X], want)


@pytest.mark.parametrize("count", [4, 600])
def test_updates_take_effect_in_order(count):
    columns, updates = np.arange(count) * 7 % 3, random(count, 5)
    replaced, lessened = X.copy(), X.copy()
    for column, update in zip(columns, updates, strict=True):
        replaced[:, column] = update
        lessened[:, column] -= update

    def scatter(b, x):
        return tuple(x.scatter({1: b.constant(columns)}, b.constant(updates), op) for op in (None, "sub"))

    assert_gives(scatter, [X], (replaced, lessened))


def test_keys_that_could_round_in_several_ways_still_have_an_order():
    b, x = Builder(), np.random.default_rng(0).random((200, 10), np.float32)
    keys = 1 / (b.input("float32", x.shape) * 0.3 + 0.1).apply("log")
    kept = keys.stored()
    program = tilewright.compile(b.finish(keys.top(3)[1], (kept == kept.max(1, keepdims=True)).max(1)), "cpu")
    positions, is_found = program(x)
    np.testing.assert_array_equal(positions, np.argsort(x)[:, :3])
    assert is_found.all()


def test_branches_and_loops():
    def control(b, x):
        chosen = b.branch(x.max() > 0, lambda: x + 1, lambda: x - 1)
        counted = b.repeat(x.shape[0], x, lambda y, trip: y + trip.astype("float32"))
        return chosen, counted, b.loop(lambda y: y.max() < 30, x, lambda y: y * 2)

    assert X.max() == 4
    assert_gives(control, [X], (X + 1, X + 10, X * 8))


def test_a_weight_is_named_in_text_and_saved_in_a_bundle():
    b, weights = Builder(), {"layer.weight": random(6, 2)}
    module = b.finish(b.input("float32", [None, 6]) @ b.weight("layer.weight", "float32", [6, 2]))
    for program in (
        tilewright.compile(module.to_mlir(), "cpu", weights=weights),
        tilewright.compile(module.to_bundle("cpu", weights), "cpu"),
    ):
        np.testing.assert_array_equal(program(X), X @ weights["layer.weight"])


def test_a_requirement_fails_the_run_and_a_label_names_ops():
    b = Builder()
    count = b.scalar_input("int64")
    b.require(count > 0, "the count {0} must be positive")
    b.label("my ramp")
    program = tilewright.compile(b.finish(b.generate([count], "int64", lambda i: i * i)), "cpu")
    assert program(3).tolist() == [0, 1, 4] and "my ramp" in program.explain()
    with pytest.raises(ProgramError, match=r"the count \{0\} must be positive"):
        program(0)


def test_mistakes_are_raised_where_they_are_made():
    b = Builder()
    x = b.input("float32", [2, 3])
    with pytest.raises(TypeError, match="not an expression of this builder"):
        x + Builder().input("float32", [2, 3])
    with pytest.raises(TypeError, match="only a run knows"):
        bool(x)
    with pytest.raises(ProgramError, match="3 and 2 do not broadcast"):
        x + x[:, 0]
    with pytest.raises(ZeroDivisionError):
        Builder().generate([2], "float32", lambda i: 1 / 0)
    b = Builder()
    with pytest.raises(ValueError, match="cannot finish inside"):
        b.generate([2], "int64", b.finish)
    b = Builder()
    x = b.input("float32", [2])
    b.finish(x)
    with pytest.raises(ValueError, match="has finished"):
        x + 1
