"""Declares the `torch.ops.mmrot_ops` operators. The compiled libraries register their kernels."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch._ops import OpOverload

from . import _native

LIBRARY = torch.library.Library("mmrot_ops", "FRAGMENT")


def _refuse_cuda(*args: Any, **kwargs: Any) -> NoReturn:
    raise RuntimeError(
        f"Got a CUDA tensor, but {_native.CUDA_PROBLEM}. Put the nvcc of CUDA {torch.version.cuda} on PATH "
        f"(or set CUDA_HOME), then {_native.REBUILD}."
    )


def define(schema: str, kernel: Callable[..., Any] | None = None) -> OpOverload:
    """Declare an op and return it. Its CPU and CUDA kernels are compiled, or else both are `kernel`."""
    name = LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    if kernel:
        LIBRARY.impl(name, kernel, "CPU")
    if cuda_kernel := _refuse_cuda if _native.CUDA_PROBLEM else kernel:
        LIBRARY.impl(name, cuda_kernel, "CUDA")
    return getattr(torch.ops.mmrot_ops, name).default


LIBRARY.define("vector_bytes() -> int")
LIBRARY.define("cuda_architectures() -> int[]")


def cuda_architectures() -> list[str]:
    """The compute capabilities that the CUDA library was compiled for, such as "8.6"."""
    if _native.CUDA_PROBLEM:
        return []
    return [f"{code // 100}.{code // 10 % 10}" for code in torch.ops.mmrot_ops.cuda_architectures()]
