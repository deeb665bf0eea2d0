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
from .agreement import all_but
from .peers import mmcv, plain_torch, torchvision
from .workload import Arguments, Peer, Workload, copy_results, sort_scores

BOTH_WAYS = "forward and backward"
GPU, CPU = ("cuda",), ("cpu",)
TIES = all_but(1e-3)
WORKLOADS: dict[str, Workload] = {}


def row(
    name: str, title: str, op: str, make: Callable[[], Arguments], *rivals: Peer, **options: Any
) -> Workload:
    keywords = options.pop("keywords", {})
    return Workload(name, title, make, lambda: partial(getattr(ops, op), **keywords), rivals, **options)


def add(name: str, title: str, op: str, make: Callable[[], Arguments], *rivals: Peer, **options: Any) -> None:
    WORKLOADS[name] = row(name, title, op, make, *rivals, **options)


def add_scaled(
    name: str,
    title: str,
    op: str,
    make: Callable[[int], Arguments],
    count: int,
    *rivals: Peer,
    **options: Any,
) -> None:
    """At `count`, which `title` has a field for, and at ten times that."""
    add(name, title.format(count), op, partial(make, count), *rivals, **options)
    rivals = tuple(tenfold for peer in rivals if (tenfold := peer.at_tenfold()).devices)
    add(f"{name}-x10", title.format(10 * count), op, partial(make, 10 * count), *rivals, **options)


def sampled(op: str, count: int | None = None) -> Arguments:
    """The op's own large sample, in the order of its parameters."""
    sample = SAMPLES[op]
    arguments = sample.arguments("cpu", **{**sample.large, **({"count": count} if count else {})})
    for tensor in sample.leaves(arguments):
        tensor.requires_grad_()
    call = inspect.signature(sample.op).bind(**arguments)
    call.apply_defaults()
    if dropped := sorted(arguments.keys() & call.kwargs.keys()):
        raise TypeError(f"A workload passes arguments by position, but {op} takes {dropped} by name only")
    return call.args


def rotated_overlaps() -> None:
    op, check = "box_iou_rotated", agreement.overlaps("box_iou_rotated")
    vision = torchvision("box_iou", dict(fmt="cxcywhr"), convert=peers.to_degrees, tenfold_slice=10)
    rivals = mmcv(op, tenfold_slice=25), vision, peers.powerboxes(peers.powerboxes_iou, slow=True)
    for name, title, make, count in [
        ("anchors", "{:,} boxes × 21,824 anchors", lambda n: (inputs.boxes(n), inputs.anchors()), 100),
        ("pile", "{:,} × 1,000, all overlapping", lambda n: (inputs.pile(n), inputs.pile(1000)), 1000),
    ]:
        add_scaled(f"iou-{name}", f"rotated IoU, {title}", op, make, count, *rivals, check=check)
    title = "rotated IoU, 10 × 10"
    add("iou-small", title, op, lambda: (inputs.pile(10), inputs.pile(10)), *rivals[:2], check=check)


def suppression() -> None:
    def scored(
        count: int, layout: Any = inputs.clusters, shape: Any = torch.clone, iou: float = 0.1
    ) -> Arguments:
        return shape(layout(count)), inputs.scores(count), iou

    op, title = "nms_rotated", "rotated NMS, {:,} boxes "
    options: dict[str, Any] = dict(check=agreement.survivors("box_iou_rotated"), floor=sort_scores)
    tree = peers.powerboxes(peers.powerboxes_nms)
    add_scaled("nms-rotated", title + "in clusters", op, scored, 2000, mmcv(op), tree, **options)
    for name, count, rivals in [("x100", 200_000, []), ("small", 10, [mmcv(op)])]:
        make = partial(scored, count)
        add(f"nms-rotated-{name}", title.format(count) + "in clusters", op, make, *rivals, **options)
    for name, kind, layout in [
        ("pile", "in one pile", inputs.pile),
        ("huge", "of which 1% are huge", inputs.huge_among_small),
        ("diagonals", "as thin diagonals", inputs.diagonals),
        ("classes", "with class offsets", inputs.class_offsets),
    ]:
        make = partial(scored, layout=layout)
        add_scaled(f"nms-{name}", title + kind, op, make, 2000, mmcv(op, slow=True), **options)

    make, title = partial(scored, shape=inputs.horizontal, iou=0.7), "horizontal NMS, {:,} boxes"
    rivals = [mmcv("nms"), Peer("torchvision", peers.torchvision_nms)]
    add_scaled("nms-horizontal", title, "nms", make, 2000, *rivals, floor=sort_scores)
    add("nms-horizontal-small", title.format(10), "nms", partial(make, 10), *rivals, floor=sort_scores)
    make, op = partial(scored, shape=inputs.quadrilaterals), "nms_quadri"
    options.update(check=agreement.survivors("box_iou_quadri"))
    add_scaled("nms-quadri", "quadrilateral NMS, {:,} boxes", op, make, 2000, mmcv(op, slow=True), **options)
    make = partial(scored, shape=inputs.horizontal, iou=0.3)
    options.update(check=agreement.selections, devices=CPU)
    add_scaled("nms-soft", "soft NMS, {:,} boxes", "soft_nms", make, 2000, mmcv("soft_nms"), **options)

    def labelled(count: int, classes: int) -> Arguments:
        return *make(count), 0.5, 1e-3, "linear", 0, torch.randint(classes, (count,))

    batched = mmcv(
        "batched_nms", convert=lambda *a: (*a[:2], a[-1], dict(type="soft_nms", iou_threshold=a[2]))
    )
    for name, count, classes in [("classes", 3000, 1203), ("classes-small", 100, 80)]:
        title = f"soft NMS, {count:,} boxes in {classes:,} classes"
        add(f"nms-soft-{name}", title, "soft_nms", partial(labelled, count, classes), batched, **options)


def pooling() -> None:
    def pooled(count: int, *tail: Any, rotated: bool = True, side: int = 256) -> Arguments:
        features = inputs.features(2, 256, side, side).requires_grad_()
        return features, inputs.rois(count, rotated=rotated), 7, side / 1024, 2, *tail

    def rotated(count: int) -> Arguments:
        return pooled(count, True, True)

    def forward(count: int, side: int = 256, layout: Any = torch.contiguous_format) -> Arguments:
        features, *others = pooled(count, True, True, side=side)
        return features.detach().contiguous(memory_format=layout), *others

    def masks() -> Arguments:
        rois = inputs.rois(64, batch=64, rotated=False, largest=400) * torch.tensor([1, *[800 / 1024] * 4])
        return inputs.features(64, 1, 800, 800).sign(), rois, 28, 1.0, 0, "avg", True

    def thumbnails(images: int, count: int, size: int) -> Arguments:
        rois = inputs.rois(count, batch=images, rotated=False, largest=768)
        return inputs.features(images, 8, 8, 8), rois, size, 8 / 1024, 2, "avg", True

    def deformed(count: int) -> Arguments:
        features, rois, *tail = pooled(count, rotated=False)
        return features, rois, inputs.uniform(-1, 1, count, 2, 7, 7).requires_grad_(), *tail, 0.1

    def pyramid(count: int) -> Arguments:
        maps = [inputs.features(2, 256, 256 >> level, 256 >> level).requires_grad_() for level in range(4)]
        rois = inputs.rois(count, largest=640)
        levels = ((rois[:, 3] * rois[:, 4]).sqrt() / 56).log2().clamp(0, 3).long()
        return maps, rois, levels, 7, [1 / 4, 1 / 8, 1 / 16, 1 / 32], 2

    def add_pooling(name: str, title: str, op: str, make: Any, *rivals: Peer, **options: Any) -> None:
        add_scaled(f"roi-{name}", f"{title}, {{:,}} RoIs, {BOTH_WAYS}", op, make, 1024, *rivals, **options)

    op, title = "roi_align_rotated", "RoIAlignRotated"
    add_scaled("roi-rotated-forward", title + ", {:,} RoIs, forward", op, forward, 1024, mmcv(op))
    add_pooling("rotated-backward", title, op, rotated, mmcv(op, slow=True))
    packed = partial(forward, 1024, layout=torch.channels_last)
    for name, kind, make, peer in [
        ("channels-last", "1,024 RoIs, forward, channels-last", packed, mmcv(op)),
        ("forward-100", "100 RoIs, forward", partial(forward, 100), mmcv(op, devices=GPU)),
        ("backward-100", f"100 RoIs, {BOTH_WAYS}", partial(rotated, 100), mmcv(op, devices=GPU)),
        ("small", "8 RoIs on a 32² map, forward", partial(forward, 8, 32), mmcv(op)),
    ]:
        add(f"roi-rotated-{name}", f"{title}, {kind}", op, make, peer)

    op, vision = "roi_align", torchvision("roi_align", convert=lambda *a: (*a[:5], True), slow=True)
    add("roi-masks", "RoIAlign of 64 masks of 800², forward", op, masks, mmcv(op))
    for name, kind, sizes in [
        ("many-images", "one bin from each of 20,000 small images", (20_000, 20_000, 1)),
        ("few-in-batch", "8 RoIs in a batch of 2,000 small images", (2000, 8, 7)),
    ]:
        add(f"roi-{name}", f"RoIAlign, {kind}, forward", op, partial(thumbnails, *sizes), mmcv(op))
    rivals = mmcv(op, slow=True), vision
    add_pooling("horizontal", "RoIAlign", op, lambda n: pooled(n, "avg", True, rotated=False), *rivals)

    op, name = "deform_roi_pool", "torchvision's plain RoIAlign"
    plain = replace(vision, name=name, convert=lambda *a: (*a[:2], *a[3:6], True), same_work=False)
    check = all_but(0.005)  # mmcv's gradient of the offsets is also wrong within a pixel of the map's border.
    add_pooling("deformable", "deformable RoI pool", op, deformed, mmcv(op, devices=GPU), plain, check=check)

    op, plain = "riroi_align_rotated", mmcv("roi_align_rotated", slow=True, same_work=False)
    plain = replace(plain, name="mmcv's RoIAlignRotated", convert=lambda *a: (*a[:5], False, True))
    add_pooling(
        "invariant", "RiRoIAlignRotated", op, lambda n: pooled(n, 8, True), mmcv(op, devices=GPU), plain
    )

    loop = Peer("mmcv", peers.mmcv_level_loop, needs_mmcv=True, slow=True)
    add_pooling("pyramid", "rotated pooling from four levels", "pyramid_roi_align", pyramid, loop)


def feature_alignment() -> None:
    def make(batch: int, side: int = 128, points: int = 1) -> Arguments:
        features = inputs.features(batch, 256, side, side).requires_grad_()
        # mmcv reads each centre as (y, x), so these boxes have it sample beside the pixel.
        return features, inputs.boxes_by_pixel(batch, side, 8)[..., [1, 0, 2, 3, 4]], 1 / 8, points

    op, title = "rotated_feature_align", f"rotated feature align, {{}}×256×{{}}, {{}}-point, {BOTH_WAYS}"
    options: dict[str, Any] = dict(keywords=dict(box_order="yx"), floor=copy_results)
    for points in (1, 5):
        name, sized = f"feature-align-{points}", title.format("{}", "128×128", points)
        add_scaled(name, sized, op, partial(make, points=points), 2, mmcv(op, slow=points > 1), **options)
    add("feature-align-small", title.format(1, "8×8", 1), op, partial(make, 1, 8), mmcv(op), **options)


def convolutions() -> None:
    def deformable(batch: int, side: int = 128, channels: int = 256) -> Arguments:
        features, offset = (
            inputs.features(batch, channels, side, side),
            inputs.tap_offsets(batch, 18, side, side),
        )
        weight = inputs.features(channels, channels, 3, 3) / 48
        return features.requires_grad_(), offset.requires_grad_(), weight.requires_grad_(), 1, 1

    def modulated(batch: int) -> Arguments:
        features, offset, weight, *steps = deformable(batch)
        return (
            features,
            offset,
            inputs.uniform(0, 1, batch, 9, 128, 128).requires_grad_(),
            weight,
            None,
            *steps,
        )

    def oriented(batch: int) -> Arguments:
        features, _, weight, *_ = deformable(batch)
        return features, inputs.boxes_by_pixel(batch, 128, 8), weight, 8

    def forward() -> Arguments:
        return tree_map_only(Tensor, Tensor.detach, deformable(1))

    def depthwise() -> Arguments:
        features, offset = inputs.features(1, 64, 32, 32), inputs.tap_offsets(1, 64 * 18, 32, 32)
        return features, offset, inputs.features(64, 1, 3, 3), 1, 1, 1, 64, 64

    def add_convolution(name: str, kind: str, op: str, make: Any, weight_at: int, *rivals: Peer) -> None:
        plain = Peer("plain convolution", lambda: torch.conv2d, lambda *a: (a[0], a[weight_at], None, 1, 1))
        title = f"{kind} convolution, {{}}×256×128×128, {BOTH_WAYS}"
        add_scaled(f"conv-{name}", title, op, make, 1, *rivals, replace(plain, same_work=False))

    # mmcv's functions take their last arguments only by position.
    op, title = "deform_conv2d", "deformable 3×3 convolution"
    vision = torchvision(op, convert=lambda *a: (*a[:3], None, *a[3:]), slow=True)
    rivals = mmcv(op, convert=lambda *a: (*a, 1, 1, 1, False, 32), slow=True), vision
    openvino = Peer("OpenVINO", peers.openvino_deform_conv, devices=CPU, compiles=True)
    add_convolution("deformable", "deformable 3×3", op, deformable, 2, *rivals)
    add("conv-forward", f"{title}, 1×256×128×128, forward", op, forward, *rivals, openvino)
    add("conv-small", f"{title}, 1×16×8×8, {BOTH_WAYS}", op, partial(deformable, 1, 8, 16), *rivals)
    stock = mmcv(op, convert=lambda *a: (*a, False, 32))
    add("conv-depthwise", f"depthwise {title}, 1×64×32×32, forward", op, depthwise, stock)
    stock = mmcv("modulated_deform_conv2d", convert=lambda *a: (*a, 1, 1, 1), slow=True)
    add_convolution("modulated", "modulated 3×3", "modulated_deform_conv2d", modulated, 3, stock)
    stock = Peer("mmrotate on mmcv", peers.mmrotate_align_conv, needs_mmcv=True, slow=True)
    add_convolution("oriented", "oriented alignment", "oriented_align_conv", oriented, 2, stock)


def losses() -> None:
    def pairs(shape: Callable[[Tensor], Tensor], count: int) -> Arguments:
        targets = inputs.boxes(count)
        return shape(inputs.jittered(targets, 0.3)).requires_grad_(), shape(targets)

    def logits(count: int) -> Arguments:
        scores = inputs.uniform(-8, 2, count, 15).requires_grad_()
        return scores, torch.randint(16, (count,)), 2.0, 0.25, None, "mean"

    def matrix(count: int) -> Arguments:
        return inputs.horizontal(inputs.boxes(count)), inputs.horizontal(inputs.anchors())

    rivals = (
        Peer("mmdet", peers.mmdet_giou_loss),
        Peer("mmdet compiled", peers.compiled_giou_loss, compiles=True),
    )
    check = all_but(1e-4)  # Where two edges coincide, either one-sided derivative is right.
    for suffix, count, used in [
        ("-small", 10, 1),
        ("-512", 512, 2),
        ("", 100_000, 2),
        ("-x10", 1_000_000, 1),
    ]:
        title, make = f"GIoU loss, {count:,} pairs, {BOTH_WAYS}", partial(pairs, inputs.horizontal, count)
        add(f"giou-loss{suffix}", title, "giou_loss", make, *rivals[:used], check=check)
    vision = torchvision("generalized_box_iou")
    add_scaled("giou-matrix", "GIoU, {:,} boxes × 21,824 anchors", "box_giou", matrix, 100, vision)
    for name, kind, op, shape in [
        ("rotated-loss", "rotated GIoU loss", "rotated_iou_loss", torch.clone),
        (
            "iou-differentiable",
            "differentiable rotated IoU",
            "diff_iou_rotated_2d",
            lambda boxes: boxes[None],
        ),
    ]:
        title = f"{kind}, {{:,}} pairs, {BOTH_WAYS}"
        add_scaled(name, title, op, partial(pairs, shape), 10_000, plain_torch(op, slow=True), check=TIES)
    op, title = "sigmoid_focal_loss", "focal loss, {:,} anchors × 15 classes, " + BOTH_WAYS
    add_scaled("focal-loss", title, op, logits, 200_000, mmcv(op, devices=GPU), plain_torch(op))


def assignment() -> None:
    def make(boxes: int, anchors: int) -> Arguments:
        return inputs.anchors(10)[-anchors:].clone(), inputs.boxes(boxes, 16, 64), *peers.IOU_THRESHOLDS

    op, stock = "max_iou_assign", Peer("mmrotate on mmcv", peers.mmrotate_assigner, needs_mmcv=True)
    for suffix, sizes, rivals in [
        ("", (2000, 200_000), [replace(stock, cpu_slice=200)]),
        ("-x10", (20_000, 200_000), []),
        ("-small", (10, 100), [stock]),
    ]:
        title = "assigner, {:,} boxes × {:,} anchors".format(*sizes)
        add(f"assigner{suffix}", title, op, partial(make, *sizes), *rivals, check=agreement.assignments)
    for op, title, load in [
        ("soft_label_assign", "RTMDet's assigner, 500 boxes × 21,504 priors", peers.mmdet_soft_labels),
        ("atss_assign", "ATSS assigner, 500 boxes × 21,824 anchors", peers.mmrotate_atss),
    ]:  # Rounding decides between two close costs, and at a threshold.
        add(op.replace("_", "-"), title, op, partial(sampled, op), replace(stock, load=load), check=TIES)


def polygons() -> None:
    """The ops' own samples have concave shapes, which mmcv gets wrong, so these have a detector's."""

    def quadrilaterals(count: int) -> Tensor:
        return inputs.quadrilaterals(inputs.boxes(count))

    def two_sets(count: int) -> Arguments:
        return quadrilaterals(count), inputs.quadrilaterals(inputs.anchors())

    def hulls(count: int) -> Arguments:
        return inputs.point_sets(inputs.anchors()), quadrilaterals(count)

    def matched(count: int) -> Arguments:
        targets = inputs.boxes(count)
        return inputs.point_sets(inputs.jittered(targets)), inputs.quadrilaterals(targets)

    def points(count: int) -> Arguments:
        return inputs.anchors()[:, :2].contiguous(), quadrilaterals(count)

    op, title = "box_iou_quadri", "quadrilateral IoU, {:,} × 21,824"
    peer = mmcv(op, cpu_slice=5, tenfold_slice=50)
    add_scaled("iou-quadri", title, op, two_sets, 100, peer, check=agreement.overlaps(op))
    areas, outlines = agreement.rectangle_areas, partial(sampled, "chamfer_distance")
    make: Any
    for op, title, make, count, check in [
        ("convex_iou", "IoU of hulls, 21,824 × {:,}", hulls, 10, agreement.equal),
        ("convex_giou", "GIoU of hulls with its gradient, {:,} pairs", matched, 2000, TIES),
        ("min_area_polygons", "least rectangles of {:,} point sets", lambda n: matched(n)[:1], 20_000, areas),
        # mmcv leaves out every pair after the first 2²¹.
        ("points_in_polygons", "21,824 points in {:,} polygons", points, 9, all_but(1e-5)),
        ("chamfer_distance", "chamfer distance, {:,} pairs of 40 points, " + BOTH_WAYS, outlines, 2000, TIES),
    ]:
        rivals = mmcv(op, devices=GPU), plain_torch(op, devices=CPU, slow=True)
        add_scaled(op.replace("_", "-"), title, op, make, count, *rivals, check=check)
    op, title = "active_rotated_filter", "active rotated filter, {}×256×3×3 in 8 turns, " + BOTH_WAYS
    add_scaled("active-rotated-filter", title, op, partial(sampled, op), 32, mmcv(op))


def from_sample(sample: Sample) -> Workload:
    """For an op that has no workload above: its own large sample, beside its reference."""
    op, sizes = sample.op.__name__, [f"{option}={value}" for option, value in sample.large.items()]
    title = ", ".join([op, *sizes, *[BOTH_WAYS] * bool(sample.differentiable)])
    return row(op.replace("_", "-"), title, op, partial(sampled, op), plain_torch(op), check=TIES)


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

    in_half = all_but(0, agreement.HALF_TOLERANCE)
    yield variant("amp", "AMP", Tensor.half, halved, amp=True, check=in_half)
    yield variant("nhwc", "channels-last", partial(Tensor.contiguous, memory_format=torch.channels_last), 1)


VARIED = {
    **dict.fromkeys(["roi-rotated-backward", "roi-rotated-small", "roi-pyramid", "roi-horizontal"], 2),
    **dict.fromkeys(["feature-align-1", "feature-align-small", "conv-deformable", "conv-small"], 2),
    "roi-deformable": 3,
    "conv-oriented": 1,
}
for _family in (
    rotated_overlaps,
    suppression,
    pooling,
    feature_alignment,
    convolutions,
    losses,
    assignment,
    polygons,
):
    _family()
WORKLOADS |= {w.name: w for name, halved in VARIED.items() for w in variants(WORKLOADS[name], halved)}
_TIMED = {workload.ours().func for workload in WORKLOADS.values()}
WORKLOADS |= {w.name: w for w in (from_sample(s) for s in SAMPLES.values() if s.op not in _TIMED)}
