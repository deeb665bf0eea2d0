"""The fused twins of mmdet's heads. Each takes the stock head's arguments and weights."""

from typing import Any

from mmdet.models.dense_heads import RetinaHead, RPNHead
from mmdet.models.roi_heads import StandardRoIHead
from torch import nn

from ...registry import MODELS
from .anchor_training import AnchorTraining, RPNTraining
from .prediction import DensePrediction, ProposalPrediction, RoIPrediction
from .roi_linear import RoILinear
from .roi_training import RoITraining


@MODELS.register_module()
class FusedRetinaHead(AnchorTraining, DensePrediction, RetinaHead):
    """`RetinaHead`, a batch and all levels at a time."""


@MODELS.register_module()
class FusedRPNHead(RPNTraining, ProposalPrediction, RPNHead):
    """`RPNHead`, a batch and all levels at a time."""


@MODELS.register_module()
class FusedStandardRoIHead(RoITraining, RoIPrediction, StandardRoIHead):
    """`StandardRoIHead`, a batch at a time."""

    def init_bbox_head(self, bbox_roi_extractor: Any, bbox_head: Any) -> None:
        super().init_bbox_head(bbox_roi_extractor, bbox_head)
        for layer in getattr(self.bbox_head, "shared_fcs", [])[:1]:
            if type(layer) is nn.Linear:
                layer.__class__ = RoILinear  # A new layer would draw other random numbers.
