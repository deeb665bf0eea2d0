"""R3Det's feature alignment."""

from typing import Literal

from torch import Tensor, nn

from .. import ops
from ..ops.checks import check_choice


class RotatedFeatureAlign(nn.Module):
    """`ops.rotated_feature_align` as a layer."""

    def __init__(
        self, spatial_scale: float = 1 / 8, points: int = 1, box_order: Literal["xy", "yx"] = "xy"
    ) -> None:
        super().__init__()
        check_choice("points", points, (1, 5))
        check_choice("box_order", box_order, ("xy", "yx"))
        self.spatial_scale = spatial_scale
        self.points = points
        self.box_order = box_order

    def forward(self, features: Tensor, boxes: Tensor) -> Tensor:
        return ops.rotated_feature_align(features, boxes, self.spatial_scale, self.points, self.box_order)

    def extra_repr(self) -> str:
        return f"spatial_scale={self.spatial_scale}, points={self.points}, box_order={self.box_order!r}"
