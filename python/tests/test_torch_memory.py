"""The allocator that CUDA calls use, on the CPU, which PyTorch allocates for in the same way."""

import pytest
from test_program import MATMUL, random

import tilewright
from tilewright._torch_memory import TorchMemory

torch = pytest.importorskip("torch")


def prepared(memory, a, b):
    call = tilewright.compile(MATMUL, "cpu").prepare(a, b)
    call._use_memory(memory)
    return call


@pytest.mark.parametrize("rows", [0, 5])
def test_a_result_owns_storage_from_pytorch_and_the_call_keeps_none(rows):
    memory, a, b = TorchMemory("cpu"), torch.from_numpy(random(rows, 7)), torch.from_numpy(random(7, 3))
    call = prepared(memory, a, b)
    results = []
    for _ in range(2):
        call.run()
        results += call.results()
    assert not memory._blocks
    for result in results:
        assert torch.equal(result, a @ b)
        assert result.untyped_storage().resizable()  # which memory from DLPack is not
        assert not result._is_view()


def test_a_refusal_by_pytorch_is_a_lack_of_memory(monkeypatch):
    call = prepared(TorchMemory("cpu"), torch.ones(2, 2), torch.ones(2, 2))

    def refuse(*_, **__):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(torch, "empty", refuse)
    with pytest.raises(tilewright.DeviceError, match="allocator refused 16 bytes"):
        call.run()
