"""The losses of RTMDet-R's head, for all images and levels at once."""

import itertools
from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from mmdet.models.losses import QualityFocalLoss
from mmdet.models.task_modules import MlvlPointGenerator, PseudoSampler
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from mmdet.utils import reduce_mean
from mmengine.structures import InstanceData
from mmrotate.models.task_modules.coders import CSLCoder, PseudoAngleCoder
from mmrotate.structures import RotatedBoxes
from torch import Tensor

from ... import ops
from ...ops.box_coders import BoxCoder
from ...ops.checks import coordinate_dtype
from ..assigners.fused_soft_label_assigner import assign_batch, can_fuse
from .batch import flatten_levels, grid_priors, on_device
from .fallback import note_stock_code
from .iou_training import inherits
from .row_losses import box_loss, is_row_wise
from .truth import Truth
from .valid_priors import valid_priors

if TYPE_CHECKING:
    from mmrotate.models.dense_heads import RotatedRTMDetHead as _Head
else:
    _Head = object

_SKIPPED = ("get_anchors", "get_targets", "_get_targets_single", "loss_by_feat_single")


class RTMDetTraining(_Head):
    """Each loss is one number, where the stock head lists one for each level."""

    def loss_by_feat(
        self,
        cls_scores: list[Tensor],
        bbox_preds: list[Tensor],
        angle_preds: list[Tensor],
        batch_gt_instances: list[InstanceData],
        batch_img_metas: list[dict[str, Any]],
        batch_gt_instances_ignore: list[InstanceData | None] | None = None,
    ) -> dict[str, Any]:
        if not _is_fused(self, batch_gt_instances):
            note_stock_code(type(self).__name__, "training")
            return super().loss_by_feat(
                cls_scores,
                bbox_preds,
                angle_preds,
                batch_gt_instances,
                batch_img_metas,
                batch_gt_instances_ignore,
            )
        priors = grid_priors(self.prior_generator, cls_scores, with_stride=True).tensor
        border = self.train_cfg["allowed_border"]
        valid = valid_priors(self.prior_generator, cls_scores, batch_img_metas, priors, border)
        dtype = coordinate_dtype(cls_scores[0])
        logits = flatten_levels(cls_scores, self.cls_out_channels).to(dtype)
        sides = flatten_levels(bbox_preds, 4).to(dtype)
        angles = flatten_levels(angle_preds, self.angle_coder.encode_size).to(dtype)
        deltas = torch.cat([sides, self.angle_coder.decode(angles, keepdim=True)], 2)
        boxes = ops.decode_boxes(
            priors[:, :2], deltas, BoxCoder("distance_angle", (), (), self.angle_version)
        )

        # The assigner has no use for ignored regions.
        truth = Truth.of(batch_gt_instances)
        assigned, ious = assign_batch(self.assigner, logits, boxes, priors, *truth, valid)
        # Rows of the truth with one more in front. Background gets any row, as its IoU of 0 leaves no trace.
        starts = tuple((start,) for start in itertools.accumulate(truth.counts[:-1], initial=0))
        objects = assigned + on_device(starts, assigned, torch.int64)

        weights = valid
        if self.train_cfg["pos_weight"] > 0:
            weights = torch.where(assigned > 0, self.train_cfg["pos_weight"], valid.float())
        labels = F.pad(truth.labels.long(), (1, 0))[objects]
        sums = {"loss_cls": _quality_focal_loss(self.loss_cls, logits, labels, ious, weights)}

        # A box loss is weighted by the IoU, and an object makes at most `topk` priors positive.
        most = min(max(len(truth.labels) * self.assigner.topk, 1), ious.numel())
        best, rows = ious.flatten().topk(most, sorted=False)
        positive = best > 0
        targets = F.pad(truth.boxes.reshape(-1, 5), (0, 0, 1, 0))[objects.flatten()[rows]]
        targets = RotatedBoxes(targets, clone=False).regularize_boxes(self.angle_version).to(dtype)
        if self.use_hbbox_loss:
            boxes = ops.decode_boxes(priors[:, :2], sides, BoxCoder("distance"))
        goals = bbox_cxcywh_to_xyxy(targets[:, :4]) if self.use_hbbox_loss else targets
        sums["loss_bbox"] = box_loss(self.loss_bbox, _rows(boxes, rows), goals, positive, best)
        if self.loss_angle is not None:
            goals = self.angle_coder.encode(targets[:, 4:])
            sums["loss_angle"] = box_loss(self.loss_angle, _rows(angles, rows), goals, positive, best)

        total = reduce_mean(best.sum()).clamp(min=1)
        return {name: loss / total for name, loss in sums.items()}


def _is_fused(head: Any, batch: list[InstanceData]) -> bool:
    return (
        inherits(head, _SKIPPED, "RTMDetHead", "RotatedRTMDetHead")
        and type(head.prior_generator) is MlvlPointGenerator
        and all(across == down for across, down in head.prior_generator.strides)
        and type(head.angle_coder) in (PseudoAngleCoder, CSLCoder)
        and type(head.sampler) is PseudoSampler
        and all(type(image.bboxes) is RotatedBoxes and can_fuse(head.assigner, image) for image in batch)
        and type(head.loss_cls) is QualityFocalLoss
        and head.loss_cls.reduction == "mean"
        and not head.loss_cls.activated
        and is_row_wise(head.loss_bbox)
        and (head.loss_angle is None or is_row_wise(head.loss_angle))
    )


def _quality_focal_loss(loss: Any, logits: Tensor, labels: Tensor, ious: Tensor, weights: Tensor) -> Tensor:
    """The weighted sum. The stock loss looks the positives up, for which it waits."""
    targets = torch.zeros_like(logits).scatter_(2, labels[..., None], ious[..., None].to(logits.dtype))
    entropy = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    rows = (entropy * (targets - logits.sigmoid()).abs().pow(loss.beta)).sum(2)
    return (rows * weights).sum() * loss.loss_weight


def _rows(batch: Tensor, rows: Tensor) -> Tensor:
    return batch.flatten(0, 1).index_select(0, rows)
