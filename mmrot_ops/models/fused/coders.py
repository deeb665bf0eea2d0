"""Reads the settings of a stock box coder."""

import math
from typing import Any

from ...ops.box_coders import BoxCoder

_KINDS = {
    "mmdet.DeltaXYWHBBoxCoder": "xywh",
    "mmdet.DistancePointBBoxCoder": "distance",
    "mmrotate.DeltaXYWHHBBoxCoder": "xywh_of_rotated",
    "mmrotate.DeltaXYWHTRBBoxCoder": "xywht",
    "mmrotate.DeltaXYWHTHBBoxCoder": "xywht_on_horizontal",
    "mmrotate.MidpointOffsetCoder": "midpoint",
    "mmrotate.DistanceAnglePointCoder": "distance_angle",
}


def box_coder(stock: Any) -> BoxCoder | None:
    """What the ops need to code as `stock` does, or None for any other class, a subclass included."""
    kind = _KINDS.get(f"{type(stock).__module__.partition('.')[0]}.{type(stock).__name__}")
    settings = vars(stock)
    if kind is None or settings.get("angle_version", "oc") not in ("oc", "le90", "le135"):
        return None
    # Of mmrotate's own decoders only this one clips, whatever `clip_border` says.
    clips = kind == "xywht" or (kind in ("xywh", "xywh_of_rotated", "distance") and stock.clip_border)
    return BoxCoder(
        kind,
        means=tuple(settings.get("means", ())),
        stds=tuple(settings.get("stds", ())),
        angle_version=settings.get("angle_version", "oc"),
        angle_unit=stock.norm_factor * math.pi if settings.get("norm_factor") else 1.0,
        edge_swap=bool(settings.get("edge_swap")),
        proj_xy=bool(settings.get("proj_xy")),
        centre_clamp=stock.ctr_clamp if settings.get("add_ctr_clamp") else None,
        clips=bool(clips),
    )
