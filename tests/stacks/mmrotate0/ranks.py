"""One process of a distributed run on the CPU, with its arguments spelt as in mmrotate's scripts."""

import argparse

import torch
from mmcv.parallel import MMDistributedDataParallel
from mmcv.runner import get_dist_info


class Line(torch.nn.Linear):
    def train_step(self, x):
        return {"loss": self(x).sum()}


parser = argparse.ArgumentParser()
parser.add_argument("--local_rank", type=int)
rank = parser.parse_args().local_rank
torch.distributed.init_process_group("gloo")
assert get_dist_info() == (rank, 2)
model = MMDistributedDataParallel(Line(1, 1, bias=False))
for _ in range(3):  # The second step rebuilds the buckets.
    model.zero_grad()
    model.train_step(torch.tensor([1.0 + rank]))["loss"].backward()
    assert model.module.weight.grad.item() == 1.5
with torch.no_grad():
    assert model(torch.ones(1)).item() == model.module.weight.item()
torch.distributed.destroy_process_group()
print(f"rank {rank} is done")
