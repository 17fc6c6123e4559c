import gc
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tilewright

MATMUL = """
func.func @main(%a: tensor<?x?xf32>, %b: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %m = tensor.dim %a, %c0 : tensor<?x?xf32>
  %n = tensor.dim %b, %c1 : tensor<?x?xf32>
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty(%m, %n) : tensor<?x?xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<?x?xf32>) -> tensor<?x?xf32>
  %c = linalg.matmul ins(%a, %b : tensor<?x?xf32>, tensor<?x?xf32>) outs(%zeros : tensor<?x?xf32>) -> tensor<?x?xf32>
  return %c : tensor<?x?xf32>
}
"""

SET_ROW = """
func.func @main(%cache: tensor<8192x4xf32>, %row: tensor<4xf32>, %i: index) -> tensor<8192x4xf32> {
  %new = tensor.insert_slice %row into %cache[%i, 0] [1, 4] [1, 1] : tensor<4xf32> into tensor<8192x4xf32>
  return %new : tensor<8192x4xf32>
}
"""

GATHER = """
#map = affine_map<(i) -> (i)>
func.func @main(%table: tensor<5xf32>, %ids: tensor<3xi64>) -> tensor<3xf32> {
  %empty = tensor.empty() : tensor<3xf32>
  %found = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel"]}
      ins(%ids : tensor<3xi64>) outs(%empty : tensor<3xf32>) {
  ^bb0(%id: i64, %unused: f32):
    %i = arith.index_cast %id : i64 to index
    %x = tensor.extract %table[%i] : tensor<5xf32>
    linalg.yield %x : f32
  } -> tensor<3xf32>
  return %found : tensor<3xf32>
}
"""


def random(*shape):
    """Small integers, so that products are exact."""
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(np.float32)


@pytest.fixture(scope="module")
def matmul():
    return tilewright.compile(MATMUL, "cpu")


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("device", ["ref", "cpu", "opencl", "cuda"])
def test_one_program_serves_every_size_on_each_device(device):
    if device != "ref" and not any(d.is_available and d.id.startswith(device) for d in tilewright.devices()):
        pytest.skip(f"there is no {device} device")
    program = tilewright.compile(MATMUL, device)
    for m, n, k in [(3, 5, 7), (33, 17, 20), (0, 4, 2)]:
        np.testing.assert_array_equal(program(random(m, k), random(k, n)), random(m, k) @ random(k, n), strict=True)


@pytest.mark.parametrize(
    "layout",
    [
        np.asfortranarray,
        OnlyDLPack,
        lambda a: a[::-1].copy()[::-1],
        lambda a: np.repeat(a, 2, axis=1)[:, ::2],
        lambda a: a.astype(">f4"),
        lambda a: np.frombuffer(b" " + a.tobytes(), np.float32, offset=1).reshape(a.shape),
    ],
)
def test_any_layout_gives_the_same_result(matmul, layout):
    a, b = random(6, 9), random(9, 4)
    np.testing.assert_array_equal(matmul(layout(a), b), a @ b)


def test_a_result_outlives_later_calls_and_its_program():
    program = tilewright.compile(MATMUL, "cpu")
    first = program(random(3, 5), random(5, 7))
    program(random(3, 5) + 1, random(5, 7))
    del program
    gc.collect()
    first += 1
    np.testing.assert_array_equal(first, random(3, 5) @ random(5, 7) + 1)


def test_a_constant_is_left_out_of_calls_and_kept_alive():
    program = tilewright.compile(MATMUL, "cpu", constants={1: random(5, 7)})
    gc.collect()
    np.testing.assert_array_equal(program(random(3, 5)), random(3, 5) @ random(5, 7))


def test_only_a_donated_argument_is_updated_in_place():
    cache, row = np.zeros((8192, 4), np.float32), random(4)
    expected = cache.copy()
    expected[2] = row
    np.testing.assert_array_equal(tilewright.compile(SET_ROW, "cpu")(cache, row, 2), expected)
    assert not cache.any()

    donating = tilewright.compile(SET_ROW, "cpu", donate=[0])
    assert donating(cache, row, 2) is cache
    np.testing.assert_array_equal(cache, expected)
    cache.flags.writeable = False
    with pytest.raises(ValueError, match="writeable"):
        donating(cache, row, 2)


def test_bfloat16_and_several_results_pass_through():
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    program = tilewright.compile(
        """func.func @main(%x: tensor<3xbf16>) -> (tensor<3xbf16>, tensor<3xi1>) {
          %twice = arith.addf %x, %x : tensor<3xbf16>
          %grew = arith.cmpf ogt, %twice, %x : tensor<3xbf16>
          return %twice, %grew : tensor<3xbf16>, tensor<3xi1>
        }"""
    )
    twice, grew = program(np.array([1.5, -2, 0], bfloat16))
    assert (twice.dtype, twice.tolist(), grew.tolist()) == (bfloat16, [3, -4, 0], [True, False, False])


def test_an_error_in_a_file_names_its_place(tmp_path):
    path = tmp_path / "größe 1.mlir"
    path.write_text(MATMUL.replace("linalg.matmul", "linalg.frob"))
    with pytest.raises(tilewright.ProgramError, match=r"größe 1\.mlir:10:\d+: .*linalg\.frob"):
        tilewright.compile(path)


def test_a_kernels_fault_is_an_exception_and_the_program_goes_on():
    program, table = tilewright.compile(GATHER, "cpu"), random(5)
    with pytest.raises(tilewright.ProgramError) as raised:
        program(table, np.array([0, 5, 1]))
    assert raised.value.line == 9
    np.testing.assert_array_equal(program(table, np.array([0, 4, 1])), table[[0, 4, 1]])


def test_wrong_inputs_are_refused(matmul):
    with pytest.raises(TypeError, match="takes 2 inputs"):
        matmul(random(2, 2))
    with pytest.raises(TypeError, match="got list"):
        matmul(random(1, 1), [[1.0]])
    with pytest.raises(tilewright.ProgramError, match="f32"):
        matmul(random(2, 2), random(2, 2).astype(np.int32))
    with pytest.raises(tilewright.ProgramError, match="<text>:10:"):
        matmul(random(2, 3), random(4, 2))
    with pytest.raises(ValueError, match="not a value of int64"):
        tilewright.compile(SET_ROW, "ref")(random(8192, 4), random(4), 1.5)


def test_a_missing_device_is_an_error():
    with pytest.raises(tilewright.DeviceError):
        tilewright.compile(MATMUL, "cuda:99")


def test_threads_share_a_program(matmul):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda m: matmul(random(m, 9), random(9, 4)), range(1, 40)))
    for m, result in enumerate(results, 1):
        np.testing.assert_array_equal(result, random(m, 9) @ random(9, 4))


def test_other_threads_run_during_a_call():
    call = tilewright.compile(MATMUL, "ref").prepare(random(160, 160), random(160, 160))
    thread = threading.Thread(target=call.run)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # now this thread gets the GIL back only if the other one releases it
    try:
        thread.start()
        overlapped = thread.is_alive()
        thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert overlapped


def test_check_says_what_it_compared(matmul):
    assert "reference" in matmul.check(random(20, 30), random(30, 10))


def test_explain_names_the_ops_with_or_without_a_run(matmul):
    assert "linalg.matmul" in matmul.explain()
    assert len(json.loads(matmul.explain(random(20, 30), random(30, 10), format="json"))["kernels"]) == 1


def test_tuning_tries_candidates_and_keeps_results_right():
    program, a, b = tilewright.compile(MATMUL, "cpu"), random(96, 80), random(80, 112)
    (kernel,) = program.tune(a, b, budget=5)
    assert (kernel.op, kernel.line, kernel.runs) == ("linalg.matmul", 10, 1) and kernel.tried > 0
    assert kernel.schedule in program.explain(a, b)
    np.testing.assert_array_equal(program(a, b), a @ b)


def test_source_needs_no_device():
    assert "__global__" in tilewright.emit(MATMUL, "cuda", "sm_80")


def test_the_package_carries_the_command(tmp_path):
    (tmp_path / "p.mlir").write_text(MATMUL)
    inputs = ["--input", "3x5xf32", "--input", "5x7xf32"]
    subprocess.run([sys.executable, "-m", "tilewright", "run", tmp_path / "p.mlir", *inputs, "--check"], check=True)
