"""Loaders of what we are timed against. Each raises ImportError, with the reason, where it is absent."""

import importlib
import os
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib.machinery import ExtensionFileLoader
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from .. import bridge, reference
from .workload import Loader, Peer

IOU_THRESHOLDS = 0.5, 0.4  # of RetinaNet's assigner


def choose_kernels(bridged: bool) -> None:
    """Settle whose kernels `mmcv.ops` calls in this process. This must come before it is imported."""
    if bridged:  # At the front, the bridge wins over a compiled mmcv.
        if sys.meta_path[0] is not bridge.ExtFinder:
            sys.meta_path.insert(0, bridge.ExtFinder)  # type: ignore[arg-type]
        return
    spec = find_spec("mmcv") and find_spec("mmcv._ext")
    if not (spec and isinstance(spec.loader, ExtensionFileLoader)):
        raise ImportError("no compiled mmcv: name an interpreter that has one with --peer")


def is_installed(package: str) -> bool:
    return find_spec(package) is not None


def _function(module: str, name: str, **keywords: Any) -> Callable[..., Any]:
    return partial(getattr(importlib.import_module(module), name), **keywords)


def mmcv(op: str, **options: Any) -> Peer:
    return Peer("mmcv", partial(_function, "mmcv.ops", op), needs_mmcv=True, **options)


def torchvision(op: str, keywords: dict[str, Any] | None = None, **options: Any) -> Peer:
    return Peer("torchvision", partial(_function, "torchvision.ops", op, **keywords or {}), **options)


def plain_torch(op: str, **options: Any) -> Peer:
    """Our own reference, for where no other library has the op."""
    return Peer("plain torch", lambda: getattr(reference, op), **options)


def to_degrees(*boxes: Tensor) -> tuple[Tensor, ...]:
    """torchvision's angles turn the other way."""
    return tuple(torch.cat([b[:, :4], -b[:, 4:].rad2deg()], dim=1) for b in boxes)


def powerboxes(load: Loader, slow: bool = False) -> Peer:
    def in_degrees(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        value = value.double()
        return torch.cat([value[:, :4], value[:, 4:].rad2deg()], dim=1) if value.dim() == 2 else value

    return Peer("powerboxes", load, lambda *given: tuple(map(in_degrees, given)), ("cpu",), slow=slow)


def powerboxes_iou() -> Callable[..., Tensor]:
    os.environ["RAYON_NUM_THREADS"] = str(torch.get_num_threads())
    from powerboxes import parallel_rotated_iou_distance as distance

    return lambda boxes1, boxes2: torch.from_numpy(distance(boxes1.numpy(), boxes2.numpy())).neg_().add_(1)


def powerboxes_nms() -> Callable[..., tuple[Tensor, Tensor]]:
    from powerboxes import rtree_rotated_nms

    def with_detections(boxes: Tensor, scores: Tensor, threshold: float) -> tuple[Tensor, Tensor]:
        kept = torch.from_numpy(rtree_rotated_nms(boxes.numpy(), scores.numpy(), threshold, 0)).long()
        return torch.cat([boxes[kept, :4], boxes[kept, 4:].deg2rad(), scores[kept, None]], dim=1), kept

    return with_detections


def openvino_deform_conv() -> Callable[..., Tensor]:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # or its import may call home
    import openvino
    from openvino import opset8

    @cache
    def compiled(features: Tensor, offset: Tensor, weight: Tensor, stride: int, padding: int) -> Any:
        maps = [opset8.parameter(list(tensor.shape), openvino.Type.f32) for tensor in (features, offset)]
        steps = [stride] * 2, [padding] * 2, [padding] * 2, [1, 1]
        output = opset8.deformable_convolution(
            *maps, opset8.constant(weight.numpy()), *steps, bilinear_interpolation_pad=True
        )
        settings = dict(INFERENCE_NUM_THREADS=torch.get_num_threads(), INFERENCE_PRECISION_HINT="f32")
        return openvino.Core().compile_model(openvino.Model([output], maps), "CPU", settings)

    def convolve(features: Tensor, offset: Tensor, weight: Tensor, stride: int, padding: int) -> Tensor:
        model = compiled(features, offset, weight, stride, padding)
        return torch.from_numpy(
            model([features.numpy(), offset.numpy()], share_inputs=True, share_outputs=True)[0]
        )

    return convolve


def torchvision_nms() -> Callable[..., tuple[Tensor, Tensor]]:
    from torchvision.ops import nms

    def with_detections(boxes: Tensor, scores: Tensor, threshold: float) -> tuple[Tensor, Tensor]:
        kept = nms(boxes, scores, threshold)
        return torch.cat([boxes[kept], scores[kept, None]], dim=1), kept

    return with_detections


def mmcv_level_loop() -> Callable[..., Tensor]:
    """One masked call for each pyramid level, as in the stock extractors."""
    pool = _function("mmcv.ops", "roi_align_rotated")

    def extract(
        maps: Sequence[Tensor], rois: Tensor, levels: Tensor, size: int, scales: Sequence[float], ratio: int
    ) -> Tensor:
        pooled = maps[0].new_zeros(len(rois), maps[0].shape[1], size, size)
        for level, scale in enumerate(scales):
            chosen = (levels == level).nonzero().squeeze(1)
            pooled[chosen] = pool(maps[level], rois[chosen], size, scale, ratio, True, True)
        return pooled

    return extract


def mmrotate_align_conv() -> Callable[..., Tensor]:
    from mmrotate.models.layers import AlignConv

    module = AlignConv(256, 3, [8])
    module.relu = torch.nn.Identity()
    del module.deform_conv.weight

    def convolve(features: Tensor, boxes: Tensor, weight: Tensor, stride: int) -> Tensor:
        module.deform_conv.weight = weight
        return module.forward_single(features, boxes, stride)

    return convolve


def _stock_assigner(name: str, *settings: Any) -> Callable[..., Any]:
    """Its `assign`, on the fields of the priors, any further arguments, and the objects."""
    from mmengine.structures import InstanceData
    from mmrotate.models.task_modules import RBboxOverlaps2D
    from mmrotate.registry import TASK_UTILS

    assigner = TASK_UTILS.get(name)(*settings, iou_calculator=dict(type=RBboxOverlaps2D))

    def assign(priors: dict[str, Any], *more: Any, boxes: Any, labels: Tensor | None = None) -> Any:
        labels = boxes.new_zeros(len(boxes), dtype=torch.long) if labels is None else labels
        result = assigner.assign(InstanceData(**priors), *more, InstanceData(bboxes=boxes, labels=labels))
        return result.gt_inds, result.max_overlaps.clamp(min=0)

    return assign


def mmrotate_assigner() -> Callable[..., tuple[Tensor, Tensor]]:
    assign = _stock_assigner("mmdet.MaxIoUAssigner", *IOU_THRESHOLDS)
    return lambda anchors, boxes, *_: assign(dict(priors=anchors), boxes=boxes)


def mmdet_soft_labels() -> Callable[..., list[Tensor]]:
    assign = _stock_assigner("mmdet.DynamicSoftLabelAssigner")
    from mmrotate.structures import RotatedBoxes

    def one_image(
        logits: Tensor, found: Tensor, priors: Tensor, boxes: Tensor, labels: Tensor, *_: Any
    ) -> Any:
        predicted = dict(scores=logits[0], bboxes=found[0], priors=priors)
        return [part[None] for part in assign(predicted, boxes=RotatedBoxes(boxes), labels=labels)]

    return one_image


def mmrotate_atss() -> Callable[..., list[Tensor]]:
    assign = _stock_assigner("RotatedATSSAssigner", 9)
    from mmrotate.structures import RotatedBoxes

    def one_image(priors: Tensor, level_sizes: list[int], boxes: Tensor, *_: Any) -> Any:
        parts = assign(dict(priors=RotatedBoxes(priors)), level_sizes, boxes=RotatedBoxes(boxes))
        return [part[None] for part in parts]

    return one_image


def mmdet_giou_loss() -> Callable[..., Tensor]:
    return _function("mmdet.models.losses", "GIoULoss")()


def compiled_giou_loss() -> Callable[..., Tensor]:
    torch.compiler.reset()  # or a second size would get slower code that serves any size
    return torch.compile(mmdet_giou_loss())


def versions() -> str:
    """The peer's mmcv and the torch under it."""
    return f"mmcv {importlib.import_module('mmcv.version').__version__} on torch {torch.__version__}"
