"""What each prior of a batch is to learn: assigned by IoU, sampled at random and encoded."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.utils._pytree import _register_namedtuple

from ..reference.box_coders import BoxCoder
from ..reference.training_targets import IoURule, Sampling, Targets, draw_seeds, new_targets, sample_rows
from ..reference.training_targets import training_targets as plain_targets
from .checks import INDICES, check_counts, check_int, check_number, check_tensor, coordinate_dtype
from .library import Op
from .samples import Arguments, rotated, sample

_targets = Op(
    "training_targets(Tensor priors, Tensor boxes, Tensor labels, int[] counts, Tensor compared_priors, "
    "Tensor compared_boxes, Tensor? valid, Tensor ignored, int[] ignored_counts, Tensor? boxes_as_priors, "
    "Tensor? seeds, float[] rule, float[] sampling, float[] coder, int background, float pos_weight) "
    "-> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)"
)
_register_namedtuple(Targets, serialized_type_name="mmrot_ops.Targets")  # for torch.export.save


def training_targets(
    priors: Tensor,
    boxes: Tensor,
    labels: Tensor,
    counts: Sequence[int],
    background: int,
    rule: IoURule,
    coder: BoxCoder | None = None,
    sampling: Sampling | None = None,
    seeds: Tensor | None = None,
    *,
    pos_weight: float = 1.0,
    valid: Tensor | None = None,
    ignored: Tensor | None = None,
    ignored_counts: Sequence[int] | None = None,
    compared_priors: Tensor | None = None,
    compared_boxes: Tensor | None = None,
    boxes_as_priors: Tensor | None = None,
) -> Targets:
    """Assign, sample and encode a whole batch. No size depends on the data, so the host never waits.

    Args:
        priors: (N, K) for all images, or (B, N, K): horizontal boxes (x1, y1, x2, y2) or rotated ones
            (cx, cy, w, h, angle).
        boxes: (G, 4) or (G, 5), the ground truth of one image after another.
        labels: (G,), their classes.
        counts: How many boxes each of the B images has.
        background: The label of a row that is not positive.
        rule: Which priors are positive and which negative.
        coder: Encodes a positive row's box. Without one the box itself is the target.
        sampling: Draws at most so many rows from each image, uniformly: positives, then negatives, then
            padding. Without it every prior has a row.
        pos_weight: The weight of a positive row.
        valid: (B, N) bool. A prior that is not valid takes no part.
        ignored: Regions for `rule.ignore_iof_thr`, with the columns of the compared boxes.
        ignored_counts: How many of those each image has.
        compared_priors: What the IoU is taken of, in place of `priors`.
        compared_boxes: The same for `boxes`, such as the horizontal boxes around them.
        boxes_as_priors: (G, K). The sample also draws from these, each a positive of its own box.
        seeds: (B, 2) int64, which decide the sample. By default they come from torch's generator.

    Returns:
        A named tuple of `labels`, `weights`, `boxes`, `positive`, `counts`, `indices` and `priors`.

    Example:
        >>> from mmrot_ops.ops.training_targets import BoxCoder, IoURule
        >>> priors, boxes = torch.tensor([[0.0, 0, 8, 8], [20, 0, 28, 8]]), torch.tensor([[2.0, 0, 10, 8]])
        >>> labels, rule = torch.tensor([3]), IoURule(0.5, 0.4)
        >>> found = training_targets(priors, boxes, labels, [1], 9, rule, BoxCoder("xywh"))
        >>> found.labels.tolist(), found.boxes[0, 0].tolist()
        ([[3, 9]], [0.25, 0.0, 0.0, 0.0])
    """
    for name, value, kind in (
        ("rule", rule, IoURule),
        ("coder", coder, BoxCoder),
        ("sampling", sampling, Sampling),
    ):
        if not isinstance(value, kind) and (value is not None or kind is IoURule):
            raise TypeError(f"{name} must be an instance of {kind.__name__}, got {type(value).__name__}")
    check_tensor("boxes", boxes, ("G", coder.object_columns if coder else "4 or 5"))
    check_counts("counts", counts, None, boxes.shape[0])
    images, count = len(counts), boxes.shape[0]
    check_tensor("labels", labels, (count,), like=boxes, dtypes=INDICES)
    lists = (images, "N") if isinstance(priors, Tensor) and priors.dim() == 3 else ("N",)
    check_tensor("priors", priors, (*lists, coder.prior_columns if coder else "4 or 5"), like=boxes)
    dtype = coordinate_dtype(priors, boxes)
    compared_priors = priors if compared_priors is None else compared_priors
    compared_boxes = boxes if compared_boxes is None else compared_boxes
    check_tensor("compared_priors", compared_priors, (*priors.shape[:-1], "4 or 5"), like=boxes)
    for name, tensor in (("priors", priors), ("boxes", boxes), ("compared_priors", compared_priors)):
        if tensor.shape[-1] not in (4, 5):
            raise ValueError(f"{name} must have 4 or 5 columns, got shape {tuple(tensor.shape)}")
    columns = compared_priors.shape[-1]
    check_tensor("compared_boxes, or else boxes,", compared_boxes, (count, columns), like=boxes)
    if valid is not None:
        check_tensor("valid", valid, (images, priors.shape[-2]), like=boxes, dtypes=[torch.bool])
    if ignored is not None:
        check_tensor("ignored", ignored, ("R", columns), like=boxes)
        check_counts(
            "ignored_counts", () if ignored_counts is None else ignored_counts, images, ignored.shape[0]
        )
    if ignored is None or rule.ignore_iof_thr <= 0:
        ignored, ignored_counts = compared_boxes[:0], [0] * images
    if sampling is None and not (boxes_as_priors is None and seeds is None):
        raise ValueError("boxes_as_priors and seeds need sampling")
    if boxes_as_priors is not None:
        check_tensor("boxes_as_priors", boxes_as_priors, (count, priors.shape[-1]), like=boxes)
        boxes_as_priors = boxes_as_priors.detach().to(dtype)
    if seeds is not None:
        check_tensor("seeds", seeds, (images, 2), like=boxes, dtypes=[torch.int64])
    elif sampling is not None:
        seeds = draw_seeds(images, boxes.device)
    if priors.dim() == 2:
        priors, compared_priors = priors[None], compared_priors[None]

    priors, boxes, compared_priors, compared_boxes, ignored = (
        tensor.detach().to(dtype) for tensor in (priors, boxes, compared_priors, compared_boxes, ignored)
    )
    found = _targets(
        *(priors, boxes, labels.long(), list(counts), compared_priors, compared_boxes, valid),
        *(ignored, list(ignored_counts or ()), boxes_as_priors, seeds),
        *(option.numbers if option else [] for option in (rule, sampling, coder)),
        check_int("background", background, -(2**31)),
        check_number("pos_weight", pos_weight),
    )
    return Targets(*found)


def _sampling(numbers: Sequence[float]) -> Sampling | None:
    return Sampling(int(numbers[0]), int(numbers[1]), numbers[2]) if numbers else None


def _coder(numbers: Sequence[float]) -> BoxCoder | None:
    return BoxCoder.from_numbers(numbers) if numbers else None


@_targets.fake
def _(
    priors: Tensor,
    boxes: Tensor,
    counts: list[int],
    boxes_as_priors: Tensor | None,
    sampling: list[float],
    coder: list[float],
) -> tuple[Tensor, ...]:
    rows = sample_rows(_sampling(sampling), priors.shape[1], counts, boxes_as_priors is not None)
    return tuple(new_targets(priors, boxes, len(counts), rows, _coder(coder), bool(sampling)))


@_targets.plain
def _(
    priors: Tensor,
    boxes: Tensor,
    labels: Tensor,
    counts: list[int],
    compared_priors: Tensor,
    compared_boxes: Tensor,
    valid: Tensor | None,
    ignored: Tensor,
    ignored_counts: list[int],
    boxes_as_priors: Tensor | None,
    seeds: Tensor | None,
    rule: list[float],
    sampling: list[float],
    coder: list[float],
    background: int,
    pos_weight: float,
) -> tuple[Tensor, ...]:
    found = plain_targets(
        priors,
        boxes,
        labels,
        counts,
        background,
        IoURule.from_numbers(rule),
        _coder(coder),
        _sampling(sampling),
        pos_weight=pos_weight,
        valid=valid,
        ignored=ignored,
        ignored_counts=ignored_counts,
        compared_priors=compared_priors,
        compared_boxes=compared_boxes,
        boxes_as_priors=boxes_as_priors,
        seeds=seeds,
    )
    return tuple(found)


@sample(training_targets, large=dict(count=200_000, counts=(120, 80), scene=1024.0, drawn=256))
def _(
    count: int = 150,
    counts: Sequence[int] = (7, 0, 5),
    drawn: int | None = 24,
    shapes: Callable[..., Tensor] = rotated,
    scene: float = 100.0,
    **options: object,
) -> Arguments:
    # The sizes are close, so no box lies inside two different priors by chance.
    priors, boxes = shapes(count + sum(counts), scene, low=20.0, high=24.0).split([count, sum(counts)])
    arguments: Arguments = dict(priors=priors, boxes=boxes, labels=torch.randint(9, (len(boxes),)))
    arguments |= dict(counts=counts, background=9, rule=IoURule(0.45, 0.2, min_pos_iou=0.1))
    arguments |= dict(coder=BoxCoder("xywht" if priors.shape[1] == 5 else "xywh"))
    if drawn is not None:
        arguments |= dict(sampling=Sampling(drawn, drawn // 4), seeds=draw_seeds(len(counts), priors.device))
    return arguments | options
