"""Every op in plain torch, written from its definition. Each has its op's name and arguments.

A module here lists its own in `__all__`.
"""

import importlib
import pkgutil

_MODULES = [importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)]
_FUNCTIONS = {name: getattr(module, name) for module in _MODULES for name in getattr(module, "__all__", ())}
globals().update(_FUNCTIONS)
__all__ = sorted(_FUNCTIONS)
