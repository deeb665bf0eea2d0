"""Sends `mmcv.ops`' functions and layers straight to our ops, and not by way of `_ext`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from ._hook import cure, defines

# Function: its module in mmcv.ops, and the autograd class, if any, that spells out its arguments.
FUNCTIONS = {
    "roi_align": ("roi_align", "RoIAlignFunction"),
    "roi_align_rotated": ("roi_align_rotated", "RoIAlignRotatedFunction"),
    "riroi_align_rotated": ("riroi_align_rotated", "RiRoIAlignRotatedFunction"),
    "deform_roi_pool": ("deform_roi_pool", "DeformRoIPoolFunction"),
    "rotated_feature_align": ("rotated_feature_align", None),
    "deform_conv2d": ("deform_conv", "DeformConv2dFunction"),
    "modulated_deform_conv2d": ("modulated_deform_conv", "ModulatedDeformConv2dFunction"),
    "carafe": ("carafe", "CARAFEFunction"),
    "carafe_naive": ("carafe", "CARAFENaiveFunction"),
    "masked_conv2d": ("masked_conv", "MaskedConv2dFunction"),
    "sigmoid_focal_loss": ("focal_loss", "SigmoidFocalLossFunction"),
    "box_iou_rotated": ("box_iou_rotated", None),
    "box_iou_quadri": ("box_iou_quadri", None),
    "nms_rotated": ("nms", None),
    "nms_match": ("nms", None),
    "active_rotated_filter": ("active_rotated_filter", "ActiveRotatedFilterFunction"),
    "convex_iou": ("convex_iou", None),
    "min_area_polygons": ("min_area_polygons", None),
}
# The layers that call an autograd class and not the function, with the attributes that they pass to it.
LAYERS = {
    "roi_align_rotated": ("RoIAlignRotated", "output_size spatial_scale sampling_ratio aligned clockwise"),
    "riroi_align_rotated": (
        "RiRoIAlignRotated",
        "out_size spatial_scale num_samples num_orientations clockwise",
    ),
}


def _arguments(function: Callable[..., Any]) -> list[tuple[str, Any]]:
    parameters = inspect.signature(function).parameters
    return [(name, parameter.default) for name, parameter in parameters.items() if name != "ctx"]


def _takes_our_arguments(name: str, autograd_class: str | None, module: Any) -> bool:
    """A release whose function differs from ours keeps it."""
    if not defines(name, autograd_class or name)(module):
        return False
    from .. import direct

    theirs = getattr(module, autograd_class).forward if autograd_class else getattr(module, name)
    return _arguments(theirs) == _arguments(getattr(direct, name))


def _go_direct(name: str, module: Any) -> None:
    import torch

    from .. import direct

    ours, theirs = getattr(direct, name), getattr(module, name)

    def function(*args: Any, **kwargs: Any) -> Any:
        # A trace for mmdeploy has to meet mmcv's class, which says how to export it.
        return (theirs if torch.jit.is_tracing() else ours)(*args, **kwargs)

    functools.update_wrapper(function, ours, assigned=("__name__", "__qualname__"))
    function.__module__ = module.__name__  # where pickle looks for it
    setattr(module, name, function)
    if name not in LAYERS:
        return
    layer, attributes = getattr(module, LAYERS[name][0]), LAYERS[name][1].split()
    signature = inspect.signature(layer.forward)

    @functools.wraps(layer.forward)
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        tensors = signature.bind(self, *args, **kwargs).args[1:] if kwargs else args
        return function(*tensors, *[getattr(self, attribute) for attribute in attributes])

    layer.forward = forward


def _declare(name: str, module_name: str, autograd_class: str | None) -> None:
    fault = f"{name} makes needless copies on its way to `_ext`"

    @cure(f"mmcv.ops.{module_name}", fault, functools.partial(_takes_our_arguments, name, autograd_class))
    def go_direct(module: Any) -> None:
        _go_direct(name, module)


for _name, _place in FUNCTIONS.items():
    _declare(_name, *_place)


@cure(
    "mmcv.ops.multi_scale_deform_attn",
    "deformable attention has no CPU kernel, and on a GPU rounds its locations to half precision under AMP",
    defines("MultiScaleDeformableAttnFunction", "multi_scale_deformable_attn_pytorch"),
)
def attend_directly(module: Any) -> None:
    """This op has no function: layers call its autograd class on a GPU, and its torch form elsewhere."""
    import torch

    from ...ops.ms_deform_attn import level_starts, ms_deform_attn

    autograd_class = module.MultiScaleDeformableAttnFunction
    by_ext, by_torch = autograd_class.apply, module.multi_scale_deformable_attn_pytorch

    def apply(*args: Any) -> Any:
        return by_ext(*args) if torch.jit.is_tracing() else ms_deform_attn(*args[:5])

    @functools.wraps(by_torch)
    def by_kernel(
        value: Any, value_spatial_shapes: Any, sampling_locations: Any, attention_weights: Any
    ) -> Any:
        if torch.jit.is_tracing() or not value.is_cpu:
            return by_torch(value, value_spatial_shapes, sampling_locations, attention_weights)
        shapes = torch.as_tensor(value_spatial_shapes, device=value.device)
        return ms_deform_attn(value, shapes, level_starts(shapes), sampling_locations, attention_weights)

    autograd_class.apply = staticmethod(apply)
    module.multi_scale_deformable_attn_pytorch = by_kernel
