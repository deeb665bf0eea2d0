"""Which priors of a padded batch take part in training."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmdet.models.task_modules.prior_generators import anchor_inside_flags
from mmdet.structures.bbox import get_box_type
from torch import Tensor

Size = tuple[int, ...]
_CACHED = 64  # masks of a byte for each prior


def valid_priors(
    generator: Any,
    maps: Sequence[Tensor],
    metas: Sequence[Mapping[str, Any]],
    priors: Tensor,
    allowed_border: float,
) -> Tensor:
    """(B, N) bool: the priors that lie on no padding and, unless `allowed_border` is negative, in the image.

    `priors` is the generator's own (N, K) from `grid_priors`, or (B, N, K) boxes that stand in their places.
    """
    sizes = tuple(tuple(level.shape[-2:]) for level in maps)
    masks = []
    for image, meta in enumerate(metas):
        mask = _off_the_padding(generator, sizes, tuple(meta["pad_shape"][:2]), priors.device)
        if allowed_border >= 0:
            inside, own = (_grid_inside, priors) if priors.dim() == 2 else (_inside, priors[image])
            mask = inside(own, mask, tuple(meta["img_shape"][:2]), allowed_border)
        masks.append(mask)
    return torch.stack(masks)


@functools.lru_cache(_CACHED)
def _off_the_padding(generator: Any, sizes: tuple[Size, ...], shape: Size, device: torch.device) -> Tensor:
    return torch.cat(generator.valid_flags(sizes, shape, device))


def _inside(priors: Tensor, valid: Tensor, shape: Size, border: float) -> Tensor:
    boxes = get_box_type("rbox")[1](priors, clone=False) if priors.shape[1] == 5 else priors
    return anchor_inside_flags(boxes, valid, shape, border)


# A tensor is a key by its identity, and both come from caches.
@functools.lru_cache(_CACHED)
def _grid_inside(priors: Tensor, valid: Tensor, shape: Size, border: float) -> Tensor:
    inside = _inside(priors, valid, shape, border)
    if not inside.any():
        raise ValueError(
            f"no anchor lies inside an image of size {shape}: use smaller anchors, or set "
            "train_cfg's allowed_border to -1"
        )
    return inside
