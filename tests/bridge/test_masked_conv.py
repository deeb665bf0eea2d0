"""mmcv's masked convolution, directly and through `_ext`."""

import pytest
import torch
from mmcv.ops import MaskedConv2d

from mmrot_ops import reference
from tests.bridge.by_ext import BY_EXT


@pytest.mark.filterwarnings("ignore:This overload of addmm")
@pytest.mark.parametrize("kernel, padding", [(1, 0), (3, 1), ((3, 5), (1, 2))])
@pytest.mark.parametrize("share", [0.0, 0.3])
def test_both_routes_give_the_convolution_at_the_chosen_pixels(kernel, padding, share):
    layer = MaskedConv2d(4, 3, kernel, padding=padding)
    features, mask = torch.randn(1, 4, 6, 7), torch.rand(1, 6, 7) < share
    arguments = features, mask, layer.weight, layer.bias, padding
    expected = reference.masked_conv2d(*arguments)
    torch.testing.assert_close(layer(features, mask), expected)
    torch.testing.assert_close(BY_EXT.masked_conv2d(*arguments), expected)
