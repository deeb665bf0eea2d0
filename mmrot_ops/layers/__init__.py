"""`nn.Module` forms of the ops. They need torch alone."""

from .deform_roi_pool import DeformRoIPool, DeformRoIPoolPack, ModulatedDeformRoIPoolPack
from .roi_align import RiRoIAlignRotated, RoIAlign, RoIAlignRotated
from .rotated_feature_align import RotatedFeatureAlign

__all__ = [
    "DeformRoIPool",
    "DeformRoIPoolPack",
    "ModulatedDeformRoIPoolPack",
    "RiRoIAlignRotated",
    "RoIAlign",
    "RoIAlignRotated",
    "RotatedFeatureAlign",
]
