"""The box coders of mmdet and mmrotate: boxes as deltas from priors, and back."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

__all__ = ["decode_boxes", "encode_boxes"]

# Kind: the columns of a prior, of its deltas, of a decoded box and of an object to encode.
KINDS = {
    "xywh": (4, 4, 4, 4),
    "xywh_of_rotated": (4, 4, 4, 5),
    "xywht": (5, 5, 5, 5),
    "xywht_on_horizontal": (4, 5, 5, 5),
    "midpoint": (4, 6, 5, 5),
    "distance": (2, 4, 4, 4),
    "distance_angle": (2, 5, 5, 5),
}
ANGLE_VERSIONS = ("oc", "le90", "le135")
_MAX_DELTAS = 6
_MAX_LOG_RATIO = math.log(1000 / 16)
_LEVEL = 0.1  # pixels: corners this close to a side of the enclosing box both lie on it


@dataclass(frozen=True)
class BoxCoder:
    """The settings of a box coder.

    Args:
        kind: `"xywh"` is `DeltaXYWHBBoxCoder`, `"xywh_of_rotated"` `DeltaXYWHHBBoxCoder`, `"xywht"`
            `DeltaXYWHTRBBoxCoder`, `"xywht_on_horizontal"` `DeltaXYWHTHBBoxCoder`, `"midpoint"`
            `MidpointOffsetCoder`, `"distance"` `DistancePointBBoxCoder` and `"distance_angle"`
            `DistanceAnglePointCoder`.
        means: subtracted from the deltas, which are then divided by `stds`. Both may be left empty.
        angle_unit: the radians in an angle delta of 1, which is mmrotate's `norm_factor` times pi.
        centre_clamp: how many pixels a centre may move, if there is a limit.
        clips: whether `detect_boxes` keeps the boxes in their image.
    """

    kind: str
    means: tuple[float, ...] = ()
    stds: tuple[float, ...] = ()
    angle_version: str = "oc"
    angle_unit: float = 1.0
    edge_swap: bool = False
    proj_xy: bool = False
    centre_clamp: float | None = None
    clips: bool = False

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise ValueError(f"kind must be one of {', '.join(KINDS)}, got {self.kind!r}")
        if self.angle_version not in ANGLE_VERSIONS:
            raise ValueError(f"angle_version must be one of {ANGLE_VERSIONS}, got {self.angle_version!r}")
        for name, default in (("means", 0.0), ("stds", 1.0)):
            values = tuple(map(float, getattr(self, name))) or (default,) * self.delta_columns
            if len(values) != self.delta_columns:
                raise ValueError(f"{name} must have {self.delta_columns} numbers, got {values}")
            object.__setattr__(self, name, values)
        if not (self.angle_unit and all(self.stds)):
            raise ValueError(
                f"angle_unit and stds must be numbers other than 0, got {self.angle_unit}, {self.stds}"
            )
        if not self.kind.startswith("xywht") and (self.edge_swap or self.proj_xy or self.angle_unit != 1):
            raise ValueError(f"edge_swap, proj_xy and angle_unit do not apply to the kind {self.kind!r}")

    @property
    def prior_columns(self) -> int:
        return KINDS[self.kind][0]

    @property
    def delta_columns(self) -> int:
        return KINDS[self.kind][1]

    @property
    def box_columns(self) -> int:
        return KINDS[self.kind][2]

    @property
    def object_columns(self) -> int:
        return KINDS[self.kind][3]

    @property
    def numbers(self) -> list[float]:
        """The form in which an op takes it."""
        choices = list(KINDS).index(self.kind), ANGLE_VERSIONS.index(self.angle_version)
        flags = self.edge_swap, self.proj_xy, self.clips, self.centre_clamp is not None
        padding = (0,) * (_MAX_DELTAS - self.delta_columns)
        sizes = self.centre_clamp or 0, self.angle_unit, *self.means, *padding, *self.stds, *padding
        return [float(number) for number in (*choices, *flags, *sizes)]

    @classmethod
    def from_numbers(cls, numbers: Sequence[float]) -> "BoxCoder":
        index, version, edge_swap, proj_xy, clips, clamps, centre_clamp, angle_unit, *moments = numbers
        kind = list(KINDS)[int(index)]
        means, stds = (tuple(moments[start : start + KINDS[kind][1]]) for start in (0, _MAX_DELTAS))
        flags = bool(edge_swap), bool(proj_xy), centre_clamp if clamps else None, bool(clips)
        return cls(kind, means, stds, ANGLE_VERSIONS[int(version)], angle_unit, *flags)


def encode_boxes(priors: Tensor, boxes: Tensor, coder: BoxCoder) -> Tensor:
    """The deltas that lead from each prior to its box. The two broadcast."""
    px, py, pw, ph, prior_angle = _centred(priors)
    x, y, w, h, angle = _centred(boxes)
    dx, dy = x - px, y - py
    if coder.prior_columns == 2:
        dx, dy = _rotated(dx, dy, -angle)
        deltas = [w / 2 - dx, h / 2 - dy, w / 2 + dx, h / 2 + dy, angle]
    else:
        rest: Sequence[Tensor] = ()
        if coder.box_columns == 5:
            w, h, angle = _regular(w, h, angle, coder.angle_version)
        if coder.kind == "midpoint":
            rest = _midpoint_offsets(w, h, angle)
        if coder.kind in ("midpoint", "xywh_of_rotated"):
            w, h = enclosing_size(w, h, angle)
        elif coder.box_columns == 5:
            turn = angle - prior_angle
            if coder.edge_swap:
                near, far = (_wrapped(t, coder.angle_version).abs() for t in (turn, turn + math.pi / 2))
                w, h, turn = _turned_unless(near < far, w, h, turn)
            rest = [_wrapped(turn, coder.angle_version) / coder.angle_unit]
        if coder.proj_xy:
            dx, dy = _rotated(dx, dy, -prior_angle)
        deltas = [dx / pw, dy / ph, (w / pw).log(), (h / ph).log(), *rest]
    scaled = [(delta - mean) / std for delta, mean, std in zip(deltas, coder.means, coder.stds, strict=False)]
    return torch.stack(torch.broadcast_tensors(*scaled), -1)


def decode_boxes(priors: Tensor, deltas: Tensor, coder: BoxCoder) -> Tensor:
    """The boxes that the deltas make of their priors. The two broadcast."""
    px, py, pw, ph, angle = _centred(priors)
    d = [deltas[..., i] * coder.stds[i] + coder.means[i] for i in range(coder.delta_columns)]
    if coder.prior_columns == 2:
        dx, dy, w, h = (d[2] - d[0]) / 2, (d[3] - d[1]) / 2, d[0] + d[2], d[1] + d[3]
        if coder.box_columns == 5:
            dx, dy = _rotated(dx, dy, d[4])
    else:
        dx, dy, limit = pw * d[0], ph * d[1], coder.centre_clamp
        if coder.proj_xy:
            dx, dy = _rotated(dx, dy, angle)
        elif limit is not None:
            dx, dy = dx.clamp(-limit, limit), dy.clamp(-limit, limit)
        lowest = -_MAX_LOG_RATIO if limit is None else None
        w, h = pw * d[2].clamp(lowest, _MAX_LOG_RATIO).exp(), ph * d[3].clamp(lowest, _MAX_LOG_RATIO).exp()
    x, y = px + dx, py + dy
    if coder.box_columns == 4:
        return torch.stack([x - w / 2, y - h / 2, x + w / 2, y + h / 2], -1)
    if coder.kind == "midpoint":
        w, h, angle = _regular(*_through_midpoints(w, h, d[4], d[5]), coder.angle_version)
    else:
        angle = _wrapped(angle + d[4] * coder.angle_unit, coder.angle_version)
        if coder.edge_swap:
            w, h, angle = _turned_unless(w > h, w, h, angle)
            angle = _wrapped(angle, coder.angle_version)
    return torch.stack(torch.broadcast_tensors(x, y, w, h, angle), -1)


def enclosing_size(w: Tensor, h: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    """The width and height of the horizontal box around a rotated one."""
    cos, sin = angle.cos(), angle.sin()
    return (w * cos).abs() + (h * sin).abs(), (w * sin).abs() + (h * cos).abs()


def _centred(rows: Tensor) -> tuple[Tensor, ...]:
    """Centre, size and angle of points, corner boxes or rotated boxes."""
    columns = rows.unbind(-1)
    if len(columns) == 5:
        return columns
    zero = torch.zeros_like(columns[0])
    if len(columns) == 2:
        return *columns, zero, zero, zero
    x1, y1, x2, y2 = columns
    return (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1, zero


def _rotated(x: Tensor, y: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    cos, sin = angle.cos(), angle.sin()
    return x * cos - y * sin, x * sin + y * cos


def _wrapped(angle: Tensor, version: str) -> Tensor:
    lowest = -math.pi / 4 if version == "le135" else -math.pi / 2
    return angle if version == "oc" else (angle - lowest) % math.pi + lowest


def _turned_unless(stays: Tensor, w: Tensor, h: Tensor, angle: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return w.where(stays, h), h.where(stays, w), angle.where(stays, angle + math.pi / 2)


def _regular(w: Tensor, h: Tensor, angle: Tensor, version: str) -> tuple[Tensor, Tensor, Tensor]:
    if version != "oc":
        w, h, angle = _turned_unless(w > h, w, h, angle)
        return w, h, _wrapped(angle, version)
    angle = (angle + math.pi / 2) % math.pi
    stays = angle < math.pi / 2
    return w.where(stays, h), h.where(stays, w), angle.where(stays, angle - math.pi / 2) - math.pi / 2


def _midpoint_offsets(w: Tensor, h: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    """Where the top and right corners lie along the sides of the enclosing box, from their middles."""
    width, height = enclosing_size(w, h, angle)
    corners = [_rotated(along * w, across * h, angle) for along in (-0.5, 0.5) for across in (-0.5, 0.5)]
    top = functools.reduce(torch.maximum, [x.where(y + height / 2 <= _LEVEL, -math.inf) for x, y in corners])
    right = functools.reduce(torch.maximum, [y.where(width / 2 - x <= _LEVEL, -math.inf) for x, y in corners])
    return top / width, right / height


def _through_midpoints(w: Tensor, h: Tensor, top: Tensor, right: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The offsets give a parallelogram. Its shorter diagonal is stretched, which makes it a rectangle."""
    u = torch.stack([top.clamp(-0.5, 0.5) * w, -h / 2])
    v = torch.stack([w / 2, right.clamp(-0.5, 0.5) * h])
    longer = torch.maximum(_length(u), _length(v))
    u, v = u * (longer / _length(u)), v * (longer / _length(v))
    first = _length(v - u) > _length(v + u)
    side, other = (v - u).where(first, v + u), (v + u).where(first, v - u)
    # A vertical side gives atan(inf). Either direction along it names the same box.
    return _length(side), _length(other), (side[1] / side[0]).atan()


def _length(vector: Tensor) -> Tensor:
    return vector.square().sum(0).sqrt()
