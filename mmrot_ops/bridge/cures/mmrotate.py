"""Faults of mmrotate."""

import collections.abc
import functools
import itertools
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
