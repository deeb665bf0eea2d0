"""A detector's prediction as a module that can be traced.

mmdet's own post-processing branches on the number of boxes. Here the networks and the box coders get a fixed
number of rows, some of which are marked as unused, and only NMS sees a number that depends on the image.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from mmdet.structures.bbox import get_box_tensor
from mmengine.model import ImgDataPreprocessor
from torch import Tensor, nn

from .. import ops

NMS = {"nms": ops.nms, "nms_rotated": ops.nms_rotated, "nms_quadri": ops.nms_quadri}


class Candidates(NamedTuple):
    boxes: Tensor
    scores: Tensor
    labels: Tensor
    used: Tensor


class DetectorGraph(nn.Module):
    """Takes (H, W, 3) uint8 pixels in BGR order, and returns boxes, scores and labels, best first."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        # mmdet's subclass adds only what concerns labels and augmentation.
        batch = ImgDataPreprocessor.forward(
            self.model.data_preprocessor, {"inputs": image.permute(2, 0, 1)[None]}
        )
        features = self.model.extract_feat(batch["inputs"])  # type: ignore[call-overload]
        if hasattr(self.model, "roi_head"):
            found, cfg = _two_stages(self.model, features, image.shape[:2])
        elif hasattr(self.model, "bbox_head_refine"):
            found, cfg = _refined_stages(self.model, features, image.shape[:2])
        else:
            head = self.model.bbox_head
            found, cfg = _dense(head, head(features), None, image.shape[:2]), head.test_cfg
        kept = _suppress(found.boxes, found, cfg)
        return found.boxes[kept], found.scores[kept], found.labels[kept]


def _two_stages(model: Any, features: Sequence[Tensor], size: Sequence[int]) -> tuple[Candidates, Any]:
    rpn, head, cfg = model.rpn_head, model.roi_head.bbox_head, model.roi_head.test_cfg
    proposals = _dense(rpn, rpn(features), None, size, proposes=True)
    kept = _suppress(_horizontal(proposals.boxes), proposals, rpn.test_cfg)
    count = min(rpn.test_cfg["max_per_img"], proposals.boxes.shape[0])
    rows = torch.arange(count)
    boxes, used = proposals.boxes[torch.cat([kept, rows])[rows]], rows < kept.shape[0]

    predicted = model.roi_head._bbox_forward(features, F.pad(boxes, (1, 0)))
    logits = predicted["cls_score"]
    scores = (head.loss_cls.get_activation(logits) if head.custom_cls_channels else logits.softmax(1))[:, :-1]
    deltas = predicted["bbox_pred"].reshape(-1, head.bbox_coder.encode_size)
    priors = boxes.repeat_interleave(deltas.shape[0] // count, 0)
    boxes = get_box_tensor(head.bbox_coder.decode(priors, deltas, max_shape=size))
    boxes = boxes.unflatten(0, (count, -1)).expand(*scores.shape, -1).flatten(0, 1)
    labels, used = torch.arange(scores.shape[1]).repeat(count), used[:, None] & (scores > cfg["score_thr"])
    return Candidates(boxes, scores.flatten(), labels, used.flatten()), cfg


def _refined_stages(model: Any, features: Sequence[Tensor], size: Sequence[int]) -> tuple[Candidates, Any]:
    boxes = model.bbox_head_init.filter_bboxes(*model.bbox_head_init(features))
    *earlier, last = model.bbox_head_refine
    for head in earlier:
        boxes = head.refine_bboxes(*head(head.feature_refine(features, boxes)), boxes)
    return _dense(last, last(last.feature_refine(features, boxes)), boxes[0], size), last.test_cfg


def _dense(
    head: Any, outputs: Sequence[Sequence[Tensor]], priors: Any, size: Sequence[int], proposes: bool = False
) -> Candidates:
    """The best boxes of each level. Proposals have no score threshold, and their level is their label."""
    cfg = head.test_cfg
    priors = priors or head.prior_generator.grid_priors([maps.shape[2:] for maps in outputs[0]], device="cpu")
    levels = []
    for level, maps in enumerate(zip(*outputs, strict=True)):
        logits, deltas, *factor = (tensor[0].permute(1, 2, 0) for tensor in maps)
        logits, deltas = (
            logits.reshape(-1, head.cls_out_channels),
            deltas.reshape(-1, head.bbox_coder.encode_size),
        )
        table = logits.sigmoid() if head.use_sigmoid_cls else logits.softmax(1)[:, :-1]
        limit = cfg.get("nms_pre", -1)
        scores, index = table.flatten().topk(limit if 0 < limit < table.numel() else table.numel())
        row, labels = (
            index // table.shape[1],
            torch.full_like(index, level) if proposes else index % table.shape[1],
        )
        used = scores > (-1 if proposes else cfg.get("score_thr", 0))
        if factor:
            scores = scores * factor[0].flatten()[row].sigmoid()
        levels.append((get_box_tensor(priors[level])[row], deltas[row], scores, labels, used))
    anchors, deltas, scores, labels, used = (torch.cat(parts) for parts in zip(*levels, strict=True))
    boxes = get_box_tensor(head.bbox_coder.decode(anchors, deltas, max_shape=size))
    if (least := cfg.get("min_bbox_size", -1)) >= 0:
        used = used & (_sides(boxes) > least).all(1)
    return Candidates(boxes, scores, labels, used)


def _suppress(shapes: Tensor, found: Candidates, cfg: Mapping[str, Any]) -> Tensor:
    """The rows of `found` that NMS on `shapes` keeps."""
    options = dict(cfg["nms"])
    options.pop("split_thr", None)  # It only sizes mmcv's batches.
    nms, agnostic = NMS[options.pop("type", "nms")], options.pop("class_agnostic", False)
    rows = found.used.nonzero()[:, 0]
    labels = None if agnostic else found.labels[rows]
    kept = rows[nms(shapes[rows], found.scores[rows], labels=labels, **options)[1]]  # type: ignore[operator]
    return kept[: cfg["max_per_img"]] if cfg["max_per_img"] > 0 else kept


def _sides(boxes: Tensor) -> Tensor:
    if boxes.shape[1] == 4:
        return boxes[:, 2:] - boxes[:, :2]
    from mmrotate.structures import QuadriBoxes, RotatedBoxes

    typed = (RotatedBoxes if boxes.shape[1] == 5 else QuadriBoxes)(boxes)
    return torch.stack([typed.widths, typed.heights], 1)


def _horizontal(boxes: Tensor) -> Tensor:
    if boxes.shape[1] == 4:
        return boxes
    from mmrotate.structures import rbox2hbox

    return rbox2hbox(boxes)
