"""PyTorch's allocator as the library's, so that its streams, graphs and memory statistics cover our tensors too."""

import functools
import sys
from typing import Any

from ._native import Tensor


class TorchMemory:
    """Memory of one of PyTorch's devices. It comes from the current stream, which must be the call's."""

    def __init__(self, device: str) -> None:
        self._torch = sys.modules["torch"]
        self._device = self._torch.device(device)
        self._blocks: dict[int, Any] = {}

    def allocate(self, size: int) -> int | None:
        try:
            block = self._torch.empty(size, dtype=self._torch.uint8, device=self._device)
        except RuntimeError:  # the library reports it as a lack of memory
            return None
        address: int = block.data_ptr()
        self._blocks[address] = block
        return address

    def release(self, address: int) -> None:
        del self._blocks[address]

    def adopt(self, result: Tensor) -> Any:
        """A result that this allocated, as a tensor that owns its storage. `record_stream` ignores any other."""
        storage = self._blocks[result.address].untyped_storage()
        result.release()
        empty = self._torch.empty(0, dtype=getattr(self._torch, result.dtype), device=self._device)
        return empty.set_(storage, 0, result.shape)


@functools.cache
def torch_memory(device: str) -> TorchMemory:
    """It lives for good, since the library may call it until the last result is gone."""
    return TorchMemory(device)
