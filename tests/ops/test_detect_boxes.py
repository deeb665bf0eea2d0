"""`detect_boxes` on lists that span several pieces, runs and chunks of its kernels."""

import pytest
import torch

from mmrot_ops import ops, reference
from mmrot_ops.ops.box_coders import BoxCoder
from mmrot_ops.ops.samples import SAMPLES
from tests.ops.table import DEVICES
from tests.ops.table.detection import CODERS, MIDPOINT
from tests.support.compare import assert_same, map_tensors

CASES = {
    "two pieces of a level": dict(count=8000, classes=3, scene=400.0, top_k=150, max_count=200),
    "two runs, most suppressed": dict(
        count=2300, classes=1, coder=CODERS["xywh"], top_k=-1, max_count=100, score_threshold=None
    ),
    "many survivors": dict(
        count=900,
        classes=1,
        coder=MIDPOINT,
        scene=900.0,
        top_k=-1,
        max_count=700,
        proposals=True,
        score_threshold=None,
    ),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", CASES)
def test_long_lists(case, device):
    arguments = map_tensors(SAMPLES["detect_boxes"].arguments(device, **CASES[case]), torch.Tensor.double)
    assert_same(ops.detect_boxes(**arguments), reference.detect_boxes(**arguments), 1e-9)


@pytest.mark.parametrize("device", DEVICES)
def test_equal_scores_go_by_position_and_nan_is_dropped(device):
    left = 2 * torch.arange(20_000.0, device=device)[:, None]
    priors = torch.cat([left, left, left + 1, left + 1], 1)
    scores = torch.full((1, 20_000, 1), 0.5, device=device)
    scores[0, 1], scores[0, 19_000] = torch.nan, 0.75
    deltas, images = torch.zeros_like(priors)[None], torch.ones(1, 4, device=device)
    boxes, *_ = ops.detect_boxes(scores, deltas, priors, images, BoxCoder("xywh"), 0.5, top_k=4)
    assert boxes[0, :, 0].tolist() == [38_000, 0, 4, 6]
