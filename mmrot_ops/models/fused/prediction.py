"""The prediction half of the fused heads: one call of `detect_boxes` for the batch and all levels.

Each mixin stands before a stock head, and leaves to it whatever it does not fuse.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from mmdet.models.roi_heads import BBoxHead
from mmdet.structures.bbox import get_box_type
from torch import Tensor

from ... import ops
from ...ops.box_coders import BoxCoder
from ...ops.checks import coordinate_dtype
from ...ops.detect_boxes import MAX_LEVELS
from .batch import Detections, Priors, RefinedBoxes, flatten_levels, grid_priors, on_device
from .coders import box_coder
from .fallback import note_stock_code

if TYPE_CHECKING:
    from mmdet.models.dense_heads.base_dense_head import BaseDenseHead as StockHead
else:
    StockHead = object

Maps = Sequence[Tensor]
Metas = Sequence[Mapping[str, Any]]


def _nms_options(cfg: Mapping[str, Any] | None, rotated: bool) -> dict[str, Any] | None:
    """The NMS of a `test_cfg` as arguments of the op, if it is the plain greedy one."""
    nms = dict((cfg or {}).get("nms") or {})
    nms.pop("split_thr", None)  # It only sizes mmcv's batches.
    if nms.pop("type", "nms") != ("nms_rotated" if rotated else "nms"):
        return None
    return nms if nms.keys() - {"class_agnostic"} == {"iou_threshold"} else None


def _images(metas: Metas, rescale: bool, like: Tensor) -> Tensor:
    rows = []
    for meta in metas:
        x, y = meta["scale_factor"] if rescale else (1, 1)
        rows.append((*map(float, meta["img_shape"][:2]), 1 / float(x), 1 / float(y)))
    return on_device(tuple(rows), like, coordinate_dtype(like))


def _coder_of(head: Any) -> BoxCoder | None:
    coder = box_coder(head.bbox_coder)
    # mmdet takes a bare tensor for horizontal boxes, whatever its columns.
    untyped = coder and coder.box_columns == 5 and not getattr(head.bbox_coder, "use_box_type", True)
    return None if untyped else coder


def _overrides(head: Any, *methods: str) -> bool:
    """Whether a subclass of the twin has its own version of a step that the op stands in for."""
    owners = (next(kind for kind in type(head).__mro__ if method in vars(kind)) for method in methods)
    return any(not owner.__module__.startswith(("mmdet.", "mmrotate.")) for owner in owners)


class DensePrediction(StockHead):
    """For a head with anchors."""

    _proposes = False

    def predict_by_feat(
        self,
        cls_scores: Maps,
        bbox_preds: Maps,
        score_factors: Maps | None = None,
        batch_img_metas: Any = None,
        cfg: Any = None,
        rescale: bool = False,
        with_nms: bool = True,
    ) -> Any:
        if options := self._detection_options(cls_scores, cfg, with_nms):
            priors = grid_priors(self.prior_generator, cls_scores)
            return self._detect(
                cls_scores, bbox_preds, score_factors, priors, batch_img_metas, rescale, options
            )
        note_stock_code(type(self).__name__, "prediction")
        return super().predict_by_feat(
            cls_scores, bbox_preds, score_factors, batch_img_metas, cfg, rescale, with_nms
        )

    def _detection_options(self, maps: Maps, cfg: Any, with_nms: bool) -> dict[str, Any] | None:
        """The op's arguments that follow from the config, or None if the op cannot do what it says."""
        cfg, coder = self.test_cfg if cfg is None else cfg, _coder_of(self)
        if not (coder and with_nms and len(maps) <= MAX_LEVELS):
            return None
        nms = _nms_options(cfg, coder.box_columns == 5 and not self._proposes)
        if nms is None or _overrides(self, "_predict_by_feat_single", "_bbox_post_process"):
            return None
        top_k, max_count = cfg.get("nms_pre", -1), cfg.get("max_per_img") or 0
        # mmdet slices by these, so that -1 drops a box.
        if max_count <= 0 or (top_k <= 0 and not self._proposes):
            return None
        return nms | dict(
            coder=coder,
            score_threshold=None if self._proposes else cfg.get("score_thr", 0),
            top_k=max(top_k, -1),
            min_size=cfg.get("min_bbox_size", -1),
            max_count=max_count,
            proposals=self._proposes,
        )

    @torch.no_grad()
    def _detect(
        self,
        cls_scores: Maps,
        deltas: Maps | Tensor,
        factors: Maps | None,
        priors: Priors,
        metas: Metas,
        rescale: bool,
        options: dict[str, Any],
    ) -> Sequence[Any]:
        coder = options["coder"]
        logits = flatten_levels(cls_scores, self.cls_out_channels)
        logits = logits.to(coordinate_dtype(logits))
        found = ops.detect_boxes(
            logits.sigmoid_() if self.use_sigmoid_cls else logits.softmax(2)[:, :, :-1],
            deltas if isinstance(deltas, Tensor) else flatten_levels(deltas, coder.delta_columns),
            priors.tensor,
            _images(metas, rescale, logits),
            level_sizes=priors.sizes,
            score_factors=None
            if factors is None
            else flatten_levels(factors, 1)[:, :, 0].to(logits).sigmoid(),
            rescale=rescale,
            **options,
        )
        typed = coder.box_columns == 5 or self.bbox_coder.use_box_type
        box_type = get_box_type("rbox" if coder.box_columns == 5 else "hbox")[1] if typed else None
        detections = Detections(*found, box_type)
        return detections if self._proposes else list(detections)


class ProposalPrediction(DensePrediction):
    """For an RPN. Its result is a `Detections`, so that a training step need not wait for it."""

    _proposes = True


class AnglePrediction(DensePrediction):
    """For a head that predicts, at each point, the distances to four sides and an angle."""

    def predict_by_feat(  # type: ignore[override]
        self,
        cls_scores: Maps,
        bbox_preds: Maps,
        angle_preds: Maps,
        score_factors: Maps | None = None,
        batch_img_metas: Any = None,
        cfg: Any = None,
        rescale: bool = False,
        with_nms: bool = True,
    ) -> Any:
        if not (options := self._detection_options(cls_scores, cfg, with_nms)):
            return super(DensePrediction, self).predict_by_feat(
                cls_scores, bbox_preds, angle_preds, score_factors, batch_img_metas, cfg, rescale, with_nms
            )
        with torch.no_grad():
            deltas = sides_and_angles(self, bbox_preds, angle_preds)
        priors = grid_priors(self.prior_generator, cls_scores)
        return self._detect(cls_scores, deltas, score_factors, priors, batch_img_metas, rescale, options)


def sides_and_angles(head: Any, bbox_preds: Maps, angle_preds: Maps) -> Tensor:
    """(B, N, 5): what `DistanceAnglePointCoder` decodes."""
    sides, codes = flatten_levels(bbox_preds, 4), flatten_levels(angle_preds, head.angle_coder.encode_size)
    angles = head.angle_coder.decode(codes.flatten(0, 1), keepdim=True)
    return torch.cat([sides, angles.unflatten(0, sides.shape[:2])], 2)


class FirstStagePrediction(DensePrediction):
    """For the first stage of S2A-Net and R3Det."""

    @torch.no_grad()
    def filter_bboxes(self, cls_scores: Maps, bbox_preds: Maps) -> Any:
        """The box of each pixel's best anchor."""
        if (coder := box_coder(self.bbox_coder)) is None or coder.kind != "xywht":
            return super().filter_bboxes(cls_scores, bbox_preds)
        (anchors, sizes), deltas = (
            grid_priors(self.prior_generator, cls_scores),
            flatten_levels(bbox_preds, 5),
        )
        if (per_pixel := self.num_base_priors) > 1:
            scores = flatten_levels(cls_scores, self.cls_out_channels).amax(2)
            best = scores.unflatten(1, (-1, per_pixel)).argmax(2)[:, :, None, None].expand(-1, -1, 1, 5)
            anchors, deltas = (
                rows.unflatten(1, (-1, per_pixel)).gather(2, best)[:, :, 0]
                for rows in (anchors.expand_as(deltas), deltas)
            )
        return RefinedBoxes(ops.decode_boxes(anchors, deltas, coder), [size // per_pixel for size in sizes])


class RefinePrediction(DensePrediction):
    """For a later stage, whose priors are the boxes of the one before."""

    def predict_by_feat(  # type: ignore[override]
        self,
        cls_scores: Maps,
        bbox_preds: Maps,
        score_factors: Maps | None = None,
        rois: Any = None,
        batch_img_metas: Any = None,
        cfg: Any = None,
        rescale: bool = False,
        with_nms: bool = True,
    ) -> Any:
        if rois is None or not (options := self._detection_options(cls_scores, cfg, with_nms)):
            return super(DensePrediction, self).predict_by_feat(
                cls_scores, bbox_preds, score_factors, rois, batch_img_metas, cfg, rescale, with_nms
            )
        boxes = RefinedBoxes.of(rois)
        priors = Priors(boxes.tensor, boxes.sizes)
        return self._detect(cls_scores, bbox_preds, score_factors, priors, batch_img_metas, rescale, options)

    @torch.no_grad()
    def refine_bboxes(self, cls_scores: Maps, bbox_preds: Maps, rois: Any) -> Any:
        if (coder := box_coder(self.bbox_coder)) is None or coder.kind != "xywht":
            return super().refine_bboxes(cls_scores, bbox_preds, rois)
        boxes = RefinedBoxes.of(rois)
        return RefinedBoxes(ops.decode_boxes(boxes.tensor, flatten_levels(bbox_preds, 5), coder), boxes.sizes)


class RoIPrediction(StockHead):
    """For `StandardRoIHead`."""

    def predict_bbox(
        self,
        x: Maps,
        batch_img_metas: Metas,
        rpn_results_list: Any,
        rcnn_test_cfg: Any,
        rescale: bool = False,
    ) -> Any:
        head, cfg = self.bbox_head, rcnn_test_cfg
        is_plain = all(
            getattr(type(head), method, None) is getattr(BBoxHead, method)
            for method in ("predict_by_feat", "_predict_by_feat_single")
        )
        coder = _coder_of(head) if is_plain and head.with_reg and not head.custom_cls_channels else None
        if not (coder and (nms := _nms_options(cfg, coder.box_columns == 5))):
            note_stock_code(type(self).__name__, "prediction")
            return super().predict_bbox(x, batch_img_metas, rpn_results_list, cfg, rescale)
        proposals = Detections.of(rpn_results_list)
        # This wait spares the layers the padding that no image uses.
        if not (rows := max(proposals.counts.tolist())):
            return super().predict_bbox(x, batch_img_metas, rpn_results_list, cfg, rescale)

        priors, batch = proposals.boxes[:, :rows], len(proposals)
        image = on_device(tuple(range(batch)), priors)[:, None, None].expand(-1, rows, 1)
        predicted = self._bbox_forward(x, torch.cat([image, priors], 2).flatten(0, 1))
        logits = predicted["cls_score"].unflatten(0, (batch, rows))
        deltas = predicted["bbox_pred"].reshape(batch, rows, -1, coder.delta_columns)
        found = ops.detect_boxes(
            logits.softmax(2, dtype=coordinate_dtype(logits))[:, :, :-1],
            deltas[:, :, 0] if head.reg_class_agnostic else deltas,
            priors,
            _images(batch_img_metas, rescale, logits),
            coder,
            score_threshold=cfg["score_thr"],
            max_count=max(cfg["max_per_img"], -1),
            counts=proposals.counts,
            rescale=rescale,
            **nms,
        )
        return list(Detections(*found))
