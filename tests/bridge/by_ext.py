"""mmcv's functions as it wrote them, which fill their results through `_ext`."""

import importlib
from types import SimpleNamespace

from mmrot_ops.bridge.cures.direct import FUNCTIONS


def original(name):
    module = importlib.import_module(f"mmcv.ops.{FUNCTIONS[name][0]}")
    if autograd_class := FUNCTIONS[name][1]:
        return getattr(module, autograd_class).apply
    fresh = {"__name__": module.__name__, "__package__": module.__package__}
    exec(module.__loader__.get_code(module.__name__), fresh)
    return fresh[name]


BY_EXT = SimpleNamespace(**{name: original(name) for name in FUNCTIONS})
