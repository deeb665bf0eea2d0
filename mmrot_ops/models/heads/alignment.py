"""Modules that align a feature pyramid with one rotated box for each pixel."""

import functools
from collections.abc import Sequence
from typing import Any, Literal

import torch
from mmdet.structures.bbox import get_box_tensor
from mmengine.model import BaseModule
from torch import Tensor, nn

from ... import ops
from ...layers import RotatedFeatureAlign
from ...ops.checks import check_int, check_tensor
from ...registry import MODELS


class _PyramidAlignment(BaseModule):
    def __init__(self, feat_channels: int, strides: Sequence[int]) -> None:
        super().__init__(init_cfg={"type": "Normal", "layer": "Conv2d", "std": 0.01})
        self.feat_channels = feat_channels
        self.strides = list(strides)

    def _align(self, level: int, features: Tensor, boxes: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Sequence[Tensor], anchors: Sequence[Sequence[Tensor]]) -> list[Tensor]:
        """Align each level of `x` with `anchors[image][level]`, (H·W, 5) boxes in image pixels."""
        if len(x) != len(self.strides):
            raise ValueError(f"x must have one map for each of strides={self.strides}, got {len(x)}")
        aligned = []
        for level, features in enumerate(x):
            check_tensor(f"x[{level}]", features, (len(anchors), self.feat_channels, "H", "W"))
            images, _, height, width = features.shape
            boxes = torch.stack([get_box_tensor(image[level]) for image in anchors]).flatten(1, -2)
            check_tensor(f"anchors of level {level}", boxes, (images, height * width, 5), like=features)
            aligned.append(self._align(level, features, boxes.detach().unflatten(1, (height, width))))
        return aligned


@MODELS.register_module()
class FeatureRefineModule(_PyramidAlignment):
    """R3Det's feature refinement. It replaces mmrotate's `FRM`.

    `box_order="xy"` samples at each box. `"yx"` samples at the transposed position, as `FRM` does, and is
    what weights trained with `FRM` need. Weights of one order refuse to load into the other.
    """

    # Only "xy" has the marker, so "yx" checkpoints and mmrotate's are interchangeable.
    MARKER = "trained_with_box_order_xy"

    def __init__(
        self,
        feat_channels: int,
        strides: Sequence[int],
        points: int = 1,
        box_order: Literal["xy", "yx"] = "xy",
    ) -> None:
        super().__init__(feat_channels, strides)
        self.box_order = box_order
        self.conv_5_1 = nn.Conv2d(feat_channels, feat_channels, (5, 1), padding=(2, 0))
        self.conv_1_5 = nn.Conv2d(feat_channels, feat_channels, (1, 5), padding=(0, 2))
        self.conv_1_1 = nn.Conv2d(feat_channels, feat_channels, 1)
        self.samplers = nn.ModuleList(RotatedFeatureAlign(1 / s, points, box_order) for s in strides)
        if box_order == "xy":
            self.register_buffer(self.MARKER, torch.ones((), dtype=torch.int64))

    def _align(self, level: int, features: Tensor, boxes: Tensor) -> Tensor:
        mixed = self.conv_5_1(self.conv_1_5(features)) + self.conv_1_1(features)
        return features + self.samplers[level](mixed, boxes)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        trained = "xy" if prefix + self.MARKER in state_dict else "yx"
        has_weights = any(key.startswith(f"{prefix}conv_") for key in state_dict)
        if has_weights and trained != self.box_order:
            # Raised here because mmengine only logs the errors that loading collects.
            raise RuntimeError(
                f"The weights of {prefix[:-1] or 'FeatureRefineModule'} were trained with "
                f"box_order='{trained}', but the module has box_order='{self.box_order}' (mmrotate's "
                "checkpoints are all 'yx'). In the config, set "
                f"frm_cfg=dict(type='mmrot_ops.FeatureRefineModule', box_order='{trained}', "
                f"feat_channels={self.feat_channels}, strides={self.strides})"
            )
        super()._load_from_state_dict(state_dict, prefix, *args)


@MODELS.register_module()
class OrientedAlignConv(_PyramidAlignment):
    """S2A-Net's alignment: a convolution whose taps are spread over each box, then a ReLU.

    It replaces mmrotate's `AlignConv`. `deform_groups` changes nothing, since all channels follow the box.
    With `per_level`, each level has its own weight, as in mmrotate 0.x.
    """

    def __init__(
        self,
        feat_channels: int,
        kernel_size: int,
        strides: Sequence[int],
        deform_groups: int = 1,
        per_level: bool = False,
    ) -> None:
        super().__init__(feat_channels, strides)
        if check_int("kernel_size", kernel_size, 1) % 2 == 0:
            raise ValueError(f"kernel_size must be odd, got {kernel_size}")
        self.kernel_size = kernel_size
        # Never called: they hold the weights, a shared one under AlignConv's key.
        conv = functools.partial(nn.Conv2d, feat_channels, feat_channels, kernel_size, bias=False)
        self.deform_conv = nn.ModuleList(conv() for _ in strides) if per_level else conv()

    def _align(self, level: int, features: Tensor, boxes: Tensor) -> Tensor:
        conv: Any = (
            self.deform_conv[level] if isinstance(self.deform_conv, nn.ModuleList) else self.deform_conv
        )
        return ops.oriented_align_conv(features, boxes, conv.weight, self.strides[level]).relu()
