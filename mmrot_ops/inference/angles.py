"""Gives the boxes that we make the angle range of the model's own."""

import numpy as np
from torch import nn

from ..datasets.geometry import enclosing_box

# mmrotate's names. Under "oc" the angle spans a quarter turn, and under the others `w` is the longer side.
_LEAST_ANGLE = {"oc": -np.pi / 2, "le90": -np.pi / 2, "le135": -np.pi / 4}


def angle_version_of(model: nn.Module) -> str:
    """That of the model's last head that names one."""
    heads = (part for module in model.modules() for part in (getattr(module, "bbox_coder", None), module))
    named = [version for head in heads if (version := getattr(head, "angle_version", None)) in _LEAST_ANGLE]
    return named[-1] if named else "le90"


def in_version(boxes: np.ndarray, version: str) -> np.ndarray:
    """The same N×5 boxes, spelt as `version` spells them."""
    least = _LEAST_ANGLE[version]
    turn = (boxes[:, 4] - least) % np.pi >= np.pi / 2 if version == "oc" else boxes[:, 2] < boxes[:, 3]
    boxes = np.where(turn[:, None], boxes[:, [0, 1, 3, 2, 4]] - (0, 0, 0, 0, np.pi / 2), boxes)
    boxes[:, 4] = (boxes[:, 4] - least) % np.pi + least
    return boxes


def box_around(corners: np.ndarray, version: str | None) -> np.ndarray:
    """The smallest box around some points. With no version, it is horizontal."""
    if version is not None:
        return in_version(enclosing_box(corners)[None], version)[0]
    low, high = corners.reshape(-1, 2).min(axis=0), corners.reshape(-1, 2).max(axis=0)
    return np.array([*(low + high) / 2, *(high - low), 0])
