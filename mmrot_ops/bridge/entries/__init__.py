"""The functions of `mmcv._ext`. Each public module here lists its own in `__all__`."""

import importlib
import pkgutil
from collections.abc import Callable
from typing import Any


def collect_entries() -> dict[str, Callable[..., Any]]:
    families = [found.name for found in pkgutil.iter_modules(__path__) if not found.name.startswith("_")]
    modules = [importlib.import_module(f"{__name__}.{family}") for family in families]
    return {name: getattr(module, name) for module in modules for name in module.__all__}
