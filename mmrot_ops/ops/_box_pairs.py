"""What the ops on two lists of boxes share."""

import torch
from torch import Tensor

from .checks import check_tensor, coordinate_dtype

# The flags of their backward ops.
WANTED = "bool for_first, bool for_second"


def checked_pair(
    boxes1: Tensor, boxes2: Tensor, columns: int, aligned: bool, names: tuple[str, str] = ("boxes1", "boxes2")
) -> tuple[Tensor, Tensor]:
    """Both lists, checked and in one dtype of at least float32."""
    check_tensor(names[0], boxes1, ("N", columns))
    check_tensor(names[1], boxes2, (boxes1.shape[0] if aligned else "M", columns), like=boxes1)
    if boxes1.dtype == boxes2.dtype == torch.float32:
        return boxes1, boxes2
    dtype = coordinate_dtype(boxes1, boxes2)
    return boxes1.to(dtype), boxes2.to(dtype)
