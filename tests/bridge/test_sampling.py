"""mmcv's functions, which reach our ops directly, and its autograd classes, which go by `_ext`."""

import mmcv.ops
import pytest
import torch
from torch.testing import assert_close

from mmrot_ops import reference
from mmrot_ops.ops.samples import pixel_boxes, rois
from tests.bridge.by_ext import BY_EXT
from tests.ops.table.sampling import convolving


@pytest.fixture(params=[torch.contiguous_format, torch.channels_last], ids=["planar", "channels-last"])
def features(request):
    return torch.randn(2, 16, 10, 11).contiguous(memory_format=request.param).requires_grad_()


@pytest.fixture(params=["direct", "by _ext"])
def upstream(request):
    return mmcv.ops if request.param == "direct" else BY_EXT


def assert_agree(output, expected, *inputs):
    assert_close(output, expected, rtol=1e-4, atol=1e-4)
    grad = torch.randn_like(expected)
    gradients = (torch.autograd.grad(result, inputs, grad) for result in (output, expected))
    assert_close(*gradients, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("count", [0, 7])
def test_roi_align(upstream, features, mode, count):
    arguments = features, rois(count, False), (3, 2), 0.25, 2, mode, False
    assert_agree(upstream.roi_align(*arguments), reference.roi_align(*arguments), features)


@pytest.mark.parametrize("clockwise", [False, True])
def test_roi_align_rotated(upstream, features, clockwise):
    arguments = features, rois(7, True), (3, 2), 0.25, 0, True, clockwise
    assert_agree(upstream.roi_align_rotated(*arguments), reference.roi_align_rotated(*arguments), features)


def test_riroi_align_rotated(upstream, features):
    arguments = features, rois(7, True), (3, 2), 0.25, 2, 8, True
    assert_agree(
        upstream.riroi_align_rotated(*arguments), reference.riroi_align_rotated(*arguments), features
    )


@pytest.mark.parametrize("with_offset", [False, True])
def test_deform_roi_pool(upstream, features, with_offset):
    offsets = [torch.randn(7, 2, 3, 2, requires_grad=True)] if with_offset else []
    arguments = features, rois(7, False), *(offsets or [None]), (3, 2), 0.25, 2, 0.2
    assert_agree(
        upstream.deform_roi_pool(*arguments), reference.deform_roi_pool(*arguments), features, *offsets
    )


@pytest.mark.parametrize("points", [1, 5])
def test_rotated_feature_align_reads_boxes_transposed(upstream, features, points):
    arguments = features, pixel_boxes(2, 10, 11).view(-1, 5), 1 / 8, points
    expected = reference.rotated_feature_align(*arguments, box_order="yx")
    assert_agree(upstream.rotated_feature_align(*arguments), expected, features)


SETTINGS = dict(stride=(2, 1), padding=(1, 2), dilation=(1, 2), groups=2, deform_groups=3)


def test_deform_conv(upstream):
    made = convolving(False, **SETTINGS)()
    tensors = [made[name].requires_grad_() for name in ("input", "offset", "weight")]
    expected = reference.deform_conv2d(**made)
    assert_agree(upstream.deform_conv2d(*tensors, *SETTINGS.values()), expected, *tensors)


def test_modulated_deform_conv(upstream):
    made = convolving(True, **SETTINGS)()
    tensors = [made[name].requires_grad_() for name in ("input", "offset", "mask", "weight", "bias")]
    expected = reference.modulated_deform_conv2d(**made)
    assert_agree(upstream.modulated_deform_conv2d(*tensors, *SETTINGS.values()), expected, *tensors)


def test_oversized_fields_are_read_from_their_start_as_dyhead_expects(upstream, features):
    offset, mask, weight = (
        torch.randn(s, requires_grad=True) for s in [(2, 18, 20, 22), (2, 9, 20, 22), (4, 16, 3, 3)]
    )
    leading = [field.flatten(1)[:, : field.shape[1] * 110].view(2, -1, 10, 11) for field in (offset, mask)]
    expected = reference.modulated_deform_conv2d(features, *leading, weight, padding=1)
    output = upstream.modulated_deform_conv2d(features, offset, mask, weight, None, 1, 1)
    assert_agree(output, expected, features, offset, mask, weight)


def test_undersized_fields_are_refused(upstream, features):
    with pytest.raises(ValueError, match=r"offset must have shape \(2, 18, 10, 11\)"):
        upstream.modulated_deform_conv2d(
            features,
            torch.zeros(2, 18, 5, 5),
            torch.zeros(2, 9, 10, 11),
            torch.zeros(4, 16, 3, 3),
            None,
            1,
            1,
        )


def test_a_padding_that_is_no_pair_is_named(features):
    fields = torch.zeros(2, 18, 10, 11), torch.zeros(2, 9, 10, 11)
    with pytest.raises(ValueError, match="padding must be an integer or a pair"):
        mmcv.ops.modulated_deform_conv2d(features, *fields, torch.zeros(4, 16, 3, 3), None, 1, ())
