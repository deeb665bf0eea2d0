"""Every workload. A name ends in `-x10` for ten times the usual size, and in `-small` for a tiny call.

It starts with `amp-` for mixed precision, and with `nhwc-` for channels-last maps.
"""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from .. import ops
from ..ops.samples import SAMPLES, Sample
from . import agreement, inputs, peers
from .workload import Arguments, Peer, Workload, copy_results, sort_scores

BOTH_WAYS = "forward and backward"
GPU_ONLY: dict[str, Any] = dict(devices=("cuda",))
CPU_ONLY: dict[str, Any] = dict(devices=("cpu",))


def ours(name: str, **keywords: Any) -> Callable[[], partial]:
    return lambda: partial(getattr(ops, name), **keywords)


def sampled(op: str, count: int | None = None) -> Arguments:
    """The op's own large sample, in the order of its parameters."""
    sample = SAMPLES[op]
    arguments = sample.arguments("cpu", **{**sample.large, **({"count": count} if count else {})})
    for tensor in sample.leaves(arguments):
        tensor.requires_grad_()
    call = inspect.signature(sample.op).bind(**arguments)
    call.apply_defaults()
    return call.args


def rotated_overlaps() -> Iterator[Workload]:
    def row(name: str, title: str, make: Callable[[], Arguments], rivals: list[Peer]) -> Workload:
        check = agreement.overlaps("box_iou_rotated")
        return Workload(name, f"rotated IoU, {title}", make, ours("box_iou_rotated"), rivals, check)

    mmcv = peers.mmcv("box_iou_rotated")
    vision = peers.torchvision("box_iou", dict(fmt="cxcywhr"), convert=peers.to_degrees)
    usual = [mmcv, vision, peers.powerboxes(peers.powerboxes_iou)]
    tenfold = [replace(mmcv, cpu_slice=25), replace(vision, cpu_slice=10)]

    def to_anchors(count: int) -> Callable[[], Arguments]:
        return lambda: (inputs.boxes(count), inputs.anchors())

    def piled(count: int, others: int) -> Callable[[], Arguments]:
        return lambda: (inputs.pile(count), inputs.pile(others))

    yield row("iou-anchors", "100 boxes × 21,824 anchors", to_anchors(100), usual)
    yield row("iou-anchors-x10", "1,000 boxes × 21,824 anchors", to_anchors(1000), tenfold)
    yield row("iou-pile", "1,000 × 1,000, all overlapping", piled(1000, 1000), usual)
    yield row("iou-pile-x10", "10,000 × 1,000, all overlapping", piled(10_000, 1000), tenfold)
    yield row("iou-small", "10 × 10", piled(10, 10), [mmcv, vision])


def suppression() -> Iterator[Workload]:
    def row(
        name: str, count: int, *rivals: Peer, kind: str = "in clusters", layout: Any = inputs.clusters
    ) -> Workload:
        return Workload(
            name,
            f"rotated NMS, {count:,} boxes {kind}",
            lambda: (layout(count), inputs.scores(count), 0.1),
            ours("nms_rotated"),
            rivals,
            agreement.survivors("box_iou_rotated"),
            sort_scores,
        )

    mmcv, tree = partial(peers.mmcv, "nms_rotated"), peers.powerboxes(peers.powerboxes_nms)
    yield row("nms-rotated", 2000, mmcv(), tree)
    yield row("nms-rotated-x10", 20_000, mmcv(), tree)
    yield row("nms-rotated-x100", 200_000)
    yield row("nms-rotated-small", 10, mmcv())
    for name, kind, layout in [
        ("pile", "in one pile", inputs.pile),
        ("huge", "of which 1% are huge", inputs.huge_among_small),
        ("diagonals", "as thin diagonals", inputs.diagonals),
        ("classes", "with class offsets", inputs.class_offsets),
    ]:
        yield row(f"nms-{name}", 2000, mmcv(), kind=kind, layout=layout)
        yield row(f"nms-{name}-x10", 20_000, mmcv(**GPU_ONLY), kind=kind, layout=layout)

    def shaped(count: int, shape: Callable[[Tensor], Tensor], threshold: float) -> Arguments:
        return shape(inputs.clusters(count)), inputs.scores(count), threshold

    def horizontal_nms(count: int, *rivals: Peer, suffix: str = "") -> Workload:
        make = partial(shaped, count, inputs.horizontal, 0.7)
        title = f"horizontal NMS, {count:,} boxes"
        return Workload(f"nms-horizontal{suffix}", title, make, ours("nms"), rivals, floor=sort_scores)

    rivals = peers.mmcv("nms"), Peer("torchvision", peers.torchvision_nms)
    yield horizontal_nms(2000, *rivals)
    yield horizontal_nms(20_000, *rivals, suffix="-x10")
    yield horizontal_nms(10, *rivals, suffix="-small")
    for suffix, count in [("", 2000), ("-x10", 20_000)]:
        yield Workload(
            f"nms-quadri{suffix}",
            f"quadrilateral NMS, {count:,} boxes",
            partial(shaped, count, inputs.quadrilaterals, 0.1),
            ours("nms_quadri"),
            [peers.mmcv("nms_quadri", **GPU_ONLY if suffix else {})],
            agreement.survivors("box_iou_quadri"),
            sort_scores,
        )
        yield Workload(
            f"nms-soft{suffix}",
            f"soft NMS, {count:,} boxes",
            partial(shaped, count, inputs.horizontal, 0.3),
            ours("soft_nms"),
            [peers.mmcv("soft_nms")],
            agreement.selections,
            sort_scores,
            **CPU_ONLY,
        )


def pooling() -> Iterator[Workload]:
    def pooled(
        count: int,
        *tail: Any,
        backward: bool = True,
        rotated: bool = True,
        last: bool = False,
        side: int = 256,
    ) -> Callable[[], Arguments]:
        def make() -> Arguments:
            layout = torch.channels_last if last else torch.contiguous_format
            features = inputs.features(2, 256, side, side).contiguous(memory_format=layout)
            return (
                features.requires_grad_(backward),
                inputs.rois(count, rotated=rotated),
                7,
                side / 1024,
                2,
                *tail,
            )

        return make

    def rotated_row(name: str, title: str, make: Callable[[], Arguments], **options: Any) -> Workload:
        rivals = [peers.mmcv("roi_align_rotated", **options)]
        return Workload(
            f"roi-rotated-{name}", f"RoIAlignRotated, {title}", make, ours("roi_align_rotated"), rivals
        )

    def rotated(count: int, **options: Any) -> Callable[[], Arguments]:
        return pooled(count, True, True, **options)

    yield rotated_row("forward", "1,024 RoIs, forward", rotated(1024, backward=False))
    yield rotated_row(
        "channels-last", "1,024 RoIs, forward, channels-last", rotated(1024, backward=False, last=True)
    )
    yield rotated_row("backward", f"1,024 RoIs, {BOTH_WAYS}", rotated(1024))
    yield rotated_row("forward-100", "100 RoIs, forward", rotated(100, backward=False), **GPU_ONLY)
    yield rotated_row("backward-100", f"100 RoIs, {BOTH_WAYS}", rotated(100), **GPU_ONLY)
    yield rotated_row("forward-x10", "10,240 RoIs, forward", rotated(10_240, backward=False))
    yield rotated_row("backward-x10", f"10,240 RoIs, {BOTH_WAYS}", rotated(10_240), **GPU_ONLY)
    yield rotated_row("small", "8 RoIs on a 32² map, forward", rotated(8, backward=False, side=32))

    def masks() -> Arguments:
        rois = inputs.rois(64, batch=64, rotated=False, largest=400)
        return inputs.features(64, 1, 1024, 1024).sign(), rois, 28, 1.0, 0, "avg", True

    yield Workload(
        "roi-masks", "RoIAlign of 64 masks, forward", masks, ours("roi_align"), [peers.mmcv("roi_align")]
    )

    def deformed(count: int, rotated: bool = False) -> Arguments:
        features, rois, *tail = pooled(count, rotated=rotated)()
        return features, rois, inputs.uniform(-1, 1, count, 2, 7, 7).requires_grad_(), *tail, 0.1

    def undeformed(features: Tensor, rois: Tensor, offset: Tensor, *tail: Any) -> Arguments:
        return features, rois, *tail[:3], True

    def pyramid(count: int) -> Arguments:
        maps = [inputs.features(2, 256, 256 >> level, 256 >> level).requires_grad_() for level in range(4)]
        rois = inputs.rois(count, largest=640)
        levels = ((rois[:, 3] * rois[:, 4]).sqrt() / 56).log2().clamp(0, 3).long()
        return maps, rois, levels, 7, [1 / 4, 1 / 8, 1 / 16, 1 / 32], 2

    for suffix, count in [("", 1024), ("-x10", 10_240)]:
        title = f"{count:,} RoIs, {BOTH_WAYS}"
        # At ten times the size each peer would take 20 s on a CPU.
        where = GPU_ONLY if suffix else {}
        yield Workload(
            f"roi-horizontal{suffix}",
            f"RoIAlign, {title}",
            pooled(count, "avg", True, rotated=False),
            ours("roi_align"),
            [
                peers.mmcv("roi_align", **where),
                peers.torchvision("roi_align", convert=lambda *a: (*a[:5], True), **where),
            ],
        )
        yield Workload(
            f"roi-deformable{suffix}",
            f"deformable RoI pool, {title}",
            partial(deformed, count),
            ours("deform_roi_pool"),
            [
                peers.mmcv("deform_roi_pool", **GPU_ONLY),
                peers.torchvision(
                    "roi_align",
                    name="torchvision's plain RoIAlign",
                    convert=undeformed,
                    same_work=False,
                    **where,
                ),
            ],
            # mmcv's gradient of the offsets is also wrong within a pixel of the map's border.
            agreement.all_but(0.005),
        )
        yield Workload(
            f"roi-invariant{suffix}",
            f"RiRoIAlignRotated, {title}",
            pooled(count, 8, True),
            ours("riroi_align_rotated"),
            [
                peers.mmcv("riroi_align_rotated", **GPU_ONLY),
                peers.mmcv(
                    "roi_align_rotated",
                    name="mmcv's RoIAlignRotated",
                    convert=lambda *a: (*a[:5], False, True),
                    same_work=False,
                    **where,
                ),
            ],
        )
        yield Workload(
            f"roi-pyramid{suffix}",
            f"rotated pooling from four levels, {title}",
            partial(pyramid, count),
            ours("pyramid_roi_align"),
            [Peer("mmcv", peers.mmcv_level_loop, needs_mmcv=True, **where)],
        )


def feature_alignment() -> Iterator[Workload]:
    def make(batch: int, side: int, points: int) -> Arguments:
        features = inputs.features(batch, 256, side, side).requires_grad_()
        # mmcv reads each centre as (y, x), so these boxes have it sample beside the pixel.
        return features, inputs.boxes_by_pixel(batch, side, 8)[..., [1, 0, 2, 3, 4]], 1 / 8, points

    for name, batch, side, points, options in [
        ("1", 2, 128, 1, {}),
        ("5", 2, 128, 5, {}),
        ("1-x10", 20, 128, 1, {}),
        ("5-x10", 20, 128, 5, GPU_ONLY),
        ("small", 1, 8, 1, {}),
    ]:
        yield Workload(
            f"feature-align-{name}",
            f"rotated feature align, {batch}×256×{side}×{side}, {points}-point, {BOTH_WAYS}",
            partial(make, batch, side, points),
            ours("rotated_feature_align", box_order="yx"),
            [peers.mmcv("rotated_feature_align", **options)],
            floor=copy_results,
        )


def convolutions() -> Iterator[Workload]:
    def operands(batch: int, side: int = 128, channels: int = 256) -> tuple[Tensor, Tensor, Tensor]:
        features = inputs.features(batch, channels, side, side)
        offset, weight = (
            inputs.tap_offsets(batch, 18, side, side),
            inputs.features(channels, channels, 3, 3) / 48,
        )
        return features.requires_grad_(), offset.requires_grad_(), weight.requires_grad_()

    def deformable(*size: int) -> Arguments:
        return *operands(*size), 1, 1

    def modulated(batch: int) -> Arguments:
        features, offset, weight = operands(batch)
        return features, offset, inputs.uniform(0, 1, batch, 9, 128, 128).requires_grad_(), weight, None, 1, 1

    def oriented(batch: int) -> Arguments:
        features, _, weight = operands(batch)
        return features, inputs.boxes_by_pixel(batch, 128, 8), weight, 8

    def plain(weight_at: int) -> Peer:
        def convert(*arguments: Any) -> Arguments:
            return arguments[0], arguments[weight_at], None, 1, 1

        return Peer("plain convolution", lambda: torch.conv2d, convert, same_work=False)

    def with_defaults(*arguments: Any) -> Arguments:
        return *arguments, 1, 1, 1

    # mmcv's function takes its last arguments only by position.
    mmcv = peers.mmcv("deform_conv2d", convert=lambda *a: (*with_defaults(*a), False, 32))
    vision = peers.torchvision("deform_conv2d", convert=lambda *a: (*a[:3], None, *a[3:]))
    for suffix, batch in [("", 1), ("-x10", 10)]:
        title = f"{batch}×256×128×128, {BOTH_WAYS}"
        where = GPU_ONLY if suffix else {}
        yield Workload(
            f"conv-deformable{suffix}",
            f"deformable 3×3 convolution, {title}",
            partial(deformable, batch),
            ours("deform_conv2d"),
            [replace(mmcv, **where), replace(vision, **where), plain(2)],
        )
        yield Workload(
            f"conv-modulated{suffix}",
            f"modulated 3×3 convolution, {title}",
            partial(modulated, batch),
            ours("modulated_deform_conv2d"),
            [peers.mmcv("modulated_deform_conv2d", convert=with_defaults, **where), plain(3)],
        )
        yield Workload(
            f"conv-oriented{suffix}",
            f"oriented alignment convolution, {title}",
            partial(oriented, batch),
            ours("oriented_align_conv"),
            [Peer("mmrotate on mmcv", peers.mmrotate_align_conv, needs_mmcv=True, **where), plain(2)],
        )
    yield Workload(
        "conv-forward",
        "deformable 3×3 convolution, 1×256×128×128, forward",
        lambda: tree_map_only(Tensor, Tensor.detach, deformable(1)),
        ours("deform_conv2d"),
        [mmcv, vision, Peer("OpenVINO", peers.openvino_deform_conv, compiles=True, **CPU_ONLY)],
    )
    title = f"deformable 3×3 convolution, 1×16×8×8, {BOTH_WAYS}"
    yield Workload("conv-small", title, partial(deformable, 1, 8, 16), ours("deform_conv2d"), [mmcv, vision])


def losses() -> Iterator[Workload]:
    def pairs(count: int, shape: Callable[[Tensor], Tensor]) -> Arguments:
        targets = inputs.boxes(count)
        return shape(inputs.jittered(targets, 0.3)).requires_grad_(), shape(targets)

    for suffix, count in [("-small", 10), ("-512", 512), ("", 100_000), ("-x10", 1_000_000)]:
        rivals = [Peer("mmdet", peers.mmdet_giou_loss)]
        if count in (512, 100_000):
            rivals.append(Peer("mmdet compiled", peers.compiled_giou_loss, compiles=True))
        yield Workload(
            f"giou-loss{suffix}",
            f"GIoU loss, {count:,} pairs, {BOTH_WAYS}",
            partial(pairs, count, inputs.horizontal),
            ours("giou_loss"),
            rivals,
            # Where two edges coincide, either one-sided derivative is right.
            agreement.all_but(1e-4),
        )

    def logits(count: int) -> Arguments:
        return (
            inputs.uniform(-8, 2, count, 15).requires_grad_(),
            torch.randint(16, (count,)),
            2.0,
            0.25,
            None,
            "mean",
        )

    for suffix, scale in [("", 1), ("-x10", 10)]:
        yield Workload(
            f"giou-matrix{suffix}",
            f"GIoU, {100 * scale:,} boxes × 21,824 anchors",
            partial(
                lambda count: (inputs.horizontal(inputs.boxes(count)), inputs.horizontal(inputs.anchors())),
                100 * scale,
            ),
            ours("box_giou"),
            [peers.torchvision("generalized_box_iou")],
        )
        yield Workload(
            f"rotated-loss{suffix}",
            f"rotated GIoU loss, {10_000 * scale:,} pairs, {BOTH_WAYS}",
            partial(pairs, 10_000 * scale, torch.clone),
            ours("rotated_iou_loss"),
            [peers.plain_torch("rotated_iou_loss", **GPU_ONLY if suffix else {})],
            agreement.all_but(1e-3),
        )
        yield Workload(
            f"iou-differentiable{suffix}",
            f"differentiable rotated IoU, {10_000 * scale:,} pairs, {BOTH_WAYS}",
            partial(pairs, 10_000 * scale, lambda boxes: boxes[None]),
            ours("diff_iou_rotated_2d"),
            [peers.plain_torch("diff_iou_rotated_2d", **GPU_ONLY if suffix else {})],
            agreement.all_but(1e-3),
        )
        yield Workload(
            f"focal-loss{suffix}",
            f"focal loss, {200_000 * scale:,} anchors × 15 classes, {BOTH_WAYS}",
            partial(logits, 200_000 * scale),
            ours("sigmoid_focal_loss"),
            [peers.mmcv("sigmoid_focal_loss", **GPU_ONLY), peers.plain_torch("sigmoid_focal_loss")],
        )


def assignment() -> Iterator[Workload]:
    def make(boxes: int, anchors: int) -> Arguments:
        return inputs.anchors(10)[-anchors:].clone(), inputs.boxes(boxes, 16, 64), 0.5, 0.4

    stock = Peer("mmrotate on mmcv", peers.mmrotate_assigner, needs_mmcv=True)
    for suffix, boxes, anchors, rivals in [
        ("", 2000, 200_000, [replace(stock, cpu_slice=200)]),
        ("-x10", 20_000, 200_000, []),
        ("-small", 10, 100, [stock]),
    ]:
        yield Workload(
            f"assigner{suffix}",
            f"assigner, {boxes:,} boxes × {anchors:,} anchors",
            partial(make, boxes, anchors),
            ours("max_iou_assign"),
            rivals,
            agreement.assignments,
        )
    for op, title, load in [
        ("soft_label_assign", "RTMDet's assigner, 500 boxes × 21,504 priors", peers.mmdet_soft_labels),
        ("atss_assign", "ATSS assigner, 500 boxes × 21,824 anchors", peers.mmrotate_atss),
    ]:
        rivals = [replace(stock, load=load)]
        # Rounding decides between two close costs, and at a threshold.
        yield Workload(
            op.replace("_", "-"), title, partial(sampled, op), ours(op), rivals, agreement.all_but(1e-3)
        )


def polygons() -> Iterator[Workload]:
    def quadrilaterals(count: int) -> Tensor:
        return inputs.quadrilaterals(inputs.boxes(count))

    def two_sets(count: int) -> Arguments:
        return quadrilaterals(count), inputs.quadrilaterals(inputs.anchors())

    def sets_to_polygons(count: int) -> Arguments:
        return inputs.point_sets(inputs.anchors()), quadrilaterals(count)

    def matched(count: int) -> Arguments:
        targets = inputs.boxes(count)
        return inputs.point_sets(inputs.jittered(targets)), inputs.quadrilaterals(targets)

    def sets(count: int) -> Arguments:
        return matched(count)[:1]

    def points(count: int) -> Arguments:
        return inputs.anchors()[:, :2].contiguous(), quadrilaterals(count)

    def outlines(count: int) -> Arguments:
        return sampled("chamfer_distance", count)

    ties = agreement.all_but(1e-3)
    for suffix, scale in [("", 1), ("-x10", 10)]:
        count = 100 * scale
        yield Workload(
            f"iou-quadri{suffix}",
            f"quadrilateral IoU, {count:,} × 21,824",
            partial(two_sets, count),
            ours("box_iou_quadri"),
            [peers.mmcv("box_iou_quadri", cpu_slice=5 * scale)],
            agreement.overlaps("box_iou_quadri"),
        )
        for op, title, make, count, check in [
            ("convex_iou", "IoU of hulls, 21,824 × {:,}", sets_to_polygons, 10, agreement.equal),
            ("convex_giou", "GIoU of hulls with its gradient, {:,} pairs", matched, 2000, ties),
            (
                "min_area_polygons",
                "least rectangles of {:,} point sets",
                sets,
                20_000,
                agreement.rectangle_areas,
            ),
            # mmcv leaves out every pair after the first 2²¹.
            ("points_in_polygons", "21,824 points in {:,} polygons", points, 9, agreement.all_but(1e-5)),
            (
                "chamfer_distance",
                "chamfer distance, {:,} pairs of 40 points, " + BOTH_WAYS,
                outlines,
                2000,
                ties,
            ),
        ]:
            yield Workload(
                op.replace("_", "-") + suffix,
                title.format(count * scale),
                partial(make, count * scale),
                ours(op),
                [peers.mmcv(op, **GPU_ONLY), *([] if suffix else [peers.plain_torch(op, **CPU_ONLY)])],
                check,
            )
        yield Workload(
            f"active-rotated-filter{suffix}",
            f"active rotated filter, {32 * scale}×256×3×3 in 8 turns, {BOTH_WAYS}",
            partial(sampled, "active_rotated_filter", 32 * scale),
            ours("active_rotated_filter"),
            [peers.mmcv("active_rotated_filter")],
        )


def from_sample(sample: Sample) -> Workload:
    """For an op that has no workload above: its own large sample, beside its reference."""
    op, sizes = sample.op.__name__, [f"{option}={value}" for option, value in sample.large.items()]
    title = ", ".join([op, *sizes, *[BOTH_WAYS] * bool(sample.differentiable)])
    return Workload(
        op.replace("_", "-"),
        title,
        partial(sampled, op),
        ours(op),
        [peers.plain_torch(op)],
        agreement.all_but(1e-3),
    )


def variants(plain: Workload, halved: int) -> Iterator[Workload]:
    """Under AMP, a stock config gives the op its first `halved` arguments in float16."""

    def changed(change: Callable[[Tensor], Tensor], count: int) -> Arguments:
        made = plain.make()
        first = tree_map_only(
            Tensor, lambda t: change(t.detach()).requires_grad_(t.requires_grad), made[:count]
        )
        return *first, *made[count:]

    def variant(prefix: str, title: str, *change: Any, **options: Any) -> Workload:
        stock = [peer for peer in plain.peers if peer.needs_mmcv]
        return replace(
            plain,
            name=f"{prefix}-{plain.name}",
            title=f"{plain.title}, {title}",
            make=partial(changed, *change),
            peers=stock,
            devices=plain.devices if plain.name.endswith("-small") else ("cuda",),
            **options,
        )

    in_half = agreement.all_but(0, agreement.HALF_TOLERANCE)
    yield variant("amp", "AMP", Tensor.half, halved, amp=True, check=in_half)
    yield variant("nhwc", "channels-last", partial(Tensor.contiguous, memory_format=torch.channels_last), 1)


VARIED = {
    **dict.fromkeys(["roi-rotated-backward", "roi-rotated-small", "roi-pyramid", "roi-horizontal"], 2),
    **dict.fromkeys(["feature-align-1", "feature-align-small", "conv-deformable", "conv-small"], 2),
    "roi-deformable": 3,
    "conv-oriented": 1,
}
FAMILIES = (
    rotated_overlaps,
    suppression,
    pooling,
    feature_alignment,
    convolutions,
    losses,
    assignment,
    polygons,
)
WORKLOADS = {workload.name: workload for family in FAMILIES for workload in family()}
WORKLOADS |= {w.name: w for name, halved in VARIED.items() for w in variants(WORKLOADS[name], halved)}
_TIMED = {workload.ours().func for workload in WORKLOADS.values()}
WORKLOADS |= {w.name: w for w in (from_sample(s) for s in SAMPLES.values() if s.op not in _TIMED)}
