"""mmdet's `MaxIoUAssigner` without the boxes × priors matrix."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from mmdet.models.task_modules.assigners import AssignResult, MaxIoUAssigner, max_iou_assigner
from mmdet.structures.bbox import BaseBoxes, convert_box_type, get_box_tensor
from mmengine.structures import InstanceData
from torch import Tensor

from ... import ops
from ...ops.checks import coordinate_dtype
from ...registry import TASK_UTILS

Convert = Callable[[Tensor], Tensor]


def _columns(boxes: Tensor, count: int) -> Tensor:
    """Without the score that may follow. An empty list may have any shape."""
    if boxes.numel() == 0:
        return boxes.new_zeros(0, count, dtype=torch.float32)
    if boxes.shape[-1] not in (count, count + 1):
        raise ValueError(
            f"this iou_calculator needs boxes of {count} columns, got shape {tuple(boxes.shape)}"
        )
    return boxes[..., :count].to(coordinate_dtype(boxes))


def _horizontal(boxes: Tensor) -> Tensor:
    return _columns(boxes, 4)


def _rotated(boxes: Tensor) -> Tensor:
    """With the limits that mmrotate's `rbbox_overlaps` sets."""
    boxes = _columns(boxes, 5).detach().clone()
    boxes[:, :2].clamp_(-1e7, 1e7)
    boxes[:, 2:4].clamp_(min=1e-3)
    return boxes


def _around_rotated(boxes: Tensor) -> Tensor:
    return convert_box_type(_columns(boxes, 5), src_type="rbox", dst_type="hbox")


def _around_quadrilateral(boxes: Tensor) -> Tensor:
    corners = _columns(boxes, 8).unflatten(1, (4, 2))
    return torch.cat([corners.amin(1), corners.amax(1)], dim=1)


def _upright(boxes: Tensor) -> Tensor:
    return _rotated(convert_box_type(_around_rotated(boxes), src_type="hbox", dst_type="rbox"))


# What each stock calculator makes of the ground truth and of the priors before it compares them.
CALCULATORS: dict[str, tuple[Convert, Convert]] = {
    "BboxOverlaps2D": (_horizontal, _horizontal),
    "RBboxOverlaps2D": (_rotated, _rotated),
    "FakeRBboxOverlaps2D": (_upright, _upright),
    "RBbox2HBboxOverlaps2D": (_around_rotated, _horizontal),
    "QBbox2HBboxOverlaps2D": (_around_quadrilateral, _horizontal),
}


def _comparison(calculator: str, boxes: Tensor | BaseBoxes) -> tuple[Convert, Convert]:
    rotated = calculator == "BboxOverlaps2D" and isinstance(boxes, BaseBoxes) and boxes.box_dim == 5
    return CALCULATORS["RBboxOverlaps2D" if rotated else calculator]


def comparison_of(assigner: Any, boxes: Tensor | BaseBoxes) -> tuple[Convert, Convert] | None:
    """How an assigner sees these boxes and the priors, or None if it does more than `ops.max_iou_assign`."""
    if type(assigner) not in (MaxIoUAssigner, FusedMaxIoUAssigner):
        return None
    calculator = assigner.iou_calculator
    name, package = type(calculator).__name__, type(calculator).__module__.partition(".")[0]
    if name not in CALCULATORS or package not in ("mmdet", "mmrotate"):
        return None
    comparison = _comparison(name, boxes)
    differs = comparison is not CALCULATORS[name] or getattr(calculator, "dtype", None)
    if getattr(assigner, "perm_repeat_gt_cfg", None) or (differs and type(assigner) is MaxIoUAssigner):
        return None
    return comparison


@TASK_UTILS.register_module()
class FusedMaxIoUAssigner(MaxIoUAssigner):
    """Takes the arguments of `MaxIoUAssigner` and gives its assignments, in memory linear in the boxes.

    `iou_calculator` is one of mmdet's and mmrotate's five. With the default, horizontal one, `RotatedBoxes`
    are still compared as rotated boxes. The options that only save memory, `gpu_assign_thr` and the
    calculator's `dtype` and `scale`, have no effect.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # mmdet's default names no scope, and so is not found in mmrotate's.
        if "iou_calculator" not in inspect.signature(super().__init__).bind(*args, **kwargs).arguments:
            kwargs["iou_calculator"] = dict(type="mmdet.BboxOverlaps2D")
        super().__init__(*args, **kwargs)
        self._calculator = type(self.iou_calculator).__name__
        if self._calculator not in CALCULATORS:
            raise ValueError(
                f"iou_calculator must be one of {tuple(CALCULATORS)}, got {self._calculator}. "
                "mmdet.MaxIoUAssigner takes any other."
            )

    def assign(
        self,
        pred_instances: InstanceData,
        gt_instances: InstanceData,
        gt_instances_ignore: InstanceData | None = None,
        **kwargs: Any,
    ) -> AssignResult:
        """Assign each of `pred_instances.priors` to one of `gt_instances.bboxes`, or to none."""
        priors, boxes = pred_instances.priors, gt_instances.bboxes
        convert_truth, convert_priors = _comparison(self._calculator, boxes)
        if getattr(self, "perm_repeat_gt_cfg", None) is not None and len(priors):  # an option of mmdet 3.2
            boxes = max_iou_assigner.perm_repeat_bboxes(boxes, self.iou_calculator, self.perm_repeat_gt_cfg)
        ignored = None
        if gt_instances_ignore is not None and self.ignore_iof_thr > 0:
            ignored = convert_truth(get_box_tensor(gt_instances_ignore.bboxes))
        assigned, overlaps = ops.max_iou_assign(
            convert_priors(get_box_tensor(priors)),
            convert_truth(get_box_tensor(boxes)),
            self.pos_iou_thr,
            self.neg_iou_thr,
            self.min_pos_iou,
            self.gt_max_assign_all,
            self.ignore_iof_thr,
            self.ignore_wrt_candidates,
            self.match_low_quality,
            ignored,
        )
        labels = torch.cat([assigned.new_full((2,), -1), gt_instances.labels.long()]).index_select(
            0, assigned + 1
        )
        return AssignResult(len(boxes), assigned, overlaps, labels)
