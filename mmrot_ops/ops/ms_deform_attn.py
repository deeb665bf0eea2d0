"""Multi-scale deformable attention."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..reference.ms_deform_attn import ms_deform_attn as plain_attention
from .checks import INDICES, check_tensor, coordinate_dtype
from .library import Op
from .samples import Arguments, sample, uniform

_attend = Op(
    "ms_deform_attn(Tensor value, Tensor spatial_shapes, Tensor level_start_index, "
    "Tensor sampling_locations, Tensor attention_weights) -> Tensor"
)


def ms_deform_attn(
    value: Tensor,
    spatial_shapes: Tensor,
    level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
) -> Tensor:
    """For each head of each query, the weighted sum of P bilinear samples from each of L feature maps.

    Args:
        value: (N, K, heads, C). The K keys are the pixels of all the maps, each map row by row.
        spatial_shapes: (L, 2), each map's height and width. A map that does not lie among the keys raises
            on the CPU, and makes the result NaN on other devices.
        level_start_index: (L,), each map's first key.
        sampling_locations: (N, Q, heads, L, P, 2), as (x, y). (0, 0) and (1, 1) are a map's outer corners,
            and all beyond it is zero.
        attention_weights: (N, Q, heads, L, P).

    Returns:
        (N, Q, heads * C) in the dtype of `value`, differentiable in the three floating-point arguments.

    Example:
        >>> value, shapes = torch.tensor([2.0, 6.0]).view(1, 2, 1, 1), torch.tensor([[1, 2]])
        >>> middle, weight = torch.full((1, 1, 1, 1, 1, 2), 0.5), torch.ones(1, 1, 1, 1, 1)
        >>> ms_deform_attn(value, shapes, torch.tensor([0]), middle, weight)
        tensor([[[4.]]])
    """
    return _attend(*checked(value, spatial_shapes, level_start_index, sampling_locations, attention_weights))


def checked(
    value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
) -> list[Tensor]:
    """The arguments in the dtypes that the kernels take."""
    check_tensor("value", value, ("N", "K", "heads", "C"))
    check_tensor("spatial_shapes", shapes, ("L", 2), like=value, dtypes=INDICES)
    batch, heads, levels = value.shape[0], value.shape[2], shapes.shape[0]
    check_tensor("level_start_index", starts, (levels,), like=value, dtypes=INDICES)
    check_tensor("sampling_locations", locations, (batch, "Q", heads, levels, "P", 2), like=value)
    check_tensor("attention_weights", weights, locations.shape[:-1], like=value)
    dtype = coordinate_dtype(value)
    return [value, shapes.long(), starts.long(), locations.to(dtype), weights.to(dtype)]


def level_starts(spatial_shapes: Tensor) -> Tensor:
    """`level_start_index` for maps that follow one another."""
    sizes = spatial_shapes.prod(1)
    return sizes.cumsum(0) - sizes


@_attend.fake
def _(value: Tensor, sampling_locations: Tensor) -> Tensor:
    return value.new_empty(*sampling_locations.shape[:2], value.shape[2] * value.shape[3])


_attend.plain(plain_attention)
attend_backward = _attend.backward(
    "value", "sampling_locations", "attention_weights", flags="bool deterministic"
)

_ENCODER = dict(
    count=1, shapes=[(128, 128), (64, 64), (32, 32), (16, 16)], queries=21760, heads=8, channels=32, points=4
)


@sample(ms_deform_attn, "value", "sampling_locations", "attention_weights", large=_ENCODER)
def _(
    count: int = 2,
    shapes: Sequence[tuple[int, int]] = ((5, 7), (3, 2)),
    queries: int = 6,
    heads: int = 2,
    channels: int = 8,
    points: int = 3,
) -> Arguments:
    sizes = torch.tensor(shapes, dtype=torch.long).view(-1, 2)
    samples = count, queries, heads, len(shapes), points
    # A query looks within a few pixels of its own place, and the places run through the image row by row.
    side, place = max(round(queries**0.5), 1), torch.arange(queries)
    centres = (torch.stack([place % side, place // side], 1)[:, None, None, None] + 0.5) / side
    return dict(
        value=torch.randn(count, int(sizes.prod(1).sum()), heads, channels),
        spatial_shapes=sizes,
        level_start_index=level_starts(sizes),
        sampling_locations=centres + uniform(-3, 3, *samples, 2) / sizes.flip(1)[:, None].clamp(min=4),
        attention_weights=torch.rand(samples),
    )
