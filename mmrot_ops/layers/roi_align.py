"""RoIAlign for horizontal and rotated RoIs."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from .. import ops
from ..ops.checks import check_choice, check_int
from ..ops.roi_align import PoolMode
from .roi_layer import RoILayer, accepts_old_names


class RoIAlign(RoILayer):
    """`ops.roi_align` as a layer. `use_torchvision` is accepted for mmcv's configs and changes nothing."""

    roi_columns = (5,)

    @accepts_old_names
    def __init__(
        self,
        output_size: int | Sequence[int],
        spatial_scale: float = 1.0,
        sampling_ratio: int = 0,
        pool_mode: PoolMode = "avg",
        aligned: bool = True,
        use_torchvision: bool = False,
    ) -> None:
        super().__init__(output_size, spatial_scale)
        check_choice("pool_mode", pool_mode, ("avg", "max"))
        self.sampling_ratio = sampling_ratio
        self.pool_mode = pool_mode
        self.aligned = aligned

    def forward(self, input: Tensor, rois: Tensor) -> Tensor:
        return ops.roi_align(input, rois, self.output_size, self.spatial_scale, **self.pyramid_options())

    def pyramid_options(self) -> dict[str, Any]:
        return {"sampling_ratio": self.sampling_ratio, "pool_mode": self.pool_mode, "aligned": self.aligned}


class RoIAlignRotated(RoILayer):
    """`ops.roi_align_rotated` as a layer. mmrotate's boxes need `clockwise=True`."""

    roi_columns = (6,)

    @accepts_old_names
    def __init__(
        self,
        output_size: int | Sequence[int],
        spatial_scale: float = 1.0,
        sampling_ratio: int = 0,
        aligned: bool = True,
        clockwise: bool = False,
    ) -> None:
        super().__init__(output_size, spatial_scale)
        self.sampling_ratio = sampling_ratio
        self.aligned = aligned
        self.clockwise = clockwise

    def forward(self, input: Tensor, rois: Tensor) -> Tensor:
        return ops.roi_align_rotated(
            input, rois, self.output_size, self.spatial_scale, **self.pyramid_options()
        )

    def pyramid_options(self) -> dict[str, Any]:
        return {"sampling_ratio": self.sampling_ratio, "aligned": self.aligned, "clockwise": self.clockwise}


class RiRoIAlignRotated(RoILayer):
    """`ops.riroi_align_rotated`, ReDet's rotation-invariant pooling, as a layer."""

    roi_columns = (6,)

    def __init__(
        self,
        out_size: int | Sequence[int],
        spatial_scale: float = 1.0,
        num_samples: int = 0,
        num_orientations: int = 8,
        clockwise: bool = False,
    ) -> None:
        super().__init__(out_size, spatial_scale)
        self.num_samples = num_samples
        self.num_orientations = check_int("num_orientations", num_orientations, 1)
        self.clockwise = clockwise

    @property
    def out_size(self) -> tuple[int, int]:
        return self.output_size

    def forward(self, features: Tensor, rois: Tensor) -> Tensor:
        return ops.riroi_align_rotated(
            features,
            rois,
            self.output_size,
            self.spatial_scale,
            self.num_samples,
            self.num_orientations,
            self.clockwise,
        )

    def pyramid_options(self) -> dict[str, Any]:
        return {
            "sampling_ratio": self.num_samples,
            "aligned": False,
            "clockwise": self.clockwise,
            "num_orientations": self.num_orientations,
        }
