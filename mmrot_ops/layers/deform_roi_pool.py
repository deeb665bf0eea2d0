"""Deformable RoI pooling, for horizontal RoIs and for rotated, clockwise ones."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .. import ops
from ..ops.checks import check_int, check_tensor
from .roi_layer import RoILayer, align_pyramid


class DeformRoIPool(RoILayer):
    """`ops.deform_roi_pool` as a layer."""

    roi_columns = (5, 6)

    def __init__(
        self,
        output_size: int | Sequence[int],
        spatial_scale: float = 1.0,
        sampling_ratio: int = 0,
        gamma: float = 0.1,
    ) -> None:
        super().__init__(output_size, spatial_scale)
        self.sampling_ratio = sampling_ratio
        self.gamma = gamma

    def forward(self, input: Tensor, rois: Tensor, offset: Tensor | None = None) -> Tensor:
        return ops.deform_roi_pool(
            input, rois, offset, self.output_size, self.spatial_scale, self.sampling_ratio, self.gamma
        )

    def pyramid_options(self) -> dict[str, Any]:
        return {"sampling_ratio": self.sampling_ratio, "gamma": self.gamma, "clockwise": True}


def _zero_linear(in_features: int, out_features: int) -> nn.Linear:
    linear = nn.Linear(in_features, out_features)
    nn.init.zeros_(linear.weight)
    nn.init.zeros_(linear.bias)
    return linear


class DeformRoIPoolPack(DeformRoIPool):
    """Pools once, predicts an offset for each bin from the result, and pools again with the offsets."""

    def __init__(
        self,
        output_size: int | Sequence[int],
        output_channels: int,
        deform_fc_channels: int = 1024,
        spatial_scale: float = 1.0,
        sampling_ratio: int = 0,
        gamma: float = 0.1,
    ) -> None:
        super().__init__(output_size, spatial_scale, sampling_ratio, gamma)
        self.output_channels = check_int("output_channels", output_channels, 1)
        self.deform_fc_channels = check_int("deform_fc_channels", deform_fc_channels, 1)
        self._init_layers(self.output_size[0] * self.output_size[1], deform_fc_channels)

    def _init_layers(self, bins: int, width: int) -> None:
        self.offset_fc = nn.Sequential(
            nn.Linear(bins * self.output_channels, width),
            nn.ReLU(inplace=True),
            nn.Linear(width, width),
            nn.ReLU(inplace=True),
            _zero_linear(width, 2 * bins),
        )

    def _predict(self, pooled: Tensor) -> Tensor:
        """The deformation of each bin, (K, 2, Ph, Pw). A subclass may append channels for `_weigh`."""
        return self.offset_fc(pooled.flatten(1)).unflatten(1, (2, *self.output_size))

    @staticmethod
    def _weigh(pooled: Tensor, deformation: Tensor) -> Tensor:
        return pooled

    def forward(self, input: Tensor, rois: Tensor) -> Tensor:  # type: ignore[override]
        check_tensor("input", input, ("N", self.output_channels, "H", "W"))
        deformation = self._predict(super().forward(input, rois))
        return self._weigh(super().forward(input, rois, deformation[:, :2]), deformation)

    @classmethod
    def pool_pyramid(
        cls, layers: Sequence[Any], features: Sequence[Tensor], rois: Tensor, levels: Tensor
    ) -> Tensor:
        check_tensor("features[0]", features[0], ("N", layers[0].output_channels, "H", "W"))
        if torch.compiler.is_compiling():
            # A graph cannot split RoIs by level, so each level predicts for all and keeps its own.
            pooled = align_pyramid(layers, features, rois, levels)
            deformation = layers[0]._predict(pooled)
            for level in range(1, len(layers)):
                own = (levels == level).view(-1, 1, 1, 1)
                deformation = torch.where(own, layers[level]._predict(pooled), deformation)
        else:
            # Pooled in level order, each level's RoIs are a slice and need no copy.
            sorted_levels, order = levels.sort(stable=True)
            counts = levels.bincount(minlength=len(layers)).tolist()
            parts = align_pyramid(layers, features, rois[order], sorted_levels).split(counts)
            deformation = torch.cat([layer._predict(part) for layer, part in zip(layers, parts, strict=True)])
            deformation = deformation.index_select(0, order.argsort())
        return cls._weigh(align_pyramid(layers, features, rois, levels, deformation[:, :2]), deformation)


class ModulatedDeformRoIPoolPack(DeformRoIPoolPack):
    """A `DeformRoIPoolPack` that also predicts a weight between 0 and 1 for each bin."""

    def _init_layers(self, bins: int, width: int) -> None:
        super()._init_layers(bins, width)
        self.mask_fc = nn.Sequential(
            nn.Linear(bins * self.output_channels, width),
            nn.ReLU(inplace=True),
            _zero_linear(width, bins),
            nn.Sigmoid(),
        )

    def _predict(self, pooled: Tensor) -> Tensor:
        flat = pooled.flatten(1)
        return torch.cat([self.offset_fc(flat), self.mask_fc(flat)], 1).unflatten(1, (3, *self.output_size))

    @staticmethod
    def _weigh(pooled: Tensor, deformation: Tensor) -> Tensor:
        return pooled * deformation[:, 2:]
