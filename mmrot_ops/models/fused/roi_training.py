"""The losses of mmdet's `StandardRoIHead`, on a sample of the same size from every image."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from mmdet.models.utils import unpack_gt_instances
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from .batch import Detections
from .fallback import note_stock_code
from .iou_training import IoUTraining, inherits
from .row_losses import average, class_loss, is_row_wise

if TYPE_CHECKING:
    from mmdet.models.roi_heads import StandardRoIHead as _Head
else:
    _Head = object

_SKIPPED = ("loss_and_target", "get_targets", "_get_targets_single", "loss")


class RoITraining(_Head):
    """An image with too few proposals fills its sample with empty RoIs, which count for nothing."""

    def loss(
        self,
        x: Sequence[Tensor],
        rpn_results_list: list[InstanceData],
        batch_data_samples: list[DetDataSample],
    ) -> dict[str, Any]:
        batch, ignored, _ = unpack_gt_instances(batch_data_samples)
        training = None
        if self._is_plain():
            head = self.bbox_head
            training = IoUTraining.of(head, self.bbox_assigner, self.bbox_sampler, self.train_cfg, batch)
        if training is None or training.sampling is None:
            note_stock_code(type(self).__name__, "training")
            return super().loss(x, rpn_results_list, batch_data_samples)

        proposals = Detections.of(rpn_results_list)
        images, most, _ = proposals.boxes.shape
        valid = torch.arange(most, device=proposals.boxes.device) < proposals.counts[:, None]
        targets = training.targets(proposals.boxes, valid, ignored)
        priors, rows = targets.priors, targets.labels.shape
        numbers = torch.arange(images, dtype=priors.dtype, device=priors.device)[:, None, None]
        rois = torch.cat([numbers.expand(*rows, 1), priors], 2).flatten(0, 1)

        found = self._bbox_forward(x, rois)
        scores, deltas = found["cls_score"].unflatten(0, rows), found["bbox_pred"].unflatten(0, rows)
        if not head.reg_class_agnostic:
            columns = training.coder.delta_columns
            own = targets.labels.clamp(max=head.num_classes - 1)[..., None, None].expand(*rows, 1, columns)
            deltas = deltas.unflatten(2, (head.num_classes, columns)).gather(2, own).squeeze(2)
        count = targets.counts.sum().clamp(min=1)
        right = (scores.detach().topk(1).indices[..., 0] == targets.labels) & (targets.weights > 0)
        return {
            "loss_cls": average(class_loss(head.loss_cls, scores, targets.labels, targets.weights), count),
            "acc": (right.sum() * 100.0 / count)[None],
            "loss_bbox": average(training.box_loss(deltas, priors, targets), count),
        }

    def _is_plain(self) -> bool:
        """Whether the losses are sums over RoIs that do not see each other, as they do in a batch norm."""
        if self.with_mask or not self.with_bbox:
            return False
        head = self.bbox_head
        return (
            inherits(self, ["bbox_loss"], "StandardRoIHead")
            and inherits(head, _SKIPPED, "BBoxHead", "RotatedShared2FCBBoxHead")
            and head.with_cls
            and head.with_reg
            and is_row_wise(head.loss_cls)
            and is_row_wise(head.loss_bbox)
            and not any(isinstance(layer, _BatchNorm) and layer.training for layer in self.modules())
        )
