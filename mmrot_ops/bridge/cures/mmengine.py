"""Faults of mmengine."""

import functools
import importlib.util
import linecache
import re
import sys
from typing import Any

from ...errors import missing_extra
from ._hook import cure, defines


@cure(
    "mmengine.visualization.visualizer",
    "drawing a shape over the image's edge shrinks and shifts the picture",
    defines("Visualizer.set_image"),
)
def freeze_axes(module: Any) -> None:
    set_image = module.Visualizer.set_image

    @functools.wraps(set_image)
    def set_image_and_freeze(self: Any, image: Any) -> None:
        set_image(self, image)
        self.ax_save.set_autoscale_on(False)

    module.Visualizer.set_image = set_image_and_freeze


@cure(
    "mmengine.optim.optimizer.amp_optimizer_wrapper",
    "AmpOptimWrapper refuses a CPU",
    defines("is_cuda_available", "GradScaler"),
)
def allow_cpu_amp(module: Any) -> None:
    import torch
    from mmengine.device import get_device

    if get_device() == "cpu":
        # Only the refusal reads this. mmengine's autocast picks bfloat16, which needs no loss scaling.
        module.is_cuda_available = lambda: True
        module.GradScaler = functools.partial(torch.amp.GradScaler, "cpu", enabled=False)


@cure(
    "mmengine.config.config",
    "the ConvNeXt config blames PYTHONPATH when mmcls is not installed",
    defines("Config.fromfile"),
)
def name_missing_mmcls(module: Any) -> None:
    fromfile = module.Config.fromfile

    @functools.wraps(fromfile)
    def fromfile_with_hint(*args: Any, **kwargs: Any) -> Any:
        try:
            return fromfile(*args, **kwargs)
        except ImportError as error:
            if "'mmcls." in str(error) and importlib.util.find_spec("mmcls") is None:
                raise ImportError(missing_extra("mmcls", "convnext")) from error
            raise

    module.Config.fromfile = staticmethod(fromfile_with_hint)


@cure(
    "mmengine.dist.utils",
    "mmrotate's scripts refuse the --local-rank that torch.distributed.launch gives them",
    defines("init_dist"),
)
def respell_local_rank(module: Any) -> None:
    """A script imports this module before it reads its arguments."""
    if sys.argv[1:] and sys.argv[1].startswith("--local-rank="):  # where the launcher puts it
        script = "".join(linecache.getlines(sys.argv[0]))
        if re.search("[\"']--local_rank", script) and not re.search("[\"']--local-rank", script):
            sys.argv[1] = sys.argv[1].replace("local-rank", "local_rank")
