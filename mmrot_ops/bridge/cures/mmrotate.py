"""Faults of mmrotate."""

import collections.abc
import copy
import functools
import inspect
import itertools
import logging
from types import SimpleNamespace
from typing import Any

from ._calls import with_method
from ._hook import cure, defines, mentions
from .mmdet import keep_rois_wide


@cure(
    "mmrotate.models.detectors.refine_single_stage",
    "imports Sequence from collections, which fails on Python 3.10 and later",
    mentions("from collections import Sequence"),
    before=True,
)
def alias_sequence(module: Any) -> None:
    collections.Sequence = collections.abc.Sequence  # type: ignore[attr-defined]


@cure(
    "mmrotate.evaluation.functional.mean_ap",
    "DOTAMetric spends seconds starting four processes for milliseconds of work",
    mentions("get_context('spawn').Pool("),
)
def score_in_process(module: Any) -> None:
    pool = SimpleNamespace(starmap=lambda f, rows: list(itertools.starmap(f, rows)), close=lambda: None)
    module.get_context = lambda method: SimpleNamespace(Pool=lambda processes: pool)


@cure(
    "mmrotate.structures.bbox.box_converters",
    "qbox2rbox fails on any dtype but float32",
    mentions("cv2.minAreaRect("),
)
def convert_in_float32(module: Any) -> None:
    from mmdet.structures.bbox import register_box_converter

    convert = module.qbox2rbox

    @functools.wraps(convert)
    def qbox2rbox(boxes: Any) -> Any:
        return convert(boxes.float())

    module.qbox2rbox = qbox2rbox
    register_box_converter(module.QuadriBoxes, module.RotatedBoxes, converter=qbox2rbox, force=True)


@cure(
    "mmrotate.models.losses.convex_giou_loss",
    "BCConvexGIoULoss moves two terms to a GPU",
    mentions(".cuda()"),
)
def keep_loss_on_its_device(module: Any) -> None:
    module.bc_convex_giou_loss = with_method(module.bc_convex_giou_loss, "cuda", lambda tensor: tensor)


@cure(
    "mmrotate.models.task_modules.assigners.sas_assigner",
    "SASAssigner fails on a pyramid level with fewer than topk points",
    defines("SASAssigner.assign"),
)
def take_what_a_level_has(module: Any) -> None:
    def topk(tensor: Any, k: int, dim: int = -1, **kwargs: Any) -> Any:
        return tensor.topk(min(k, tensor.shape[dim]), dim, **kwargs)

    module.SASAssigner.assign = with_method(module.SASAssigner.assign, "topk", topk)


@cure(
    "mmrotate.models.roi_heads.roi_extractors.rotate_single_level_roi_extractor",
    "RotatedSingleRoIExtractor rounds RoIs to half precision along with the features",
    mentions("rois.type_as("),
    needs_our_ext=True,
)
def keep_rotated_rois_wide(module: Any) -> None:
    keep_rois_wide(module.RotatedSingleRoIExtractor)


def _gaussian_has_no_peak(module: Any) -> bool:
    import torch

    if not defines("CSLCoder.encode")(module):
        return False
    target = module.CSLCoder("le90", omega=4, radius=3).encode(torch.zeros(1, 1, device="cpu"))
    return bool(target.max() < 0.5)


@cure(
    "mmrotate.models.task_modules.coders.angle_coder",
    "CSLCoder's Gaussian target is all but zero, so CSL learns no angle",
    _gaussian_has_no_peak,
)
def centre_the_gaussian(module: Any) -> None:
    import torch

    encode = module.CSLCoder.encode

    @functools.wraps(encode)
    def encode_with_peak(self: Any, angle_targets: Any) -> Any:
        if self.window != "gaussian":
            return encode(self, angle_targets)
        own_bin = ((angle_targets.float().rad2deg() + self.angle_offset) / self.omega).floor()
        steps = (torch.arange(self.encode_size, device=own_bin.device) - own_bin) % self.encode_size
        distance = torch.minimum(steps, self.encode_size - steps)  # in bins, the short way round
        return torch.exp(-distance.square() / (2 * self.radius**2)).to(angle_targets.dtype)

    module.CSLCoder.encode = encode_with_peak


@cure(
    "mmrotate.structures.bbox.bbox_overlaps",
    "fake_rbbox_overlaps, and so every hbox RetinaNet, fails on an image with no object",
    defines("fake_rbbox_overlaps", "rbbox_overlaps"),
)
def overlap_no_rotated_boxes(module: Any) -> None:
    overlaps = module.fake_rbbox_overlaps

    @functools.wraps(overlaps)
    def fake_rbbox_overlaps(bboxes1: Any, bboxes2: Any, *args: Any, **kwargs: Any) -> Any:
        if len(bboxes1) and len(bboxes2):
            return overlaps(bboxes1, bboxes2, *args, **kwargs)
        return module.rbbox_overlaps(bboxes1.tensor, bboxes2.tensor, *args, **kwargs)

    module.fake_rbbox_overlaps = fake_rbbox_overlaps


_THINNEST = 0.01  # pixels; corners that lie on one line are this close to it after rounding


def _skip_flat_boxes(dataset: Any) -> None:
    import cv2
    import numpy as np
    from mmengine import print_log

    filter_data = dataset.filter_data

    def is_flat(instance: dict[str, Any]) -> bool:
        # An image without a label file has one instance with no corners.
        corners = np.array(instance["bbox"], np.float32).reshape(-1, 2)
        return len(corners) == 4 and min(cv2.minAreaRect(corners - corners[0])[1]) < _THINNEST

    @functools.wraps(filter_data)
    def filter_boxes_and_images(self: Any) -> Any:
        places = []
        for image in () if self.test_mode else self.data_list:
            kept = [instance for instance in image["instances"] if not is_flat(instance)]
            places += [image["img_path"]] * (len(image["instances"]) - len(kept))
            image["instances"] = kept
        if places:
            note = f"Boxes with no width are not trained on: {len(places)}, the first in {places[0]}"
            print_log(note, "current", logging.WARNING)
        return filter_data(self)

    dataset.filter_data = filter_boxes_and_images


def _cure_flat_boxes(name: str) -> None:
    @cure(
        f"mmrotate.datasets.{name.lower()}",
        f"one box with no width in {name}Dataset makes the loss NaN",
        defines(f"{name}Dataset.filter_data"),
    )
    def skip_flat_boxes(module: Any) -> None:
        _skip_flat_boxes(getattr(module, f"{name}Dataset"))


for _name in ("DOTA", "DIOR", "HRSC"):
    _cure_flat_boxes(_name)


@cure(
    "mmrotate.models.roi_heads.bbox_heads.gv_bbox_head",
    "Gliding Vertex's rbox config cannot predict: rescaling turns its boxes back into corners",
    mentions("scale_boxes(qboxes"),
)
def rescale_rotated_boxes(module: Any) -> None:
    predict = module.GVBBoxHead._predict_by_feat_single

    @functools.wraps(predict)
    def predict_then_rescale(self: Any, *args: Any, **kwargs: Any) -> Any:
        from mmrotate.structures import RotatedBoxes

        given = inspect.signature(predict).bind(self, *args, **kwargs).arguments
        if self.predict_box_type != "rbox" or not given.get("rescale"):
            return predict(**given)
        found = predict(**given | {"rescale": False})
        boxes = RotatedBoxes(found.bboxes.reshape(-1, 5))
        boxes.rescale_([1 / factor for factor in given["img_meta"]["scale_factor"]])
        found.bboxes = boxes.tensor.view_as(found.bboxes)
        return found

    module.GVBBoxHead._predict_by_feat_single = predict_then_rescale


@cure(
    "mmrotate.models.dense_heads.h2rbox_head",
    "H2RBoxHead cannot predict without square_classes: it returns the boxes from before NMS",
    defines("H2RBoxHead._predict_by_feat_single"),
)
def predict_with_no_square_class(module: Any) -> None:
    predict = module.H2RBoxHead._predict_by_feat_single

    @functools.wraps(predict)
    def predict_as_if_there_were_one(self: Any, *args: Any, **kwargs: Any) -> Any:
        self.square_classes = self.square_classes or [-1]  # a label that no box has
        return predict(self, *args, **kwargs)

    module.H2RBoxHead._predict_by_feat_single = predict_as_if_there_were_one


# float32 loses the determinant of a turned covariance, sign and all, at about 3,000 to 1.
_LONGEST_ASPECT = 500
_SHORTEST_SIDE = 1e-3  # The gradients divide by its eighth power.


def _keep_gaussians_regular(module: Any) -> None:
    import torch

    to_gaussian = module.xy_wh_r_2_xy_sigma

    @functools.wraps(to_gaussian)
    def xy_wh_r_2_xy_sigma(xywhr: Any) -> Any:
        sides = xywhr[..., 2:4]
        least = (sides.amax(-1, keepdim=True) / _LONGEST_ASPECT).clamp(min=_SHORTEST_SIDE)
        # Unlike a clamp, this leaves a thin box the gradient that widens it.
        sides = sides + (least - sides).clamp(min=0).detach()
        return to_gaussian(torch.cat([xywhr[..., :2], sides, xywhr[..., 4:]], -1))

    module.xy_wh_r_2_xy_sigma = xy_wh_r_2_xy_sigma
    if defines("GDLoss.BAG_PREP")(module):
        module.GDLoss.BAG_PREP["xy_wh_r"] = xy_wh_r_2_xy_sigma


for _file, _loss in {
    "gaussian_dist_loss": "GDLoss",
    "gaussian_dist_loss_v1": "GDLoss_v1",
    "kf_iou_loss": "KFLoss",
}.items():
    cure(
        f"mmrotate.models.losses.{_file}",
        f"one predicted box with no width, as FCOS gives at first, makes {_loss} NaN",
        defines("xy_wh_r_2_xy_sigma"),
    )(_keep_gaussians_regular)


def _assign_the_predicted_points(head_class: Any, method: str) -> None:
    loss_by_feat = head_class.loss_by_feat

    @functools.wraps(loss_by_feat)
    def loss_with_x_first(self: Any, cls_scores: Any, pts_preds_init: Any, *args: Any, **kwargs: Any) -> Any:
        get_targets = getattr(self, method)

        def get_targets_with_x_first(*args: Any, **kwargs: Any) -> Any:
            call = inspect.signature(get_targets).bind(*args, **kwargs)
            if call.arguments.get("stage") == "refine":
                offsets = [level.detach() for level in pts_preds_init]
                sizes = [level.shape[-2:] for level in offsets]
                centres, _ = self.get_points(sizes, call.arguments["batch_img_metas"], offsets[0].device)
                levels = self.offset_to_pts(centres, offsets)
                call.arguments["proposals_list"] = [list(image) for image in zip(*levels, strict=True)]
            return get_targets(*call.args, **call.kwargs)

        head = copy.copy(self)  # shares its layers, and leaves the model as it is for other threads
        setattr(head, method, get_targets_with_x_first)
        return loss_by_feat(head, cls_scores, pts_preds_init, *args, **kwargs)

    head_class.loss_by_feat = loss_with_x_first


def _cure_mirrored_points(file: str, head: str, method: str) -> None:
    @cure(
        f"mmrotate.models.dense_heads.{file}",
        f"{head} assigns objects to mirror images of its point sets, with x and y swapped",
        defines(f"{head}.loss_by_feat", f"{head}.{method}"),
    )
    def assign_the_predicted_points(module: Any) -> None:
        _assign_the_predicted_points(getattr(module, head), method)


_cure_mirrored_points("rotated_reppoints_head", "RotatedRepPointsHead", "get_targets")
_cure_mirrored_points("oriented_reppoints_head", "OrientedRepPointsHead", "get_targets")
_cure_mirrored_points("sam_reppoints_head", "SAMRepPointsHead", "get_targets")
_cure_mirrored_points("cfa_head", "CFAHead", "get_cfa_targets")


def _bound_steep_gradients(function: Any, convex_giou: Any) -> None:
    forward = function.forward

    def forward_and_bound(
        ctx: Any,
        pred: Any,
        target: Any,
        weight: Any = None,
        reduction: Any = None,
        avg_factor: Any = None,
        loss_weight: float = 1.0,
    ) -> Any:
        loss = forward(ctx, pred, target, weight, reduction, avg_factor, loss_weight)
        gradient = convex_giou(pred, target)[1] * (1 if weight is None else weight.reshape(-1, 1))
        dropped = (gradient > 1).any(1, keepdim=True)
        bounded = -gradient / gradient.abs().amax(1, keepdim=True) * (loss_weight / max(len(pred), 1))
        ctx.convex_points_grad = bounded.where(dropped, ctx.convex_points_grad)
        return loss

    function.forward = staticmethod(forward_and_bound)


def _cure_dropped_gradients(loss: str) -> None:
    function = f"{loss}Fuction"  # as mmrotate spells it

    @cure(
        "mmrotate.models.losses.convex_giou_loss",
        f"{loss} drops a gradient above 1, so a thin object's box may never be learned",
        lambda module: defines(function)(module) and mentions("grad[unvaild_inds] = 1e-6")(module),
        needs_our_ext=True,  # It takes a steep gradient to be right, which is known only of our kernel.
    )
    def bound_steep_gradients(module: Any) -> None:
        _bound_steep_gradients(getattr(module, function), module.convex_giou)


_cure_dropped_gradients("ConvexGIoULoss")
_cure_dropped_gradients("BCConvexGIoULoss")
