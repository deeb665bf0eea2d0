"""The fused twins of mmrotate's heads. Each takes the stock head's arguments and weights."""

from mmrotate.models.dense_heads import (
    OrientedRPNHead,
    R3Head,
    R3RefineHead,
    RotatedATSSHead,
    RotatedFCOSHead,
    RotatedRetinaHead,
    RotatedRTMDetHead,
    RotatedRTMDetSepBNHead,
    S2AHead,
    S2ARefineHead,
)

from ...registry import MODELS
from ..heads import AlignRefineHead
from .anchor_training import AnchorTraining, RefineTraining, RPNTraining
from .prediction import (
    AnglePrediction,
    DensePrediction,
    FirstStagePrediction,
    ProposalPrediction,
    RefinePrediction,
)
from .rtmdet_training import RTMDetTraining


@MODELS.register_module()
class FusedOrientedRPNHead(RPNTraining, ProposalPrediction, OrientedRPNHead):
    """`OrientedRPNHead`, a batch and all levels at a time."""


@MODELS.register_module()
class FusedRotatedRetinaHead(AnchorTraining, DensePrediction, RotatedRetinaHead):
    """`RotatedRetinaHead`, a batch and all levels at a time."""


@MODELS.register_module()
class FusedRotatedATSSHead(DensePrediction, RotatedATSSHead):
    """`RotatedATSSHead`, a batch and all levels at a time."""


@MODELS.register_module()
class FusedS2AHead(AnchorTraining, FirstStagePrediction, S2AHead):
    """`S2AHead`, a batch and all levels at a time."""


@MODELS.register_module()
class FusedR3Head(AnchorTraining, FirstStagePrediction, R3Head):
    """`R3Head`, a batch and all levels at a time."""


@MODELS.register_module()
class FusedS2ARefineHead(RefineTraining, RefinePrediction, S2ARefineHead):
    """`S2ARefineHead`, a batch and all levels at a time."""


@MODELS.register_module()
class FusedR3RefineHead(RefineTraining, RefinePrediction, R3RefineHead):
    """`R3RefineHead`, a batch and all levels at a time."""


@MODELS.register_module()
class FusedAlignRefineHead(RefineTraining, RefinePrediction, AlignRefineHead):
    """`AlignRefineHead`, a batch and all levels at a time."""


@MODELS.register_module()
class FusedRotatedRTMDetHead(RTMDetTraining, AnglePrediction, RotatedRTMDetHead):
    """`RotatedRTMDetHead`, a batch and all levels at a time."""


@MODELS.register_module()
class FusedRotatedRTMDetSepBNHead(RTMDetTraining, AnglePrediction, RotatedRTMDetSepBNHead):
    """`RotatedRTMDetSepBNHead`, a batch and all levels at a time."""


@MODELS.register_module()
class FusedRotatedFCOSHead(AnglePrediction, RotatedFCOSHead):
    """`RotatedFCOSHead`, a batch and all levels at a time."""
