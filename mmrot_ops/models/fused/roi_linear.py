"""The first layer of a box head, which holds nearly all of its work."""

import torch
from torch import Tensor, nn

_LEAST_ROWS = 128  # Fewer do not repay the repacking of the weights.


class RoILinear(nn.Linear):
    """On a CPU it runs as a convolution, for which torch has oneDNN: twice as fast as `mm` on AMD's cores."""

    def forward(self, input: Tensor) -> Tensor:
        if torch.compiler.is_compiling() or not input.is_cpu or input.dim() != 2 or len(input) < _LEAST_ROWS:
            return super().forward(input)
        column = input[None, :, None].permute(0, 3, 1, 2)
        filter = self.weight[:, None, None].permute(0, 3, 1, 2)
        # The dilation changes no result. Without it, one thread would go back to `mm`.
        return torch.conv2d(column, filter, self.bias, dilation=(2, 1))[0, :, :, 0].T
