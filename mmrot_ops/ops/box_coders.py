"""The box coders of mmdet and mmrotate."""

import torch
from torch import Tensor

from ..reference import box_coders as plain
from ..reference.box_coders import BoxCoder
from .checks import check_tensor, coordinate_dtype
from .library import Op
from .samples import Arguments, horizontal, rotated, sample, uniform

# The rows of `priors` repeat along the other tensor.
_encode = Op("encode_boxes(Tensor priors, Tensor boxes, float[] coder) -> Tensor")
_decode = Op("decode_boxes(Tensor priors, Tensor deltas, float[] coder) -> Tensor")


def encode_boxes(priors: Tensor, boxes: Tensor, coder: BoxCoder) -> Tensor:
    """The deltas that lead from each prior to its box, as a stock coder's `encode` gives them.

    Args:
        priors: (N, k) for every image, or (B, N, k). They are points, horizontal or rotated boxes.
        boxes: (N, 4 or 5) or (B, N, 4 or 5).
        coder: a `mmrot_ops.ops.box_coders.BoxCoder`, which also settles the numbers of columns.

    Returns:
        (N, d) or (B, N, d), with no gradient.

    Example:
        >>> from mmrot_ops.ops.box_coders import BoxCoder
        >>> encode_boxes(torch.tensor([[0.0, 0, 4, 2]]), torch.tensor([[1.0, 0, 5, 2]]), BoxCoder("xywh"))
        tensor([[0.2500, 0.0000, 0.0000, 0.0000]])
    """
    return _by_rows(_encode, priors, "boxes", boxes, check_coder(coder).object_columns, coder)


def decode_boxes(priors: Tensor, deltas: Tensor, coder: BoxCoder) -> Tensor:
    """The boxes that the deltas make of their priors, as a stock coder's `decode` gives them.

    Args:
        priors: (N, k) for every image, or (B, N, k). They are constants.
        deltas: (N, d) or (B, N, d).
        coder: a `mmrot_ops.ops.box_coders.BoxCoder`, which also settles the numbers of columns.

    Returns:
        (N, 4 or 5) or (B, N, 4 or 5). They are differentiable in `deltas`, but for the kind `"midpoint"`.

    Example:
        >>> from mmrot_ops.ops.box_coders import BoxCoder
        >>> sides = torch.tensor([[1.0, 2, 5, 2, 0]])  # left, top, right, bottom, angle
        >>> decode_boxes(torch.tensor([[10.0, 10]]), sides, BoxCoder("distance_angle"))
        tensor([[12., 10.,  6.,  4.,  0.]])
    """
    boxes = _by_rows(_decode, priors, "deltas", deltas, check_coder(coder).delta_columns, coder)
    if coder.kind == "midpoint" and boxes.requires_grad:
        raise NotImplementedError("The midpoint coder has no gradient, as in mmrotate. Detach deltas")
    return boxes


def check_coder(coder: BoxCoder) -> BoxCoder:
    if not isinstance(coder, BoxCoder):
        raise TypeError(f"coder must be a mmrot_ops.ops.box_coders.BoxCoder, got {type(coder).__name__}")
    return coder


def check_priors(priors: Tensor, rows: Tensor, coder: BoxCoder) -> None:
    """One for each of `rows`, (N, ...) or (B, N, ...), or one list for the whole batch."""
    batched = rows.dim() > 2
    shared = not (batched and isinstance(priors, Tensor) and priors.dim() == 3)
    leading = rows.shape[int(batched and shared) : 1 + batched]
    check_tensor("priors", priors, (*leading, coder.prior_columns), like=rows)


def _by_rows(op: Op, priors: Tensor, name: str, rows: Tensor, columns: int, coder: BoxCoder) -> Tensor:
    batched = isinstance(rows, Tensor) and rows.dim() > 2
    check_tensor(name, rows, ("B", "N", columns) if batched else ("N", columns))
    check_priors(priors, rows, coder)
    dtype = coordinate_dtype(priors, rows)
    rows = rows.detach() if op is _encode else rows
    result = op(priors.detach().to(dtype).flatten(0, -2), rows.to(dtype).flatten(0, -2), coder.numbers)
    return result.unflatten(0, rows.shape[:-1])


def _repeated(priors: Tensor, rows: Tensor) -> Tensor:
    return priors[torch.arange(rows.shape[0], device=rows.device) % torch.sym_max(priors.shape[0], 1)]


@_encode.fake
def _(boxes: Tensor, coder: list[float]) -> Tensor:
    return boxes.new_empty(boxes.shape[0], BoxCoder.from_numbers(coder).delta_columns)


@_encode.plain
def _(priors: Tensor, boxes: Tensor, coder: list[float]) -> Tensor:
    return plain.encode_boxes(_repeated(priors, boxes), boxes, BoxCoder.from_numbers(coder))


@_decode.fake
def _(deltas: Tensor, coder: list[float]) -> Tensor:
    return deltas.new_empty(deltas.shape[0], BoxCoder.from_numbers(coder).box_columns)


@_decode.plain
def _(priors: Tensor, deltas: Tensor, coder: list[float]) -> Tensor:
    return plain.decode_boxes(_repeated(priors, deltas), deltas, BoxCoder.from_numbers(coder))


_decode.backward("deltas")

SAMPLE_CODER = BoxCoder(
    "xywht", stds=(0.1, 0.1, 0.2, 0.2, 0.1), angle_version="le90", edge_swap=True, proj_xy=True, clips=True
)


def sample_priors(count: int, coder: BoxCoder, scene: float = 60.0) -> Tensor:
    boxes = horizontal(count, scene) if coder.prior_columns == 4 else rotated(count, scene)
    return boxes[:, : coder.prior_columns]


def sample_deltas(coder: BoxCoder, *shape: int) -> Tensor:
    if coder.prior_columns == 2:
        return torch.cat([uniform(1, 20, *shape, 4), uniform(-4, 4, *shape, coder.delta_columns - 4)], -1)
    return uniform(-0.7, 0.7, *shape, coder.delta_columns) / torch.tensor(coder.stds)


@sample(encode_boxes, large=dict(count=21_824))
def _(count: int = 20, coder: BoxCoder = SAMPLE_CODER) -> Arguments:
    boxes = (rotated if coder.object_columns == 5 else horizontal)(2 * count).unflatten(0, (2, count))
    return dict(priors=sample_priors(count, coder), boxes=boxes, coder=coder)


@sample(decode_boxes, "deltas", large=dict(count=21_824))
def _(count: int = 20, coder: BoxCoder = SAMPLE_CODER, spread: float = 1.0) -> Arguments:
    return dict(
        priors=sample_priors(count, coder), deltas=spread * sample_deltas(coder, 2, count), coder=coder
    )
