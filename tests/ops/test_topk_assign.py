"""What is particular to `soft_label_assign` and `atss_assign`."""

import pytest
import torch

from mmrot_ops import ops
from mmrot_ops.ops.samples import SAMPLES
from tests.ops.table import DEVICES

over_ops = pytest.mark.parametrize("name", ["soft_label_assign", "atss_assign"])


@pytest.mark.parametrize("device", DEVICES)
def test_priors_in_any_order_get_the_same_objects(device):
    given = SAMPLES["soft_label_assign"].arguments(device, count=160, counts=(30, 8))
    order = torch.randperm(len(given["priors"]), device=device)
    shuffled = {name: given[name][:, order] for name in ("logits", "predictions", "valid")}
    actual = ops.soft_label_assign(**given | shuffled | dict(priors=given["priors"][order]))
    torch.testing.assert_close(actual, tuple(result[:, order] for result in ops.soft_label_assign(**given)))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("label", [-1, 3, 2**40])
def test_an_object_of_no_class_takes_no_part(device, label):
    given = SAMPLES["soft_label_assign"].arguments(device)
    without = dict(boxes=given["boxes"][:-1], labels=given["labels"][:-1], counts=[7, 0, 3])
    assert (ops.soft_label_assign(**given)[0][2] == 4).any()
    given["labels"][-1] = label
    torch.testing.assert_close(ops.soft_label_assign(**given), ops.soft_label_assign(**given | without))


@over_ops
@pytest.mark.usefixtures("fresh_compiler")
def test_one_graph_serves_any_counts(name):
    sample = SAMPLES[name]
    compiled = torch.compile(sample.op, fullgraph=True, dynamic=True, backend="aot_eager")
    for counts, stance in (((7, 12, 4), "default"), ((9, 6, 23), "fail_on_recompile")):
        given = sample.arguments(counts=counts)
        with torch.compiler.set_stance(stance):
            torch.testing.assert_close(compiled(**given), sample.op(**given), rtol=0, atol=0)
