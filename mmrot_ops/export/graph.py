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
from ..models.fused.batch import RefinedBoxes, flatten_levels, grid_priors
from ..models.fused.coders import box_coder
from ..models.fused.prediction import sides_and_angles
from ..reference.box_coders import decode_boxes
from ..reference.detect_boxes import best_of_levels, clipped, enclosing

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
    kept = _suppress(enclosing(proposals.boxes), proposals, rpn.test_cfg)
    count = min(rpn.test_cfg["max_per_img"], proposals.boxes.shape[0])
    rows = torch.arange(count)
    boxes, used = proposals.boxes[torch.cat([kept, rows])[rows]], rows < kept.shape[0]

    predicted = model.roi_head._bbox_forward(features, F.pad(boxes, (1, 0)))
    logits = predicted["cls_score"]
    scores = (head.loss_cls.get_activation(logits) if head.custom_cls_channels else logits.softmax(1))[:, :-1]
    deltas = predicted["bbox_pred"].reshape(-1, head.bbox_coder.encode_size)
    priors = boxes.repeat_interleave(deltas.shape[0] // count, 0)
    boxes = _decode(head.bbox_coder, priors, deltas, size)
    boxes = boxes.unflatten(0, (count, -1)).expand(*scores.shape, -1).flatten(0, 1)
    labels, used = torch.arange(scores.shape[1]).repeat(count), used[:, None] & (scores > cfg["score_thr"])
    return Candidates(boxes, scores.flatten(), labels, used.flatten()), cfg


def _refined_stages(model: Any, features: Sequence[Tensor], size: Sequence[int]) -> tuple[Candidates, Any]:
    boxes = model.bbox_head_init.filter_bboxes(*model.bbox_head_init(features))
    *earlier, last = model.bbox_head_refine
    for head in earlier:
        boxes = head.refine_bboxes(*head(head.feature_refine(features, boxes)), boxes)
    refined = RefinedBoxes.of(boxes)
    priors = refined.tensor[0], refined.sizes
    return _dense(last, last(last.feature_refine(features, boxes)), priors, size), last.test_cfg


def _dense(
    head: Any, outputs: Sequence[Sequence[Tensor]], priors: Any, size: Sequence[int], proposes: bool = False
) -> Candidates:
    """The best boxes of each level. Proposals have no score threshold, and their level is their label."""
    cfg, (cls_scores, bbox_preds, *factors) = head.test_cfg, outputs
    if hasattr(head, "angle_coder"):
        deltas = sides_and_angles(head, bbox_preds, factors.pop(0))[0]
    else:
        deltas = flatten_levels(bbox_preds, head.bbox_coder.encode_size)[0]
    anchors, sizes = priors or grid_priors(head.prior_generator, cls_scores)
    logits = flatten_levels(cls_scores, head.cls_out_channels)[0]
    table = logits.sigmoid() if head.use_sigmoid_cls else logits.softmax(1)[:, :-1]
    row, labels, levels = (found[0] for found in best_of_levels(table[None], sizes, cfg.get("nms_pre", -1)))
    scores = table[row, labels]
    used = scores > (-1 if proposes else cfg.get("score_thr", 0))
    if factors:
        scores = scores * flatten_levels(factors[0], 1)[0, row, 0].sigmoid()
    boxes = _decode(head.bbox_coder, anchors[row], deltas[row], size)
    if (least := cfg.get("min_bbox_size", -1)) >= 0:
        used = used & (_sides(boxes) > least).all(1)
    return Candidates(boxes, scores, levels if proposes else labels, used)


def _decode(stock: Any, priors: Tensor, deltas: Tensor, size: Sequence[int]) -> Tensor:
    """By our own coder where there is one: Oriented R-CNN's calls OpenCV."""
    if (coder := box_coder(stock)) is None:
        return get_box_tensor(stock.decode(priors, deltas, max_shape=size))
    boxes = decode_boxes(priors, deltas, coder)
    return clipped(boxes, boxes.new_tensor([size[1], size[0]])) if coder.clips else boxes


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
