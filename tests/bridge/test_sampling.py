"""mmcv's own wrappers, on our entries, against the references."""

import mmcv.ops
import pytest
import torch
from torch.testing import assert_close

from mmrot_ops import reference
from tests.ops.table.sampling import convolving, pixel_boxes, rois


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture(params=[torch.contiguous_format, torch.channels_last], ids=["planar", "channels-last"])
def features(request, seed):
    return torch.randn(2, 16, 10, 11).contiguous(memory_format=request.param).requires_grad_()


def assert_agree(output, expected, *inputs):
    assert_close(output, expected, rtol=1e-4, atol=1e-4)
    grad = torch.randn_like(expected)
    gradients = (torch.autograd.grad(result, inputs, grad) for result in (output, expected))
    assert_close(*gradients, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("count", [0, 7])
def test_roi_align(features, mode, count):
    arguments = features, rois(count, False), (3, 2), 0.25, 2, mode, False
    assert_agree(mmcv.ops.roi_align(*arguments), reference.roi_align(*arguments), features)


@pytest.mark.parametrize("clockwise", [False, True])
def test_roi_align_rotated(features, clockwise):
    arguments = features, rois(7, True), (3, 2), 0.25, 0, True, clockwise
    assert_agree(mmcv.ops.roi_align_rotated(*arguments), reference.roi_align_rotated(*arguments), features)


def test_riroi_align_rotated(features):
    arguments = features, rois(7, True), (3, 2), 0.25, 2, 8, True
    assert_agree(
        mmcv.ops.riroi_align_rotated(*arguments), reference.riroi_align_rotated(*arguments), features
    )


@pytest.mark.parametrize("with_offset", [False, True])
def test_deform_roi_pool(features, with_offset):
    offsets = [torch.randn(7, 2, 3, 2, requires_grad=True)] if with_offset else []
    arguments = features, rois(7, False), *(offsets or [None]), (3, 2), 0.25, 2, 0.2
    assert_agree(
        mmcv.ops.deform_roi_pool(*arguments), reference.deform_roi_pool(*arguments), features, *offsets
    )


@pytest.mark.parametrize("points", [1, 5])
def test_rotated_feature_align_reads_boxes_transposed(features, points):
    arguments = features, pixel_boxes(2, 10, 11).view(-1, 5), 1 / 8, points
    expected = reference.rotated_feature_align(*arguments, box_order="yx")
    assert_agree(mmcv.ops.rotated_feature_align(*arguments), expected, features)


SETTINGS = dict(stride=(2, 1), padding=(1, 2), dilation=(1, 2), groups=2, deform_groups=3)


def test_deform_conv():
    made = convolving(False, **SETTINGS)()
    tensors = [made[name].requires_grad_() for name in ("input", "offset", "weight")]
    expected = reference.deform_conv2d(**made)
    assert_agree(mmcv.ops.deform_conv2d(*tensors, *SETTINGS.values()), expected, *tensors)


def test_modulated_deform_conv():
    made = convolving(True, **SETTINGS)()
    tensors = [made[name].requires_grad_() for name in ("input", "offset", "mask", "weight", "bias")]
    expected = reference.modulated_deform_conv2d(**made)
    assert_agree(mmcv.ops.modulated_deform_conv2d(*tensors, *SETTINGS.values()), expected, *tensors)


def test_oversized_fields_are_read_from_their_start_as_dyhead_expects(features):
    offset, mask, weight = (
        torch.randn(s, requires_grad=True) for s in [(2, 18, 20, 22), (2, 9, 20, 22), (4, 16, 3, 3)]
    )
    leading = [field.flatten(1)[:, : field.shape[1] * 110].view(2, -1, 10, 11) for field in (offset, mask)]
    expected = reference.modulated_deform_conv2d(features, *leading, weight, padding=1)
    output = mmcv.ops.modulated_deform_conv2d(features, offset, mask, weight, None, 1, 1)
    assert_agree(output, expected, features, offset, mask, weight)


def test_undersized_fields_are_refused(features):
    with pytest.raises(ValueError, match=r"offset must have shape \(2, 18, 10, 11\)"):
        mmcv.ops.modulated_deform_conv2d(
            features,
            torch.zeros(2, 18, 5, 5),
            torch.zeros(2, 9, 10, 11),
            torch.zeros(4, 16, 3, 3),
            None,
            1,
            1,
        )
