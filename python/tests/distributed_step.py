"""Run by torchrun. Trains on this process's share of a batch, and names each wrapper that matches the whole batch."""

import copy

import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from tilewright.backend import backend, report

nn = torch.nn


def trained(model, x):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(3):
        model(x).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    return [p.full_tensor() if hasattr(p, "full_tensor") else p for p in model.parameters()]


def replicated(model):
    return torch.compile(nn.parallel.DistributedDataParallel(model), backend=backend, options={"strict": True})


def sharded(model):
    model.compile(backend=backend, options={"strict": True})
    return fully_shard(nn.Sequential(model), mesh=init_device_mesh("cpu", (2,)))


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.second = nn.Linear(16, 32), nn.LayerNorm(32), nn.Linear(32, 4)

    def forward(self, x):
        return self.second(self.norm(self.first(x)).tanh())


torch.distributed.init_process_group("gloo")
torch.manual_seed(0)
start, batch = Network(), torch.randn(2, 8, 16)
want = trained(copy.deepcopy(start), batch.flatten(0, 1))
for name, wrap in ("ddp", replicated), ("fsdp", sharded):
    torch.compiler.reset()
    torch._dynamo.utils.counters.clear()
    torch.testing.assert_close(trained(wrap(copy.deepcopy(start)), batch[torch.distributed.get_rank()]), want)
    assert torch._dynamo.utils.counters["aot_autograd"]["ok"]
    assert not report()
    print(name + "\n", end="", flush=True)
torch.distributed.destroy_process_group()
