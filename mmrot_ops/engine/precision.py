"""Trains in bfloat16 on the CPUs where that is faster."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from mmengine.logging import print_log
from mmengine.optim import OptimWrapper
from torch import nn

from ..registry import OPTIM_WRAPPERS


@OPTIM_WRAPPERS.register_module()
class CPUAmpOptimWrapper(OptimWrapper):
    """Mixed precision on a CPU with bfloat16 instructions, and an `OptimWrapper` anywhere else.

    It decides as it runs and has no state of its own, so a config or checkpoint can move to any machine.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.mixed = self.param_groups[0]["params"][0].is_cpu and _has_bfloat16()
        if self.mixed:
            print_log("This CPU has bfloat16 instructions, so training uses mixed precision", "current")

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        precision = torch.autocast("cpu", torch.bfloat16) if self.mixed else nullcontext()
        with super().optim_context(model), precision:
            yield


def _has_bfloat16() -> bool:
    # The second is false if oneDNN is held to older instructions; alone, it accepts slow emulation too.
    return torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
