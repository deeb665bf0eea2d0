"""Two processes train a fused twin under DDP, while one of them has no object."""

import pytest
import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

from tests.models.fused.training import (
    DETECTORS,
    config,
    differences,
    image,
    in_float64,
    pyramid,
    step,
    trainees,
)


def train(rank, store):
    distributed.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    for name in DETECTORS:
        torch.manual_seed(0)
        cfg = config(name)
        stock, fused = trainees(cfg)
        stock, fused = in_float64(stock), fused.double()
        batches = [
            ([m.double() for m in pyramid(stock, 2)], [image(count), image(count)]) for count in (4, 0)
        ]
        steps = [step(stock, *batch) for batch in batches]
        parallel = DistributedDataParallel(fused)
        for _ in range(2):  # The second step fails if the first left a weight without a gradient.
            fused.zero_grad()
            total = fused.parse_losses(parallel(*batches[rank], mode="loss"))[0]
            total.backward()
        gradients = {key: parameter.grad for key, parameter in fused.named_parameters()}
        expected = {key: (steps[0][key] + steps[1][key]) / 2 for key in gradients}
        assert not differences(gradients | {"loss": total}, expected | {"loss": steps[rank]["loss"]})
    distributed.destroy_process_group()


@pytest.mark.slow
def test_gradients_are_the_mean_of_the_stock_ones(tmp_path):
    torch.multiprocessing.spawn(train, (tmp_path / "store",), nprocs=2)
