"""The functions of `mmcv._ext`. Each module here lists its own in `__all__`."""

import importlib
import pkgutil
from collections.abc import Callable
from typing import Any


def collect_entries() -> dict[str, Callable[..., Any]]:
    modules = [
        importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)
    ]
    return {name: getattr(module, name) for module in modules for name in module.__all__}
