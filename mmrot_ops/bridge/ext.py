"""The body of `mmcv._ext`: every entry of `entries/`, and a refusal for each other name.

It runs under that name, so its imports are absolute.
"""

from collections.abc import Callable
from typing import Any, NoReturn

from mmrot_ops.bridge.entries import collect_entries

globals().update(collect_entries())


def __getattr__(name: str) -> Callable[..., NoReturn]:
    # mmcv.ops asserts at import that all its kernels exist, so the refusal has to wait for a call.
    if name.startswith("_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(
            f"mmcv._ext.{name} is not one of the ops that mmrot_ops supplies. "
            "To use it, install a compiled mmcv in place of mmcv-lite; mmrot_ops works beside it."
        )

    return refuse
