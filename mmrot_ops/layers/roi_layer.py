"""What the RoI layers share."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from torch import Tensor, nn

from .. import ops
from ..ops.checks import check_number, check_pair

_OLD_NAMES = {"out_size": "output_size", "sample_num": "sampling_ratio"}


def accepts_old_names(init: Callable[..., None]) -> Callable[..., None]:
    """Let a constructor take `out_size` and `sample_num`, as mmrotate's configs spell them."""

    @functools.wraps(init)
    def renaming_init(*args: Any, **kwargs: Any) -> None:
        for old, new in _OLD_NAMES.items():
            if old in kwargs and new in kwargs:
                raise TypeError(f"Got both {new} and its old name {old}. Give one of them.")
        init(*args, **{_OLD_NAMES.get(name, name): value for name, value in kwargs.items()})

    return renaming_init


class RoILayer(nn.Module):
    """Pools RoIs from one feature map. A list of them, one for each level, pools from a pyramid."""

    roi_columns: ClassVar[tuple[int, ...]]
    """The widths of `rois` that the layer takes: 5 for horizontal, 6 for rotated."""

    def __init__(self, output_size: int | Sequence[int], spatial_scale: float) -> None:
        super().__init__()
        self.output_size = check_pair("output_size", output_size, 1)
        self.spatial_scale = float(check_number("spatial_scale", spatial_scale, positive=True))

    def pyramid_options(self) -> dict[str, Any]:
        """The arguments that make `pyramid_roi_align` sample as this layer does."""
        raise NotImplementedError

    @classmethod
    def pool_pyramid(
        cls, layers: Sequence[Any], features: Sequence[Tensor], rois: Tensor, levels: Tensor
    ) -> Tensor:
        """Pool RoI k as `layers[levels[k]]` would from `features[levels[k]]`."""
        return align_pyramid(layers, features, rois, levels)

    def extra_repr(self) -> str:
        settings = {k: v for k, v in vars(self).items() if not k.startswith("_") and k != "training"}
        return ", ".join(f"{name}={value!r}" for name, value in settings.items())


def align_pyramid(
    layers: Sequence[RoILayer],
    features: Sequence[Tensor],
    rois: Tensor,
    levels: Tensor,
    offset: Tensor | None = None,
) -> Tensor:
    scales = [layer.spatial_scale for layer in layers]
    first = layers[0]
    return ops.pyramid_roi_align(
        list(features), rois, levels, first.output_size, scales, offset=offset, **first.pyramid_options()
    )
