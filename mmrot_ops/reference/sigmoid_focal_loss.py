"""The focal loss of one-against-all classifiers."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from .iou_losses import mean_of_rows

__all__ = ["sigmoid_focal_loss"]


def sigmoid_focal_loss(
    input: Tensor,
    target: Tensor,
    gamma: float = 2.0,
    alpha: float = 0.25,
    weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    classes = input.shape[1]
    is_target = target[:, None] == torch.arange(classes, device=input.device)
    logits = input.nan_to_num(torch.nan)
    if logits.requires_grad:  # Autograd must not see that step, or it gives an infinity no gradient.
        logits = input.clone()
        logits.detach().nan_to_num_(torch.nan)
    # ONNX's form of `logsigmoid` loses the tails.
    log_p, log_not_p = -softplus(-logits, threshold=40), -softplus(logits, threshold=40)
    # Past ±100 the focus is 1, and its gradient would be 0 times a number that can overflow.
    positive = -alpha * (gamma * log_not_p.where(logits > -100, 0)).exp() * log_p
    negative = -(1 - alpha) * (gamma * log_p.where(logits < 100, 0)).exp() * log_not_p
    loss = torch.where(is_target, positive, negative) * torch.where(target > classes, torch.nan, 1)[:, None]
    if weight is not None:
        loss = loss * torch.where(is_target, weight.detach(), 1).prod(1, keepdim=True)
    if reduction == "none":
        return loss
    return mean_of_rows(loss) if reduction == "mean" else loss.sum()
