"""What the heads that assign by IoU share: their settings, their targets and their box loss."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from mmdet.models.task_modules.samplers import PseudoSampler, RandomSampler
from mmdet.structures.bbox import convert_box_type
from mmengine.structures import InstanceData
from torch import Tensor

from ... import ops
from ...reference.box_coders import BoxCoder
from ...reference.training_targets import IoURule, Sampling, Targets
from ..assigners.fused_max_iou_assigner import Convert, comparison_of
from .coders import box_coder
from .row_losses import box_loss
from .truth import Truth, joined_boxes


def inherits(module: object, methods: Sequence[str], *owners: str) -> bool:
    """Whether each method is still that of one of these stock classes, so that it may be skipped."""
    found = [getattr(module, name, None) for name in methods]
    return all(getattr(method, "__qualname__", "").partition(".")[0] in owners for method in found)


@dataclass(frozen=True)
class IoUTraining:
    """A head's assigner, sampler, coder and box loss, and the ground truth of one batch."""

    head: Any  # what holds the coder and the losses
    truth: Truth
    rule: IoURule
    comparison: tuple[Convert, Convert]
    coder: BoxCoder
    sampling: Sampling | None
    adds_truth: bool
    pos_weight: float

    @classmethod
    def of(
        cls, head: Any, assigner: Any, sampler: Any, train_cfg: Any, batch: Sequence[InstanceData]
    ) -> "IoUTraining | None":
        """None if any of them is not fused."""
        comparison, coder = comparison_of(assigner, batch[0].bboxes), box_coder(head.bbox_coder)
        if comparison is None or coder is None or type(sampler) not in (PseudoSampler, RandomSampler):
            return None
        loss_type, truth = getattr(head, "loss_bbox_type", "normal"), Truth.of(batch)
        if loss_type not in ("normal", "kfiou") or truth.boxes.shape[1:] != (coder.object_columns,):
            return None
        decodes = head.reg_decoded_bbox or loss_type == "kfiou"
        if assigner.min_pos_iou < 0 or (decodes and coder.kind == "midpoint"):
            return None
        rule = IoURule(**{field.name: getattr(assigner, field.name) for field in fields(IoURule)})
        sampling, adds_truth = None, False
        if isinstance(sampler, RandomSampler):
            sampling = Sampling(sampler.num, int(sampler.num * sampler.pos_fraction), sampler.neg_pos_ub)
            adds_truth = sampler.add_gt_as_proposals
        pos_weight = train_cfg["pos_weight"] if train_cfg["pos_weight"] > 0 else 1.0
        return cls(head, truth, rule, comparison, coder, sampling, adds_truth, pos_weight)

    def targets(
        self, priors: Tensor, valid: Tensor, ignored: Sequence[InstanceData | None] | None
    ) -> Targets:
        """For (N, K) or (B, N, K) priors, of which the (B, N) valid ones take part."""
        (boxes, labels, counts), (convert_truth, convert_priors) = self.truth, self.comparison
        regions = region_counts = own = None
        if self.rule.ignore_iof_thr > 0 and any(image is not None for image in ignored or ()):
            regions, region_counts = joined_boxes(ignored or ())
            regions = convert_truth(regions)
        if self.adds_truth:
            same = boxes.shape[1] == priors.shape[-1]
            own = boxes if same else convert_box_type(boxes, src_type="rbox", dst_type="hbox")
        return ops.training_targets(
            priors,
            boxes,
            labels,
            counts,
            self.head.num_classes,
            self.rule,
            None if self.head.reg_decoded_bbox else self.coder,
            self.sampling,
            pos_weight=self.pos_weight,
            valid=valid,
            ignored=regions,
            ignored_counts=region_counts,
            compared_priors=convert_priors(priors.flatten(0, -2)).unflatten(0, priors.shape[:-1]),
            compared_boxes=convert_truth(boxes),
            boxes_as_priors=own,
        )

    def box_loss(self, deltas: Tensor, priors: Tensor, targets: Targets) -> Tensor:
        """The sum over the positive rows, whose (B, S, D) deltas are given."""
        decoded = {}
        if getattr(self.head, "loss_bbox_type", None) == "kfiou":
            decoded["pred_decode"] = ops.decode_boxes(priors, deltas, self.coder)
            decoded["targets_decode"] = ops.decode_boxes(priors, targets.boxes, self.coder)
        elif self.head.reg_decoded_bbox:
            deltas = ops.decode_boxes(priors, deltas, self.coder)
        return box_loss(self.head.loss_bbox, deltas, targets.boxes, targets.positive, None, **decoded)
