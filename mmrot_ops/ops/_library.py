"""Declares the `torch.ops.mmrot_ops` operators. The compiled libraries register their kernels."""

from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import torch
from torch._ops import OpOverload
from torch.fx.experimental.proxy_tensor import ProxyTorchDispatchMode

from . import _native

LIBRARY = torch.library.Library("mmrot_ops", "FRAGMENT")

Form = TypeVar("Form", bound=Callable[..., Any])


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


def plain_form(op: OpOverload) -> Callable[[Form], Form]:
    """Tie an op to the same function in plain torch, which has the op's arguments and result layouts.

    It runs on each device that has no kernel for the op, and it is what an ONNX export records.
    """

    def register(form: Form) -> Form:
        def kernel(*args: Any) -> Any:
            device = (args[0] if isinstance(args[0], torch.Tensor) else args[0][0]).device.type
            if not (torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)):
                return form(*args)
            with torch.autocast(device, enabled=False):
                return form(*args)

        def trace(mode: Any, op: OpOverload, types: Any, args: Any, kwargs: Any) -> Any:
            if mode.pre_dispatch or not torch.onnx.is_in_onnx_export():
                return mode.__torch_dispatch__(op, types, args, kwargs)
            with mode:
                return form(*args)

        # A kernel for one device, ours or a vendor's, takes precedence over this key.
        LIBRARY.impl(op, kernel, "CompositeExplicitAutograd")
        # Not torch's table of decompositions: the compiler would use that too.
        torch.library.register_torch_dispatch(op, ProxyTorchDispatchMode, trace, lib=LIBRARY)
        return form

    return register


LIBRARY.define("vector_bytes() -> int")
LIBRARY.define("cuda_architectures() -> int[]")


def cuda_architectures() -> list[str]:
    """The compute capabilities that the CUDA library was compiled for, such as "8.6"."""
    if _native.CUDA_PROBLEM:
        return []
    return [f"{code // 100}.{code // 10 % 10}" for code in torch.ops.mmrot_ops.cuda_architectures()]
