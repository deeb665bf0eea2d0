"""Faults in mmcv's Python wrappers, which no `_ext` can reach. A compiled mmcv is left as it is."""

import functools
from collections.abc import Callable
from typing import Any

from ._hook import cure, defines, mentions


@cure("mmcv.ops.points_in_polygons", "points_in_polygons puts its result on a GPU", mentions(".cuda()"))
def keep_points_on_their_device(module: Any) -> None:
    from ... import ops

    @functools.wraps(module.points_in_polygons)
    def points_in_polygons(points: Any, polygons: Any) -> Any:
        return ops.points_in_polygons(points, polygons).float()

    module.points_in_polygons = points_in_polygons


@cure(
    "mmcv.ops.diff_iou_rotated",
    "diff_iou_rotated_2d, and so RotatedIoULoss, is wrong for boxes with collinear edges",
    defines("diff_iou_rotated_2d"),
)
def use_exact_iou(module: Any) -> None:
    from ... import ops

    module.diff_iou_rotated_2d = ops.diff_iou_rotated_2d


def _nothing_kept(boxes: Any) -> tuple[Any, Any]:
    return boxes.new_zeros((0, boxes.shape[-1] + 1)), boxes.new_zeros(0).long()


@cure(
    "mmcv.ops.nms",
    "nms_rotated and nms_quadri return None as the indices of no boxes",
    defines("nms_rotated"),
)
def return_empty_indices(module: Any) -> None:
    def accept_no_boxes(nms: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(nms)
        def checked_nms(dets: Any, *args: Any, **kwargs: Any) -> Any:
            return nms(dets, *args, **kwargs) if dets.shape[0] else _nothing_kept(dets)

        return checked_nms

    for name in {"nms_rotated", "nms_quadri"} & vars(module).keys():
        setattr(module, name, accept_no_boxes(getattr(module, name)))


@cure(
    "mmcv.ops.nms",
    "batched_nms fails on no boxes, and mixes classes up when a coordinate is negative, huge or NaN",
    defines("batched_nms"),
)
def suppress_by_label(module: Any) -> None:
    from ... import ops

    by_offsets = module.batched_nms

    @functools.wraps(by_offsets)
    def batched_nms(boxes: Any, scores: Any, idxs: Any, nms_cfg: Any, class_agnostic: bool = False) -> Any:
        options = dict(nms_cfg or {})
        kind = options.pop("type", "nms")
        by_label = nms_cfg is not None and not options.pop("class_agnostic", class_agnostic)
        if by_label and kind in ("nms", "nms_rotated", "nms_quadri", "soft_nms"):
            options.pop("split_thr", None)
            max_num = options.pop("max_num", -1)
            if "iou_thr" in options:  # mmcv's old name
                options["iou_threshold"] = options.pop("iou_thr")
            labels = idxs.to(boxes.device).long()  # DDQ-DETR's are on the CPU
            dets, kept = getattr(ops, kind)(boxes, scores, labels=labels, **options)
            return (dets[:max_num], kept[:max_num]) if max_num > 0 else (dets, kept)
        if boxes.shape[0] == 0:
            return _nothing_kept(boxes)
        if by_label:  # These two settings make mmcv run once for each label, with no offsets.
            nms_cfg = {**nms_cfg, "class_agnostic": True, "split_thr": 0}
        return by_offsets(boxes, scores, idxs, nms_cfg, class_agnostic)

    module.batched_nms = batched_nms


@cure("mmcv.ops.sync_bn", "MMSyncBN needs kernels of its own", defines("SyncBatchNorm", "MODELS"))
def use_torchs_sync_bn(module: Any) -> None:
    from ..sync_bn import SyncBatchNorm

    module.SyncBatchNorm = module.MODELS.register_module("MMSyncBN", force=True, module=SyncBatchNorm)
