"""Faults in mmcv's Python wrappers, which no `_ext` can reach. A compiled mmcv is left as it is."""

import functools
from collections.abc import Callable
from typing import Any

from ._hook import cure

RELEASED = ">=2.0.0rc4,<2.3"


@cure("mmcv.ops.points_in_polygons", ">=2.0.0rc4,<2.1", "points_in_polygons puts its result on a GPU")
def keep_points_on_their_device(module: Any) -> None:
    from ... import ops

    @functools.wraps(module.points_in_polygons)
    def points_in_polygons(points: Any, polygons: Any) -> Any:
        return ops.points_in_polygons(points, polygons).float()

    module.points_in_polygons = points_in_polygons


@cure(
    "mmcv.ops.diff_iou_rotated",
    RELEASED,
    "diff_iou_rotated_2d, and so RotatedIoULoss, is wrong for boxes with collinear edges",
)
def use_exact_iou(module: Any) -> None:
    from ... import ops
    from ...ops._checks import check_tensor

    @functools.wraps(module.diff_iou_rotated_2d)
    def diff_iou_rotated_2d(box1: Any, box2: Any) -> Any:
        check_tensor("box1", box1, ("B", "N", 5))
        check_tensor("box2", box2, box1.shape)
        return ops.box_iou_rotated(box1.flatten(0, 1), box2.flatten(0, 1), aligned=True).view(box1.shape[:2])

    module.diff_iou_rotated_2d = diff_iou_rotated_2d


@cure("mmcv.ops.deform_conv", RELEASED, "deform_conv2d refuses a batch that im2col_step does not divide")
def accept_any_batch(module: Any) -> None:
    apply = module.deform_conv2d
    defaults = (1, 0, 1, 1, 1, False)  # stride, padding, dilation, groups, deform_groups, bias

    def deform_conv2d(input: Any, offset: Any, weight: Any, *settings: Any) -> Any:
        # The step only sizes mmcv's scratch memory, and 1 divides every batch.
        return apply(input, offset, weight, *(settings + defaults[len(settings) :])[: len(defaults)], 1)

    module.deform_conv2d = deform_conv2d


def _nothing_kept(boxes: Any) -> tuple[Any, Any]:
    return boxes.new_zeros((0, boxes.shape[-1] + 1)), boxes.new_zeros(0).long()


@cure("mmcv.ops.nms", RELEASED, "nms_rotated and nms_quadri return None as the indices of no boxes")
def return_empty_indices(module: Any) -> None:
    def accept_no_boxes(nms: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(nms)
        def checked_nms(dets: Any, *args: Any, **kwargs: Any) -> Any:
            return nms(dets, *args, **kwargs) if dets.shape[0] else _nothing_kept(dets)

        return checked_nms

    module.nms_rotated = accept_no_boxes(module.nms_rotated)
    module.nms_quadri = accept_no_boxes(module.nms_quadri)
