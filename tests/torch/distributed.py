"""One of two ranks, which train under DDP with both orders of wrapping: distributed.py RANK FILE"""

import copy
import os
import sys

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

BUDGET = 2**24


class Model(nn.Sequential):
    def forward(self, x):  # inside DDP, Dynamo would skip a method of torch.nn's own
        return super().forward(x)


def train(run, model, data):
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    for batch in data:
        optimizer.zero_grad()
        run(batch).square().mean().backward()
        optimizer.step()


def main(rank, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    torch.manual_seed(0)
    model = Model(*(x for _ in range(4) for x in (nn.Linear(256, 256), nn.Tanh()))).double()
    data = torch.randn(3, 8, 256, dtype=torch.float64)
    inner, outer = copy.deepcopy(model), copy.deepcopy(model)
    train(model, model, data)

    def compiled(module):
        return torch.compile(module, backend="graphc", options={"memory_budget": BUDGET})

    share = data.chunk(2, 1)[rank]
    train(compiled(DistributedDataParallel(outer, bucket_cap_mb=1)), outer, share)
    plans = sys.modules["graphc.torch"].plans()
    assert len(plans) > 1, "DDP's buckets should have split the graph"
    weight_bytes = sum(x.nbytes for x in model.parameters())
    assert all(2 * weight_bytes < plan.total_bytes <= BUDGET for plan in plans)
    train(DistributedDataParallel(compiled(inner)), inner, share)
    for twin in inner, outer:
        torch.testing.assert_close(twin.state_dict(), model.state_dict(), rtol=1e-10, atol=1e-12)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
