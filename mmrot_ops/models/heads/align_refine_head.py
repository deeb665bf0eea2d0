"""The refinement stage of R3Det and S2A-Net."""

from typing import Any

from mmdet.structures.bbox import get_box_tensor
from mmrotate.models.dense_heads import R3RefineHead, S2ARefineHead
from torch import Tensor

from ...ops._checks import coordinate_dtype
from ...registry import MODELS

_LOSSES_ON_BOXES = ("RotatedGIoULoss", "RotatedDIoULoss", "RotatedIoULoss", "GDLoss", "GDLoss_v1")


@MODELS.register_module()
class AlignRefineHead(R3RefineHead):
    """A refinement head for `RefineSingleStageDetector`, with its alignment and its loss chosen by name.

    Args:
        frm_cfg: the alignment module, such as `FeatureRefineModule` or `OrientedAlignConv`.
        oriented_filters: False gives the layers of `R3RefineHead`. True gives those of `S2ARefineHead`, which
            start with rotating filters and pool over their orientations for classification.
        reg_decoded_bbox: whether `loss_bbox` gets boxes instead of deltas. It follows from the loss if that
            is one of ours or mmrotate's.
        kwargs: as for `R3RefineHead`.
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

    @property
    def _layout(self) -> Any:
        return S2ARefineHead if self.oriented_filters else R3RefineHead

    def _init_layers(self) -> None:
        self._layout._init_layers(self)

    def forward_single(self, x: Tensor) -> tuple[Tensor, Tensor]:
        scores, deltas = self._layout.forward_single(self, x)
        return scores, deltas.to(coordinate_dtype(deltas))

    def refine_bboxes(
        self, cls_scores: list[Tensor], bbox_preds: list[Tensor], rois: list[list[Tensor]]
    ) -> list[list[Tensor]]:
        # The next stage takes tensors, whatever this stage's coder returns.
        refined = super().refine_bboxes(cls_scores, bbox_preds, rois)
        return [[get_box_tensor(level) for level in image] for image in refined]
