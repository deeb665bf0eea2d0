"""Nearest neighbours between two batches of point sets."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from .loops import in_pieces, with_zero_row

__all__ = ["chamfer_distance"]


def chamfer_distance(xyz1: Tensor, xyz2: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    idx1, idx2 = _nearest(xyz1.detach(), xyz2.detach()), _nearest(xyz2.detach(), xyz1.detach())
    return distance(xyz1, xyz2, idx1), distance(xyz2, xyz1, idx2), idx1, idx2


def distance(points: Tensor, others: Tensor, index: Tensor) -> Tensor:
    """The squared distance to the other set's point of that index, where -1 stands for none."""
    chosen = pad(others, (0, 0, 1, 0)).gather(1, (index.long() + 1)[..., None].expand(-1, -1, 2))
    squared = torch.where(index[..., None] >= 0, points - chosen, 0).square().sum(-1)
    return torch.where(index >= 0, squared, torch.inf)


def _nearest(points: Tensor, others: Tensor) -> Tensor:
    def of_points(point: Tensor, batch: Tensor, others: Tensor) -> Tensor:
        squared = (point[:, None] - others[batch]).square().sum(-1)
        # Candidate 0 stands for none, so that it wins where no distance is finite.
        return pad(torch.where(squared.isnan(), torch.inf, squared), (1, 0), value=torch.inf).argmin(1) - 1

    batch = torch.arange(points.shape[0], device=points.device)[:, None].expand(points.shape[:2])
    rows = [points.flatten(0, 1), batch.flatten()]
    return in_pieces(of_points, rows, [with_zero_row(others)], 2 * others.shape[1]).view(batch.shape).int()
