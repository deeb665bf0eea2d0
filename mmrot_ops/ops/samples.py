"""Each op's sample inputs, for `doctor`, the tests and the benchmark, and the random shapes in them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

Arguments = dict[str, Any]
Maker = Callable[..., Arguments]


@dataclass(frozen=True)
class Sample:
    op: Callable[..., Any]
    make: Maker
    differentiable: tuple[str, ...]
    large: Mapping[str, object]

    def arguments(self, device: str = "cpu", **options: object) -> Arguments:
        """The op's keyword arguments, the same at every call."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return tree_map_only(Tensor, lambda tensor: tensor.to(device), self.make(**options))

    def leaves(self, arguments: Arguments) -> list[Tensor]:
        """The tensors among the arguments in which the op is differentiable."""
        return [t for name in self.differentiable for t in tree_leaves(arguments.get(name)) if t is not None]


SAMPLES: dict[str, Sample] = {}


def sample(
    op: Callable[..., Any], *differentiable: str, large: Mapping[str, object]
) -> Callable[[Maker], Maker]:
    """Register a maker of random float32 keyword arguments for a public op, and name the differentiable ones.

    With its defaults it makes a small typical call, with `count=0` an empty one, and with the options in
    `large` one as in a detector. It passes the options that it does not know on to the op.
    """

    def register(make: Maker) -> Maker:
        SAMPLES[op.__name__] = Sample(op, make, differentiable, large)
        return make

    return register


def uniform(low: float, high: float, *shape: int) -> Tensor:
    return torch.rand(shape) * (high - low) + low


def rotated(count: int, scene: float = 60.0, low: float = 8.0, high: float = 40.0) -> Tensor:
    return torch.cat([uniform(0, scene, count, 2), uniform(low, high, count, 2), uniform(-7, 7, count, 1)], 1)


def horizontal(count: int, scene: float = 60.0, low: float = 8.0, high: float = 40.0) -> Tensor:
    boxes = rotated(count, scene, low, high)
    return torch.cat([boxes[:, :2] - boxes[:, 2:4] / 2, boxes[:, :2] + boxes[:, 2:4] / 2], dim=1)


def quads(count: int, scene: float = 20.0) -> Tensor:
    """Convex, concave and self-crossing ones, in both directions."""
    return (scene * torch.rand(count, 1, 2) + 20 * torch.rand(count, 4, 2)).flatten(1)


def pointsets(count: int, scene: float = 20.0) -> Tensor:
    return (scene * torch.rand(count, 1, 2) + 20 * torch.rand(count, 9, 2)).flatten(1)


def rounded_pointsets(count: int) -> Tensor:
    """Near an ellipse, so that no two rectangles tie for the least area as they do around a triangle."""
    angles = (torch.rand(count, 9).argsort(1) + 0.4 * torch.rand(count, 9)) * (2 * math.pi / 9)
    points = torch.complex(20 * angles.cos(), 12 * angles.sin()) * torch.exp(7j * torch.rand(count, 1))
    return (torch.view_as_real(points) + 50 * torch.rand(count, 1, 2)).flatten(1)


def rois(count: int, rotated: bool, images: int = 2, extent: float = 40.0) -> Tensor:
    """Some cross the border of the map, and some lie outside it."""
    image = torch.randint(images, (count, 1)).float()
    centre, size = uniform(-0.15 * extent, 1.15 * extent, count, 2), uniform(0.5, 0.6 * extent, count, 2)
    if rotated:
        return torch.cat([image, centre, size, uniform(-7, 7, count, 1)], 1)
    return torch.cat([image, centre - size / 2, centre + size / 2], 1)


def pixel_boxes(images: int, height: int, width: int) -> Tensor:
    """A rotated box for each pixel of a map whose stride is 8."""
    shape, reach = (images, height, width), 8 * max(height, width) + 16
    return torch.cat(
        [uniform(-16, reach, *shape, 2), uniform(1, 40, *shape, 2), uniform(-4, 4, *shape, 1)], -1
    )


def tied_scores(count: int) -> Tensor:
    """Few distinct values, some of them negative."""
    return torch.randint(-8, 57, (count,)) / 64
