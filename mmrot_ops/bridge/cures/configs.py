"""Lets any config inherit from one that we ship."""

import errno
import os
from pathlib import Path
from typing import Any

from ._hook import cure, defines

_PREFIX = "mmrot_ops::"


@cure(
    "mmengine.config.config",
    f'`_base_ = "{_PREFIX}..."` is refused, as is any package that is not on a fixed list',
    defines("Config._get_cfg_path"),
)
def find_our_configs(module: Any) -> None:
    get_path = module.Config._get_cfg_path

    def get_path_of_ours_too(cfg_path: str, filename: str) -> tuple[str, str | None]:
        if not cfg_path.startswith(_PREFIX):
            return get_path(cfg_path, filename)
        path = Path(__file__).parents[2] / "configs" / cfg_path.removeprefix(_PREFIX)
        if not path.is_file():
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
        return str(path), None  # No scope: mmengine would look up every inherited type in ours.

    module.Config._get_cfg_path = staticmethod(get_path_of_ours_too)
