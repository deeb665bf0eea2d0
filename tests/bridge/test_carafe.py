"""mmcv's CARAFE layers. test_direct.py compares its function with ours."""

import mmcv.ops
import torch

from tests.ops.table.carafe import ROWS
from tests.support.compare import assert_same, evaluate, exact

(ROW,) = ROWS


def test_the_naive_layer():
    def naive(features, masks, **settings):
        return mmcv.ops.CARAFENaive(**settings)(features, masks)

    arguments = ROW.arguments("groups")
    assert_same(evaluate(naive, ROW, arguments), exact(ROW, arguments), ROW.tolerance)


def test_masks_go_by_group_then_row_then_column():
    """The first group takes the pixel to the right, and the second the one above."""
    features = torch.tensor([[1.0, 2.0], [3.0, 4.0]]).expand(1, 2, 2, 2)
    masks = torch.zeros(1, 18, 4, 4)
    masks[:, [5, 9 + 1]] = 1
    moved = torch.tensor([[[[2.0, 0.0], [4.0, 0.0]], [[0.0, 0.0], [1.0, 2.0]]]])
    expected = torch.nn.functional.interpolate(moved, scale_factor=2)
    assert torch.equal(mmcv.ops.CARAFE(3, 2, 2)(features, masks), expected)
