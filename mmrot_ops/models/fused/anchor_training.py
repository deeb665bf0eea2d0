"""The losses of mmdet's `AnchorHead` and its kin, for all images and levels at once."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from mmengine.structures import InstanceData
from torch import Tensor

from ...reference.training_targets import Targets
from .batch import RefinedBoxes, flatten_levels, grid_priors
from .fallback import note_stock_code
from .iou_training import IoUTraining, inherits
from .row_losses import average, class_loss, is_row_wise
from .valid_priors import valid_priors

if TYPE_CHECKING:
    from mmdet.models.dense_heads import AnchorHead as _Head
else:
    _Head = object

Metas = list[dict[str, Any]]
Ignored = list[InstanceData | None] | None
Losses = dict[str, Any]

_SKIPPED = ("get_anchors", "get_targets", "_get_targets_single", "loss_by_feat_single")
_STOCK = ("AnchorHead", "RotatedRetinaHead", "S2ARefineHead", "R3RefineHead")


class AnchorTraining(_Head):
    """Each loss is one number, where the stock head lists one for each level."""

    loss_names: ClassVar[tuple[str, str]] = ("loss_cls", "loss_bbox")

    def loss_by_feat(
        self,
        cls_scores: list[Tensor],
        bbox_preds: list[Tensor],
        batch_gt_instances: list[InstanceData],
        batch_img_metas: Metas,
        batch_gt_instances_ignore: Ignored = None,
    ) -> Losses:
        given = cls_scores, bbox_preds, batch_gt_instances, batch_img_metas, batch_gt_instances_ignore
        priors = grid_priors(self.prior_generator, cls_scores).tensor
        return _losses(self, priors, self.loss_names, *given) or super().loss_by_feat(*given)


class RPNTraining(AnchorTraining):
    loss_names = ("loss_rpn_cls", "loss_rpn_bbox")


class RefineTraining(_Head):
    """The same for a stage whose priors are the boxes of the stage before."""

    def loss_by_feat(
        self,
        cls_scores: list[Tensor],
        bbox_preds: list[Tensor],
        batch_gt_instances: list[InstanceData],
        batch_img_metas: Metas,
        batch_gt_instances_ignore: Ignored = None,
        rois: list[list[Tensor]] | None = None,
    ) -> Losses:
        if rois is None:
            raise ValueError("a refinement head needs rois, the boxes of the stage before")
        given = cls_scores, bbox_preds, batch_gt_instances, batch_img_metas, batch_gt_instances_ignore
        priors = RefinedBoxes.of(rois).tensor.detach()
        losses = _losses(self, priors, AnchorTraining.loss_names, *given)
        return losses or super().loss_by_feat(*given, rois=rois)


def _losses(
    head: Any,
    priors: Tensor,
    names: Sequence[str],
    cls_scores: list[Tensor],
    bbox_preds: list[Tensor],
    batch: list[InstanceData],
    metas: Metas,
    ignored: Ignored,
) -> Losses | None:
    """None if the head has an option that is not fused."""
    training = IoUTraining.of(head, head.assigner, head.sampler, head.train_cfg, batch)
    row_wise = is_row_wise(head.loss_cls) and is_row_wise(head.loss_bbox)
    is_plain = inherits(head, _SKIPPED, *_STOCK)
    if training is None or training.adds_truth or not is_plain or (training.sampling and not row_wise):
        note_stock_code(type(head).__name__, "training")
        return None
    valid = valid_priors(head.prior_generator, cls_scores, metas, priors, head.train_cfg["allowed_border"])
    targets = training.targets(priors, valid, ignored)
    # mmdet counts an image's positives, and a sample's negatives, as at least one each.
    count = (targets.counts if training.sampling else targets.counts[:, 0]).clamp(min=1).sum()
    if not row_wise:
        return dict(zip(names, _by_level(head, cls_scores, bbox_preds, priors, targets, count), strict=True))

    scores = flatten_levels(cls_scores, head.cls_out_channels)
    deltas = flatten_levels(bbox_preds, training.coder.delta_columns)
    if training.sampling:
        rows, priors = targets.indices.clamp(min=0)[..., None], targets.priors
        scores, deltas = (flat.gather(1, rows.expand(-1, -1, flat.shape[2])) for flat in (scores, deltas))
    sums = (
        class_loss(head.loss_cls, scores, targets.labels, targets.weights),
        training.box_loss(deltas, priors, targets),
    )
    return {name: average(total, count) for name, total in zip(names, sums, strict=True)}


def _by_level(
    head: Any,
    cls_scores: list[Tensor],
    bbox_preds: list[Tensor],
    priors: Tensor,
    targets: Targets,
    count: Tensor,
) -> list[list[Tensor]]:
    """The stock step for each level, for a loss that looks at a level as a whole, such as `GDLoss_v1`."""
    sizes = [level[0].numel() // head.cls_out_channels for level in cls_scores]
    box_weights = targets.positive[..., None].expand_as(targets.boxes).to(targets.boxes.dtype)
    rows = priors.expand(len(targets.labels), -1, -1), targets.labels, targets.weights, targets.boxes
    levels = zip(cls_scores, bbox_preds, *(t.split(sizes, 1) for t in (*rows, box_weights)), strict=True)
    losses = [head.loss_by_feat_single(*level, avg_factor=count) for level in levels]
    return [list(kind) for kind in zip(*losses, strict=True)]
