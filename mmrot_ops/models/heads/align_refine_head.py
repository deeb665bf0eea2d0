"""The refinement stage of R3Det and S2A-Net."""

from typing import Any

from mmdet.structures.bbox import get_box_tensor
from mmrotate.models.dense_heads import RotatedRetinaHead, S2ARefineHead
from torch import Tensor

from ...ops.checks import coordinate_dtype
from ...registry import MODELS

_LOSSES_ON_BOXES = ("RotatedGIoULoss", "RotatedDIoULoss", "RotatedIoULoss", "GDLoss", "GDLoss_v1")


@MODELS.register_module()
class AlignRefineHead(S2ARefineHead):
    """A refinement head for `RefineSingleStageDetector`, with its alignment and its loss chosen by name.

    Args:
        frm_cfg: the alignment module, such as `FeatureRefineModule` or `OrientedAlignConv`.
        oriented_filters: False gives the layers of `R3RefineHead`. True gives those of `S2ARefineHead`, which
            start with rotating filters and pool over their orientations for classification.
        reg_decoded_bbox: whether `loss_bbox` gets boxes instead of deltas. It follows from the loss if that
            is one of ours or mmrotate's.
        kwargs: as for either of those.
    """

    def __init__(
        self,
        num_classes: int,
        in_channels: int,
        frm_cfg: dict[str, Any],
        oriented_filters: bool = False,
        reg_decoded_bbox: bool | None = None,
        **kwargs: Any,
    ) -> None:
        self.oriented_filters = oriented_filters
        super().__init__(num_classes, in_channels, frm_cfg, **kwargs)
        needs_boxes = any(kind.__name__ in _LOSSES_ON_BOXES for kind in type(self.loss_bbox).__mro__)
        if needs_boxes and reg_decoded_bbox is False:
            raise ValueError(f"{type(self.loss_bbox).__name__} compares boxes: remove reg_decoded_bbox=False")
        self.reg_decoded_bbox = needs_boxes or bool(reg_decoded_bbox)

    # R3RefineHead is S2ARefineHead without these two methods, for which it keeps RotatedRetinaHead's.
    def _init_layers(self) -> None:
        if self.oriented_filters:
            super()._init_layers()
        else:
            RotatedRetinaHead._init_layers(self)

    def forward_single(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if self.oriented_filters:
            scores, deltas = super().forward_single(x)
        else:
            scores, deltas = RotatedRetinaHead.forward_single(self, x)
        return scores, deltas.to(coordinate_dtype(deltas))

    def refine_bboxes(
        self, cls_scores: list[Tensor], bbox_preds: list[Tensor], rois: list[list[Tensor]]
    ) -> list[list[Tensor]]:
        # The next stage takes tensors, whatever this stage's coder returns.
        refined = super().refine_bboxes(cls_scores, bbox_preds, rois)
        return [[get_box_tensor(level) for level in image] for image in refined]
