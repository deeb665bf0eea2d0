"""Reads mmdet's predictions, whose boxes may be horizontal, rotated or quadrilaterals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from ..datasets.geometry import boxes_of
from .angles import in_version
from .detections import Detections


def box_tensor(instances: Any) -> Tensor:
    return getattr(instances.bboxes, "tensor", instances.bboxes)  # mmdet's box types wrap a tensor


def as_rotated(boxes: Tensor, angle_version: str = "le90") -> np.ndarray:
    """N×4, N×5 or N×8 boxes as N×5."""
    array = boxes.cpu().double().numpy()
    if array.shape[1] == 4:
        starts, ends = array[:, :2], array[:, 2:]
        return np.column_stack([(starts + ends) / 2, ends - starts, np.zeros(len(array))])
    return in_version(boxes_of(array), angle_version) if array.shape[1] == 8 else array


def detections_of(instances: Any, classes: Sequence[str], angle_version: str = "le90") -> Detections:
    """A copy, without boxes that are not finite and without the spare outputs of a head with too many."""
    boxes = as_rotated(box_tensor(instances), angle_version)
    scores, labels = instances.scores.cpu().double().numpy(), instances.labels.cpu().long().numpy()
    return Detections(boxes, scores, labels, classes)[
        np.isfinite(boxes).all(axis=1) & (labels < len(classes))
    ]
