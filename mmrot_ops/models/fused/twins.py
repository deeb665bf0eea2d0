"""The fused twins of mmdet's heads. Each takes the stock head's arguments and weights."""

from mmdet.models.dense_heads import RetinaHead, RPNHead
from mmdet.models.roi_heads import StandardRoIHead

from ...registry import MODELS
from .prediction import DensePrediction, ProposalPrediction, RoIPrediction


@MODELS.register_module()
class FusedRetinaHead(DensePrediction, RetinaHead):
    """`RetinaHead`, a batch and all levels at a time."""


@MODELS.register_module()
class FusedRPNHead(ProposalPrediction, RPNHead):
    """`RPNHead`, a batch and all levels at a time."""


@MODELS.register_module()
class FusedStandardRoIHead(RoIPrediction, StandardRoIHead):
    """`StandardRoIHead`, a batch at a time."""
