"""mmcv's `MMSyncBN`, as torch's own layer."""

import torch
from torch.distributed import ProcessGroup


class SyncBatchNorm(torch.nn.SyncBatchNorm):
    """Has mmcv's arguments and initial weights. In either `stats_mode`, every sample counts equally."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        group: ProcessGroup | None = None,
        stats_mode: str = "default",
    ) -> None:
        if stats_mode not in ("default", "N"):
            raise ValueError(f"stats_mode must be 'default' or 'N', got {stats_mode!r}")
        super().__init__(num_features, eps, momentum, affine, track_running_stats, group)
        self.stats_mode = stats_mode

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.affine:
            torch.nn.init.uniform_(self.weight)
