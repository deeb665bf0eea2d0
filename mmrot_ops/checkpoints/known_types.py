"""The names that a checkpoint's own config may use.

mmengine imports a `type` that it does not know, mmcv's `batched_nms` evaluates its `type`, and some of
mmdet's types load config files or weights. So a name belongs here only if its class opens, imports and
evaluates nothing on the word of its arguments, but through nested `type` keys.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from ..registry import MODELS, TASK_UTILS

SCOPES = ("mmengine", "mmdet", "mmrotate", "mmcls", "mmrot_ops")

_GROUPS = {
    "detectors": """ATSS CascadeRCNN FCOS FasterRCNN GFL H2RBoxDetector HybridTaskCascade MaskRCNN RTMDet
        RefineSingleStageDetector RepPointsDetector RetinaNet S2ANet SingleStageDetector TOOD VFNet YOLOX""",
    "backbones and necks": """BFP CSPDarknet CSPNeXt CSPNeXtPAFPN ConvNeXt FPN HRFPN HRNet PAFPN ReFPN
        ReResNet RegNet Res2Net ResLayer ResNeSt ResNeXt ResNet ResNetV1d SSDNeck SSDVGG SwinTransformer
        YOLOXPAFPN""",
    "dense heads": """ATSSHead AngleBranchRetinaHead CFAHead FCOSHead GFLHead H2RBoxHead OrientedRPNHead
        OrientedRepPointsHead R3Head R3RefineHead RPNHead RTMDetHead RTMDetSepBNHead RepPointsHead RetinaHead
        RotatedATSSHead RotatedFCOSHead RotatedRTMDetHead RotatedRTMDetSepBNHead RotatedRepPointsHead
        RotatedRetinaHead S2AHead S2ARefineHead SAMRepPointsHead SSDHead TOODHead VFNetHead YOLOXHead""",
    "RoI heads": """BBoxHead CascadeRoIHead ConvFCBBoxHead FCNMaskHead FusedSemanticHead GVBBoxHead
        GVRatioRoIHead HTCMaskHead HybridTaskCascadeRoIHead RotatedShared2FCBBoxHead
        RotatedSingleRoIExtractor Shared2FCBBoxHead Shared4Conv1FCBBoxHead SingleRoIExtractor
        StandardRoIHead""",
    "layers": """AlignConv BN BN2d ContextBlock Conv Conv2d ConvWS DCN DCNAlignModule DCNv2 DeformRoIPoolPack
        FRM GELU GN LN LN2d LeakyReLU Linear ModulatedDeformRoIPoolPack PseudoAlignModule ReLU
        RiRoIAlignRotated RoIAlign RoIAlignRotated RoIPool SiLU Swish SyncBN""",
    "priors and coders": """AnchorGenerator CSLCoder DeltaXYWHBBoxCoder DeltaXYWHHBBoxCoder
        DeltaXYWHQBBoxCoder DeltaXYWHTHBBoxCoder DeltaXYWHTRBBoxCoder DistanceAnglePointCoder
        DistancePointBBoxCoder FakeRotatedAnchorGenerator GVFixCoder GVRatioCoder MidpointOffsetCoder
        MlvlPointGenerator PSCCoder PseudoAngleCoder PseudoRotatedAnchorGenerator SSDAnchorGenerator""",
    "assigners and samplers": """ATSSAssigner BboxOverlaps2D CombinedSampler ConvexAssigner
        DynamicSoftLabelAssigner FakeRBboxOverlaps2D InstanceBalancedPosSampler IoUBalancedNegSampler
        MaxConvexIoUAssigner MaxIoUAssigner OHEMSampler PointAssigner PseudoSampler QBbox2HBboxOverlaps2D
        RBbox2HBboxOverlaps2D RBboxOverlaps2D RandomSampler RotatedATSSAssigner SASAssigner SimOTAAssigner
        TaskAlignedAssigner""",
    "losses": """BCConvexGIoULoss BalancedL1Loss BoundedIoULoss CIoULoss ConvexGIoULoss CrossEntropyLoss
        DIoULoss DistributionFocalLoss FocalLoss GDLoss GDLoss_v1 GIoULoss H2RBoxConsistencyLoss IoULoss
        KFLoss L1Loss QualityFocalLoss RotatedIoULoss SmoothFocalLoss SmoothL1Loss SpatialBorderLoss
        VarifocalLoss""",
    "pixels": "BatchFixedSizePad BatchSyncRandomResize DetDataPreprocessor Normalize Pad Resize",
}
STOCK = frozenset(" ".join(_GROUPS.values()).split())
NMS_KINDS = frozenset({"nms", "nms_quadri", "nms_rotated", "soft_nms"})


def unknown_types(config: Any) -> list[str]:
    """What in this plain data could make mmengine reach beyond the known classes."""
    MODELS.import_from_location()
    classes = STOCK.union(MODELS.module_dict, TASK_UTILS.module_dict)
    return sorted(set(_unknown(config, classes)))


def _unknown(node: Any, classes: frozenset[str], parent: Any = None) -> Iterator[str]:
    if isinstance(node, Mapping):
        for key, child in node.items():
            if key == "type":
                scope, dot, name = str(child).rpartition(".")
                known = child in tuple(NMS_KINDS) if parent == "nms" else name in classes
                if not (isinstance(child, str) and known and (scope in SCOPES or not dot)):
                    yield str(child)
            elif key in ("_scope_", "default_scope"):
                if child is not None and child not in SCOPES:
                    yield str(child)
            else:
                yield from _unknown(child, classes, key)
    elif isinstance(node, list | tuple):
        for child in node:
            if isinstance(child, str) and child in ("type", "_scope_"):  # `dict` takes pairs too.
                yield str(node)
            yield from _unknown(child, classes, parent)
