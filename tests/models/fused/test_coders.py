"""The coder ops against the stock coders."""

import pytest
import torch
from mmdet.structures.bbox import HorizontalBoxes, get_box_tensor
from mmrotate.registry import TASK_UTILS
from mmrotate.structures import RotatedBoxes

from mmrot_ops import ops
from mmrot_ops.models.fused.coders import box_coder
from mmrot_ops.ops.box_coders import sample_deltas, sample_priors
from mmrot_ops.ops.samples import horizontal, rotated

MOMENTS = dict(target_means=(0.1, 0, -0.1, 0, 0.2), target_stds=(0.1, 0.1, 0.2, 0.2, 0.1))
VERSIONS = ("oc", "le90", "le135")
CODERS = [
    dict(type="mmdet.DeltaXYWHBBoxCoder", target_stds=(0.1, 0.1, 0.2, 0.2)),
    dict(type="mmdet.DeltaXYWHBBoxCoder", add_ctr_clamp=True, ctr_clamp=5),
    dict(type="mmdet.DistancePointBBoxCoder"),
    dict(type="DeltaXYWHHBBoxCoder"),
    *(
        dict(type=kind, angle_version=v)
        for kind in ("MidpointOffsetCoder", "DistanceAnglePointCoder")
        for v in VERSIONS
    ),
    *(
        dict(type=kind, angle_version=version, **options)
        for kind in ("DeltaXYWHTRBBoxCoder", "DeltaXYWHTHBBoxCoder")
        for version in VERSIONS
        for options in (MOMENTS, dict(edge_swap=True, norm_factor=2, add_ctr_clamp=True, ctr_clamp=5))
    ),
    dict(type="DeltaXYWHTRBBoxCoder", angle_version="le90", edge_swap=True, proj_xy=True, add_ctr_clamp=True),
]


def name(cfg):
    return "-".join(map(str, cfg.values()))


def typed(rows, coder):
    if coder.prior_columns == 2:
        return rows
    return (RotatedBoxes if rows.shape[1] == 5 else HorizontalBoxes)(rows)


@pytest.mark.parametrize("cfg", CODERS, ids=name)
def test_encoding(cfg):
    stock = TASK_UTILS.build(cfg)
    coder = box_coder(stock)
    priors, boxes = sample_priors(200, coder), (rotated if coder.object_columns == 5 else horizontal)(200)
    if coder.kind == "midpoint":
        boxes[:2, 4] = torch.tensor([0, 0.002])  # two corners on one side of the enclosing box
    expected = stock.encode(typed(priors, coder), typed(boxes, coder))
    torch.testing.assert_close(ops.encode_boxes(priors, boxes, coder), expected, atol=2e-5, rtol=2e-5)


@pytest.mark.parametrize("cfg", [cfg for cfg in CODERS if "Midpoint" not in cfg["type"]], ids=name)
def test_decoding_and_its_gradient(cfg):
    stock = TASK_UTILS.build(cfg)
    coder = box_coder(stock)
    priors, deltas = sample_priors(200, coder), sample_deltas(coder, 200)
    deltas[:20, 2:4] *= 8  # beyond the clamp
    deltas.requires_grad_()
    results = ops.decode_boxes(priors, deltas, coder), get_box_tensor(stock.decode(priors, deltas))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-5)
    weights = torch.randn_like(results[0])
    gradients = [torch.autograd.grad(result, deltas, weights)[0] for result in results]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("version", VERSIONS)
def test_decoding_midpoints(version):
    stock = TASK_UTILS.build(dict(type="MidpointOffsetCoder", angle_version=version))
    coder = box_coder(stock)
    priors, deltas = sample_priors(500, coder), sample_deltas(coder, 500)
    boxes, expected = ops.decode_boxes(priors, deltas, coder), stock.decode(priors, deltas).tensor
    assert (deltas[:, 4:].amin(1) >= 0.5).any()  # upright boxes, which lie at an end of the angle's range
    torch.testing.assert_close(boxes, expected, atol=1e-4, rtol=1e-5)
    with pytest.raises(NotImplementedError, match="no gradient"):
        ops.decode_boxes(priors, deltas.requires_grad_(), coder)


def test_a_subclass_is_not_taken_for_the_stock_coder():
    stock = type(TASK_UTILS.build(dict(type="DeltaXYWHTRBBoxCoder")))
    assert box_coder(type(stock.__name__, (stock,), {"__module__": __name__})()) is None
