"""Nearest neighbours between two batches of point sets."""

import torch
from torch import Tensor
from torch.nn.functional import pad


def _nearest(points: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
    """Candidate 0 stands for none, so that it wins where no distance is finite."""
    squared = (points[:, :, None] - others[:, None]).detach().square().sum(-1)
    choice = pad(torch.where(squared.isnan(), torch.inf, squared), (1, 0), value=torch.inf).argmin(-1)
    chosen = pad(others, (0, 0, 1, 0)).gather(1, choice[..., None].expand(-1, -1, 2))
    distance = torch.where(choice[..., None] > 0, points - chosen, 0).square().sum(-1)
    return torch.where(choice > 0, distance, torch.inf), (choice - 1).int()


def chamfer_distance(xyz1: Tensor, xyz2: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    (dist1, idx1), (dist2, idx2) = _nearest(xyz1, xyz2), _nearest(xyz2, xyz1)
    return dist1, dist2, idx1, idx2
