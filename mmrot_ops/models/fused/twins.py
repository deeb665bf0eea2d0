"""The fused twins of mmdet's heads. Each takes the stock head's arguments and weights."""

from mmdet.models.dense_heads import RetinaHead, RPNHead
from mmdet.models.roi_heads import StandardRoIHead

from ...registry import MODELS
from .anchor_training import AnchorTraining, RPNTraining
from .prediction import DensePrediction, ProposalPrediction, RoIPrediction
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
