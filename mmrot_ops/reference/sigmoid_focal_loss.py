"""The focal loss of one-against-all classifiers."""

from typing import cast

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid


def sigmoid_focal_loss(
    input: Tensor,
    target: Tensor,
    gamma: float = 2.0,
    alpha: float = 0.25,
    weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    rows, classes = input.shape
    is_target = target[:, None] == torch.arange(classes, device=input.device)
    logits = input.nan_to_num(torch.nan)
    log_p, log_not_p = logsigmoid(logits), logsigmoid(-logits)
    positive = -alpha * (gamma * log_not_p).exp() * log_p
    negative = -(1 - alpha) * (gamma * log_p).exp() * log_not_p
    loss = torch.where(is_target, positive, negative) * torch.where(target > classes, torch.nan, 1)[:, None]
    if weight is not None:
        loss = loss * torch.where(is_target, weight.detach(), 1).prod(1, keepdim=True)
    if reduction == "none":
        return loss
    return loss.sum() / cast(int, torch.sym_max(rows, 1)) if reduction == "mean" else loss.sum()
