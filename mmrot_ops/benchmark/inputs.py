"""Makers of inputs. They draw on torch's seeded generator; lengths are in pixels."""

import math

import torch
from torch import Tensor

from ..ops.samples import uniform

IMAGE = 1024


def features(*shape: int) -> Tensor:
    return uniform(-1, 1, *shape)


def boxes(count: int, smallest: float = 16, largest: float = 128, scene: float = IMAGE) -> Tensor:
    """Rotated boxes all over a square scene, with sides spread evenly on a log scale."""
    sides = uniform(math.log(smallest), math.log(largest), count, 2).exp()
    angles = uniform(-math.pi / 2, math.pi / 2, count, 1)
    return torch.cat([uniform(0, scene, count, 2), sides, angles], dim=1)


def jittered(rotated: Tensor, share: float = 0.1) -> Tensor:
    """A detector's guesses at the boxes."""
    noise = uniform(-share, share, *rotated.shape)
    sides = rotated[:, 2:4]
    centres = rotated[:, :2] + noise[:, :2] * sides.amin(dim=1, keepdim=True)
    return torch.cat([centres, sides * (1 + noise[:, 2:4]), rotated[:, 4:] + noise[:, 4:]], dim=1)


def pile(count: int) -> Tensor:
    """Boxes of which every pair overlaps."""
    return boxes(count, 64, 256, scene=32)


def clusters(count: int) -> Tensor:
    """Ten guesses at each object. The scene grows with the count: 2,000 boxes fill one image."""
    objects = boxes(count // 10, 16, 64, scene=IMAGE * math.sqrt(count / 2000))
    return jittered(objects.repeat(10, 1))


def huge_among_small(count: int) -> Tensor:
    mixed = clusters(count)
    mixed[::100, 2:4] = mixed[:, :2].max() * uniform(0.3, 1, len(mixed[::100]), 2)
    return mixed


def diagonals(count: int) -> Tensor:
    """Long thin boxes at 45°, whose horizontal bounds meet although the boxes do not."""
    thin = clusters(count)
    thin[:, 2:] = torch.tensor([400, 4, math.pi / 4]) * uniform(0.98, 1.02, count, 3)
    return thin


def class_offsets(count: int) -> Tensor:
    """Fifteen classes, moved apart as `batched_nms` moves them."""
    moved = clusters(count)
    labels = torch.randint(15, (count // 10, 1)).repeat(10, 1)
    moved[:, :2] += labels * (moved[:, :2].max() + moved[:, 2:4].max() + 1)
    return moved


def scores(count: int) -> Tensor:
    """All different, since the peers break ties in no defined order."""
    return (torch.randperm(count) + 1.0) / count


def pixel_centres(side: int, stride: int) -> Tensor:
    steps = (torch.arange(side) + 0.5) * stride
    return torch.cartesian_prod(steps, steps).flip(1)


def anchors(shapes: int = 1) -> Tensor:
    """RetinaNet's anchors for one image: 21,824 places, each with `shapes` sizes and aspects."""
    kinds = torch.arange(shapes)
    aspects = torch.tensor([1, 0.5, 2])[kinds % 3].sqrt()
    sides = 4 * 2 ** (kinds // 3 / 3)[:, None] * torch.stack([aspects, 1 / aspects], dim=1)
    levels = []
    for stride in (8, 16, 32, 64, 128):
        centres = pixel_centres(IMAGE // stride, stride)
        level = torch.zeros(len(centres), shapes, 5)
        level[..., :2], level[..., 2:4] = centres[:, None], sides * stride
        levels.append(level.flatten(0, 1))
    return torch.cat(levels)


def boxes_by_pixel(batch: int, side: int, stride: int) -> Tensor:
    """A refined anchor for each pixel of a map: (batch, side, side, 5)."""
    refined = boxes(batch * side * side, 2 * stride, 8 * stride)
    refined[:, :2] = pixel_centres(side, stride).repeat(batch, 1)
    return jittered(refined, 0.3).view(batch, side, side, 5)


def horizontal(rotated: Tensor) -> Tensor:
    """The same centres and sides without the angle, as corners."""
    return torch.cat([rotated[:, :2] - rotated[:, 2:4] / 2, rotated[:, :2] + rotated[:, 2:4] / 2], dim=1)


def outline(rotated: Tensor, unit_points: Tensor) -> Tensor:
    """Points given in each box's own frame, where it spans -1 to 1, as rows of x1, y1, x2, y2 and so on."""
    x, y = (unit_points * rotated[:, None, 2:4] / 2).unbind(-1)
    cos, sin = rotated[:, 4:].cos(), rotated[:, 4:].sin()
    return (rotated[:, None, :2] + torch.stack([x * cos - y * sin, x * sin + y * cos], dim=-1)).flatten(1)


def quadrilaterals(rotated: Tensor) -> Tensor:
    return outline(rotated, torch.tensor([[-1, -1], [1, -1], [1, 1], [-1, 1]]))


def point_sets(rotated: Tensor) -> Tensor:
    return outline(rotated, uniform(-1, 1, len(rotated), 9, 2))


def rois(count: int, batch: int = 2, rotated: bool = True, largest: float = 256) -> Tensor:
    """Proposals that lie inside the image, sorted by image as a detector gives them."""
    inside = boxes(count, 16, largest, scene=1)
    reach = (inside[:, 2:4].norm(dim=1, keepdim=True) / 2).clamp(max=IMAGE / 2)
    inside[:, :2] = reach + inside[:, :2] * (IMAGE - 2 * reach)
    images = torch.arange(count)[:, None] * batch // count
    return torch.cat([images, inside if rotated else horizontal(inside)], dim=1)


def tap_offsets(*shape: int) -> Tensor:
    """Up to two pixels, and never near a whole number, where rounding would decide the gradient."""
    return torch.randint(-2, 2, shape) + uniform(0.01, 0.99, *shape)
