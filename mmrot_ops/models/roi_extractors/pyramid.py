"""Pools RoIs from all levels of a feature pyramid at once."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models.roi_heads.roi_extractors import SingleRoIExtractor
from torch import Tensor, nn

from ...layers.roi_layer import RoILayer
from ...ops.checks import check_tensor, coordinate_dtype
from ...registry import MODELS

_OUR_LAYERS = "mmrot_ops.layers."


def _find_layer(name: str | type) -> type[RoILayer]:
    if isinstance(name, type) and name.__module__.startswith("mmcv.ops."):  # a pure-Python config's `type`
        name = name.__name__
    found = MODELS.get(name) if isinstance(name, str) else name
    if not (isinstance(found, type) and issubclass(found, RoILayer)):
        known = sorted(key for key, value in MODELS.module_dict.items() if issubclass(value, RoILayer))
        raise ValueError(f"roi_layer.type must be one of {known}, got {name!r}")
    return found


def _pools_as_it_is_called(layers: Sequence[RoILayer]) -> bool:
    """Whether `pool_pyramid` stands for calling each layer. It knows no subclass's `forward`, and no hook."""
    for layer in layers:
        if layer._forward_hooks or layer._forward_pre_hooks or "forward" in layer.__dict__:
            return False
        for kind in type(layer).__mro__:
            if kind.__module__.startswith(_OUR_LAYERS) or "pool_pyramid" in kind.__dict__:
                break
            if "forward" in kind.__dict__:
                return False
    return True


def _sizes(rois: Tensor) -> Tensor:
    return rois[:, 3:5] if rois.shape[1] == 6 else rois[:, 3:5] - rois[:, 1:3]


@MODELS.register_module()
class PyramidRoIExtractor(SingleRoIExtractor):
    """Replaces `SingleRoIExtractor` and `RotatedSingleRoIExtractor`, with one op call for all levels.

    A RoI of side `finest_scale` × 2^i or more goes to level i. Every level gets a gradient, even one with no
    RoIs, so distributed training needs no `find_unused_parameters`.
    """

    def build_roi_layers(self, layer_cfg: dict[str, Any], featmap_strides: Sequence[int]) -> nn.ModuleList:
        options = dict(layer_cfg)
        layer = _find_layer(options.pop("type"))
        return nn.ModuleList(layer(spatial_scale=1 / stride, **options) for stride in featmap_strides)

    def map_roi_levels(self, rois: Tensor, num_levels: int) -> Tensor:
        width, height = _sizes(rois).unbind(1)
        # The 1e-6 is mmdet's: it decides the level of a RoI whose side is exactly at a boundary.
        octave = torch.log2((width * height).sqrt() / self.finest_scale + 1e-6)
        return torch.where(octave > 0, octave, 0).clamp(max=num_levels - 1).long()

    def roi_rescale(self, rois: Tensor, scale_factor: float | Sequence[float]) -> Tensor:
        """Grow RoIs about their centres by one factor, or by (height factor, width factor)."""
        factors = scale_factor if isinstance(scale_factor, Sequence) else (scale_factor, scale_factor)
        width, height = _sizes(rois).unbind(1)
        sizes = torch.stack([width * factors[1], height * factors[0]], 1)
        if rois.shape[1] == 6:
            return torch.cat([rois[:, :3], sizes, rois[:, 5:]], 1)
        centres = (rois[:, 1:3] + rois[:, 3:5]) / 2
        return torch.cat([rois[:, :1], centres - sizes / 2, centres + sizes / 2], 1)

    def forward(
        self, feats: Sequence[Tensor], rois: Tensor, roi_scale_factor: float | Sequence[float] | None = None
    ) -> Tensor:
        """Pool (K, 5) horizontal or (K, 6) rotated `rois` into (K, out_channels, *output_size)."""
        if not 0 < len(feats) <= self.num_inputs:
            raise ValueError(
                f"feats must have one map for each of the strides {self.featmap_strides}, got {len(feats)}"
            )
        layers = [self.roi_layers[level] for level in range(len(feats))]
        check_tensor("feats[0]", feats[0], ("N", self.out_channels, "H", "W"))
        check_tensor("rois", rois, ("K", "5 or 6"), like=feats[0])
        if rois.shape[1] not in layers[0].roi_columns:
            raise ValueError(
                f"rois must have {' or '.join(map(str, layers[0].roi_columns))} columns for "
                f"{type(layers[0]).__name__}, got shape {tuple(rois.shape)}"
            )
        rois = rois.detach().to(coordinate_dtype(rois, feats[0]))
        levels = self.map_roi_levels(rois, len(feats))
        # The stock extractors do not rescale on a single level, and weights trained on them expect that.
        if roi_scale_factor is not None and len(feats) > 1:
            rois = self.roi_rescale(rois, roi_scale_factor)
        if _pools_as_it_is_called(layers):
            return layers[0].pool_pyramid(layers, feats, rois, levels)
        # Even a level with no RoIs is called, so that it gets a gradient.
        members = [(levels == level).nonzero()[:, 0] for level in range(len(feats))]
        pooled = [layer(feat, rois[own]) for layer, feat, own in zip(layers, feats, members, strict=True)]
        return torch.cat(pooled)[torch.cat(members).argsort()]
