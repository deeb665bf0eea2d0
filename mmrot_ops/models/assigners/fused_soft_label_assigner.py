"""mmdet's `DynamicSoftLabelAssigner` without the priors × objects × classes matrix."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models.task_modules.assigners import AssignResult, DynamicSoftLabelAssigner
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import InstanceData
from torch import Tensor

from ... import ops
from ...ops.topk_assign import MAX_TOPK
from ...registry import TASK_UTILS
from .results import assign_result

# The calculators and types of ground truth that the op has. Each type has its own idea of "inside".
_FUSED = {("RBboxOverlaps2D", "RotatedBoxes"), ("BboxOverlaps2D", "Tensor")}


def can_fuse(assigner: Any, truth: InstanceData) -> bool:
    """Whether `assign_batch` does what this assigner, stock or fused, does with this ground truth."""
    return type(assigner) in (DynamicSoftLabelAssigner, FusedDynamicSoftLabelAssigner) and _options_are_fused(
        assigner, truth
    )


def _options_are_fused(assigner: DynamicSoftLabelAssigner, truth: InstanceData) -> bool:
    calculator = assigner.iou_calculator
    return (
        (type(calculator).__name__, type(truth.bboxes).__name__) in _FUSED
        and getattr(calculator, "dtype", None) is None
        and "masks" not in truth
        and 1 <= assigner.topk <= MAX_TOPK
        and assigner.iou_weight >= 0
    )


def assign_batch(
    assigner: DynamicSoftLabelAssigner,
    logits: Tensor,
    predictions: Tensor,
    priors: Tensor,
    boxes: Tensor,
    labels: Tensor,
    counts: Sequence[int],
    valid: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`ops.soft_label_assign` with the assigner's options. A label that is no class fails, with no wait."""
    classes = logits.shape[2]
    torch._assert_async(
        (labels == labels.clamp(0, classes - 1)).all(), f"a label is not one of the head's {classes} classes"
    )
    options = assigner.topk, assigner.soft_center_radius, assigner.iou_weight
    return ops.soft_label_assign(logits, predictions, priors[:, :3], boxes, labels, counts, valid, *options)


@TASK_UTILS.register_module()
class FusedDynamicSoftLabelAssigner(DynamicSoftLabelAssigner):
    """Takes the arguments of `DynamicSoftLabelAssigner` and gives its assignments, in linear memory.

    It fuses `RotatedBoxes` with `RBboxOverlaps2D` and plain tensors with `BboxOverlaps2D`, for a `topk` of up
    to 32. Anything else, and ground truth with masks, runs the stock code.
    """

    def assign(
        self,
        pred_instances: InstanceData,
        gt_instances: InstanceData,
        gt_instances_ignore: InstanceData | None = None,
        **kwargs: Any,
    ) -> AssignResult:
        """Assign each of `pred_instances.priors`, by its `scores` and `bboxes`, to an object or to none."""
        if not (len(gt_instances) and len(pred_instances) and _options_are_fused(self, gt_instances)):
            return super().assign(pred_instances, gt_instances, gt_instances_ignore, **kwargs)
        labels = gt_instances.labels.long()
        (assigned,), (overlaps,) = assign_batch(
            self,
            pred_instances.scores[None],
            get_box_tensor(pred_instances.bboxes)[None],
            pred_instances.priors,
            get_box_tensor(gt_instances.bboxes),
            labels,
            [len(labels)],
        )
        return assign_result(assigned, overlaps.float(), labels, compared=assigned.any())
