"""What `soft_label_assign` and `atss_assign` return, in mmdet's form."""

import torch
import torch.nn.functional as F
from mmdet.models.task_modules.assigners import AssignResult
from torch import Tensor

_UNASSIGNED = -1e8  # the overlap that the stock assigners report for background


def assign_result(
    assigned: Tensor, overlaps: Tensor, labels: Tensor, compared: Tensor | bool
) -> AssignResult:
    """One image's result. Where no pair was `compared`, the stock assigners leave every overlap at 0."""
    overlaps = torch.where(assigned > 0, overlaps, compared * _UNASSIGNED)
    prior_labels = F.pad(labels.long(), (1, 0), value=-1).index_select(0, assigned)
    return AssignResult(len(labels), assigned, overlaps, prior_labels)
