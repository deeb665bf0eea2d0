"""A batch and all its levels as single tensors, and what the fused heads hand to each other."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

Result = TypeVar("Result")


class Priors(NamedTuple):
    tensor: Tensor
    sizes: tuple[int, ...]  # the rows of each level


def flatten_levels(maps: Sequence[Tensor], columns: int) -> Tensor:
    """Maps (B, priors per pixel × columns, H, W) as one (B, N, columns), in the order of mmdet's priors."""
    pixels = torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in maps], 1)
    return pixels.unflatten(2, (-1, columns)).flatten(1, 2)


def _cached(make: Callable[..., Result]) -> Callable[..., Result]:
    """For tensors that no one writes into. A trace makes its own, which are not real."""

    @functools.lru_cache(maxsize=32)
    def make_once(*key: Any) -> Result:
        with torch.inference_mode(False):  # Training may need them after a prediction has.
            return make(*key)

    return lambda *key: make(*key) if torch.compiler.is_compiling() else make_once(*key)


@_cached
def _grid_priors(generator: Any, sizes: Any, device: torch.device, with_stride: bool) -> Priors:
    levels = generator.grid_priors(sizes, device=device, **({"with_stride": True} if with_stride else {}))
    return Priors(torch.cat([get_box_tensor(level) for level in levels]), tuple(map(len, levels)))


def grid_priors(generator: Any, maps: Sequence[Tensor], with_stride: bool = False) -> Priors:
    """The float32 priors of all levels, made once for each size of the maps."""
    return _grid_priors(generator, tuple(level.shape[-2:] for level in maps), maps[0].device, with_stride)


@_cached
def _on_device(rows: Any, device: torch.device, dtype: torch.dtype) -> Tensor:
    return torch.tensor(rows, dtype=dtype, device="cpu").to(device, non_blocking=True)


def on_device(rows: tuple[Any, ...], like: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """A few numbers of the host's, in nested tuples, on `like`'s device without a wait."""
    return _on_device(rows, like.device, dtype)


class RefinedBoxes(list[list[Tensor]]):
    """A box for each pixel. It is mmrotate's list by image and level, of views of `tensor`, (B, N, 5)."""

    def __init__(self, tensor: Tensor, sizes: Sequence[int]) -> None:
        super().__init__(list(image.split(list(sizes))) for image in tensor.unbind())
        self.tensor, self.sizes = tensor, tuple(sizes)

    @classmethod
    def of(cls, rois: Sequence[Sequence[Any]]) -> "RefinedBoxes":
        if isinstance(rois, cls):
            return rois
        tensor = torch.cat([get_box_tensor(level) for image in rois for level in image]).detach()
        return cls(tensor.unflatten(0, (len(rois), -1)), [len(level) for level in rois[0]])


class Detections(Sequence[InstanceData]):
    """The boxes of a batch, padded with zeros, with the number in each image left on the device.

    As a sequence it is a stock head's list of results, and the first look at one waits for the device.
    """

    def __init__(
        self, boxes: Tensor, scores: Tensor, labels: Tensor, counts: Tensor, box_type: type | None = None
    ) -> None:
        self.boxes, self.scores, self.labels, self.counts = boxes, scores, labels, counts
        self.box_type = box_type

    @classmethod
    def of(cls, results: Sequence[InstanceData]) -> "Detections":
        """Any list of proposals. Those that a dataset supplies may have no scores and no labels."""
        if isinstance(results, cls):
            return results
        boxes = pad_sequence([get_box_tensor(image.bboxes).detach() for image in results], batch_first=True)

        def padded(field: str, dtype: torch.dtype) -> Tensor:
            if not all(field in image for image in results):
                return boxes.new_zeros(boxes.shape[:2], dtype=dtype)
            return pad_sequence([image.get(field).to(dtype) for image in results], batch_first=True)

        counts = on_device(tuple(map(len, results)), boxes, torch.int64)
        return cls(boxes, padded("scores", boxes.dtype), padded("labels", torch.int64), counts)

    @functools.cached_property
    def _results(self) -> list[InstanceData]:
        results = []
        for image, count in enumerate(self.counts.tolist()):
            # Copies, or a saved result would hold the whole batch.
            boxes, scores, labels = (t[image, :count].clone() for t in (self.boxes, self.scores, self.labels))
            boxes = self.box_type(boxes, clone=False) if self.box_type else boxes
            results.append(InstanceData(bboxes=boxes, scores=scores, labels=labels))
        return results

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, index: Any) -> Any:
        return self._results[index]
