"""From a head's scores and deltas to its final boxes, for a whole batch and all levels."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..reference.box_coders import BoxCoder
from ..reference.detect_boxes import detect_boxes as plain_detect_boxes
from ..reference.detect_boxes import result_rows
from .box_coders import SAMPLE_CODER, check_coder, check_priors, sample_deltas, sample_priors
from .checks import INDICES, check_int, check_number, check_tensor, coordinate_dtype
from .library import Op
from .samples import Arguments, sample, uniform

MAX_LEVELS = 16

_detect = Op(
    "detect_boxes(Tensor scores, Tensor deltas, Tensor priors, Tensor images, Tensor? score_factors, "
    "Tensor? counts, float[] coder, SymInt[] level_sizes, float iou_threshold, float score_threshold, "
    "int top_k, float min_size, int max_count, bool rescale, bool class_agnostic, bool proposals) "
    "-> (Tensor, Tensor, Tensor, Tensor)"
)


def detect_boxes(
    scores: Tensor,
    deltas: Tensor,
    priors: Tensor,
    images: Tensor,
    coder: BoxCoder,
    iou_threshold: float,
    score_threshold: float | None = None,
    level_sizes: Sequence[int] | None = None,
    top_k: int = -1,
    min_size: float = -1,
    max_count: int = -1,
    score_factors: Tensor | None = None,
    counts: Tensor | None = None,
    rescale: bool = False,
    class_agnostic: bool = False,
    proposals: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Threshold, top-k, decoding, a filter by size and NMS, as mmdet's heads do them. It never waits.

    Each class of each prior is a candidate. Scores are ranked as float32, and the earlier wins a tie.

    Args:
        scores: (B, N, C), after the activation.
        deltas: (B, N, d), or (B, N, C, d) with a box for each class.
        priors: (N, k) for every image, or (B, N, k).
        images: (B, 4): the height and width that `coder.clips` goes by, and the x and y factors of `rescale`.
        coder: a `mmrot_ops.ops.box_coders.BoxCoder`.
        iou_threshold: A box is suppressed by a better one of its class that overlaps it by more than this.
        score_threshold: A candidate must score more than this. NaN never does.
        level_sizes: The rows of each of up to 16 levels. By default all are one level.
        top_k: If positive, only so many candidates of each level go on.
        min_size: Unless negative, both sides must be longer than this, after rescaling.
        max_count: If positive, only so many boxes of each image come out.
        score_factors: (B, N), such as centerness. They multiply the scores after top-k.
        counts: (B,), how many of the N rows each image uses.
        rescale: Multiply the boxes by the factors in `images`, before NMS.
        class_agnostic: Any box may suppress any other.
        proposals: As in an RPN, NMS goes by level and not by class, and by the horizontal box around each.

    Returns:
        Boxes (B, K, 4 or 5), scores (B, K) and labels (B, K), best first; and (B,), how many of those rows
        are detections. The others are zeros. K is the most that the arguments allow. There is no gradient.

    Example:
        >>> from mmrot_ops.ops.box_coders import BoxCoder
        >>> priors = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 5], [9, 9, 12, 12]])
        >>> scores, deltas = torch.tensor([[[0.5], [0.75], [0.25]]]), torch.zeros(1, 3, 4)
        >>> detect_boxes(scores, deltas, priors, torch.ones(1, 4), BoxCoder("xywh"), 0.5)[1::2]
        (tensor([[0.7500, 0.2500, 0.0000]]), tensor([2]))
    """
    check_tensor("scores", scores, ("B", "N", "C"))
    batch, rows, classes = scores.shape
    per_class = [classes] if isinstance(deltas, Tensor) and deltas.dim() == 4 else []
    check_tensor("deltas", deltas, (batch, rows, *per_class, check_coder(coder).delta_columns), like=scores)
    check_priors(priors, scores, coder)
    check_tensor("images", images, (batch, 4), like=scores)
    if score_factors is not None:
        check_tensor("score_factors", score_factors, (batch, rows), like=scores)
    if counts is not None:
        check_tensor("counts", counts, (batch,), like=scores, dtypes=INDICES)
    if not isinstance(level_sizes, Sequence | None):
        raise TypeError(f"level_sizes must be a list of integers, got {level_sizes!r}")
    sizes = [rows] if level_sizes is None else [check_int("level_sizes", size, 0) for size in level_sizes]
    if sum(sizes) != rows or len(sizes) > MAX_LEVELS:
        raise ValueError(f"level_sizes must be up to {MAX_LEVELS} numbers that add up to {rows}, got {sizes}")
    if check_number("iou_threshold", iou_threshold) < 0:
        raise ValueError(f"iou_threshold must not be negative, got {iou_threshold}")

    dtype = coordinate_dtype(scores, deltas, priors)
    return _detect(
        scores.detach().to(dtype),
        (deltas if per_class else deltas[:, :, None]).detach().to(dtype),
        (priors if priors.dim() == 3 else priors[None]).detach().to(dtype),
        images.detach().to(dtype),
        None if score_factors is None else score_factors.detach().to(dtype),
        None if counts is None else counts.long(),
        coder.numbers,
        sizes,
        iou_threshold + 0.0,
        -math.inf if score_threshold is None else check_number("score_threshold", score_threshold),
        check_int("top_k", top_k, -1),
        check_number("min_size", min_size),
        check_int("max_count", max_count, -1),
        bool(rescale),
        bool(class_agnostic),
        bool(proposals),
    )


class _Options(NamedTuple):
    iou_threshold: float
    score_threshold: float
    level_sizes: list[int]
    top_k: int
    min_size: float
    max_count: int
    score_factors: Tensor | None
    counts: Tensor | None
    rescale: bool
    class_agnostic: bool
    proposals: bool


@_detect.fake
def _(scores: Tensor, coder: list[float], options: _Options) -> tuple[Tensor, ...]:
    batch, _, classes = scores.shape
    room = result_rows(options.level_sizes, classes, options.top_k, options.max_count)
    return (
        scores.new_empty(batch, room, BoxCoder.from_numbers(coder).box_columns),
        scores.new_empty(batch, room),
        scores.new_empty(batch, room, dtype=torch.int64),
        scores.new_empty(batch, dtype=torch.int64),
    )


@_detect.plain
def _(
    scores: Tensor, deltas: Tensor, priors: Tensor, images: Tensor, coder: list[float], options: _Options
) -> tuple[Tensor, ...]:
    return plain_detect_boxes(scores, deltas, priors, images, BoxCoder.from_numbers(coder), *options)


@sample(detect_boxes, large=dict(count=21_824, classes=15, scene=1024.0, top_k=2000, max_count=2000))
def _(
    count: int = 60,
    classes: int = 3,
    scene: float = 60.0,
    coder: BoxCoder = SAMPLE_CODER,
    per_class: bool = False,
    **options: object,
) -> Arguments:
    return (
        dict(
            scores=uniform(0, 1, 2, count, classes) ** 4,
            deltas=sample_deltas(coder, 2, count, *[classes] * per_class),
            priors=sample_priors(count, coder, scene),
            images=torch.tensor([[scene, scene, 1, 1], [0.8 * scene, 0.9 * scene, 0.5, 0.75]]),
            coder=coder,
            iou_threshold=0.3,
            score_threshold=0.05,
            level_sizes=[count - count // 4, count // 4],
            top_k=40,
            max_count=50,
            rescale=True,
        )
        | options
    )
