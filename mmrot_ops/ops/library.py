"""Declares the `torch.ops.mmrot_ops` operators. The compiled libraries register their kernels."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

import torch
from torch import Tensor
from torch._C import _AutoDispatchBelowAutograd
from torch._ops import OpOverload
from torch.fx.experimental.proxy_tensor import ProxyTorchDispatchMode

from ..reference.loops import gradients
from . import native
from ._autograd import Outputs, autograd_kernel
from ._naming import ByName
from .features import as_features, deterministic, empty_features

LIBRARY = torch.library.Library("mmrot_ops", "FRAGMENT")

Function = TypeVar("Function", bound=Callable[..., object])


class Op:
    """An operator: its schema, and decorators for its fake kernel, its plain form and its gradient.

    A decorated function has parameters for those of the schema's arguments that it uses, under their names
    and in any order. A parameter whose type is a `NamedTuple` gathers the arguments that its fields name.
    """

    def __init__(self, schema: str, kernel: Callable[..., Outputs] | None = None) -> None:
        """The CPU and CUDA kernels are compiled, or else both are `kernel`, which takes every argument."""
        self.name = LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
        self.overload: OpOverload = getattr(torch.ops.mmrot_ops, self.name).default
        self.arguments = [argument.name for argument in self.overload._schema.arguments]
        self._has_gradient = False
        if kernel:
            LIBRARY.impl(self.name, kernel, "CPU")
        if cuda_kernel := _refuse_cuda if native.CUDA_PROBLEM else kernel:
            LIBRARY.impl(self.name, cuda_kernel, "CUDA")

    def __call__(self, *arguments: object) -> Any:
        if not self._has_gradient or torch.is_grad_enabled() or torch.compiler.is_compiling():
            return self.overload(*arguments)
        with _AutoDispatchBelowAutograd():  # Spares the dispatcher a trip back into Python.
            return self.overload(*arguments)

    def fake(self, function: Function) -> Function:
        """Register what gives the results' shapes, dtypes and layouts, for the compiler."""
        self._register_fake(ByName(function, self.arguments))
        return function

    def plain(self, function: Function) -> Function:
        """Register the op in plain torch, with the kernels' result dtypes and layouts.

        It runs on each device that has no kernel for the op, and it is what an ONNX export records.
        """
        self._register_plain(ByName(function, self.arguments))
        return function

    def gradient(
        self, *by: str, keep: Callable[..., dict[str, object]] | None = None, outputs: int = 1
    ) -> Callable[[Function], Function]:
        """Register a formula that returns the gradient of each argument in `by`. A second derivative raises.

        Besides arguments, which are saved for it, the formula may name `grad`, `wanted` (a bool for each of
        `by`) and the keys of what `keep` returns. `keep` runs in the forward pass and may name `output`.
        The first `outputs` results are differentiable; for several, `grad` is a tuple.
        """

        def register(function: Function) -> Function:
            formula = ByName(function, None if keep else [*self.arguments, "grad", "wanted"])
            saved = [name for name in formula.names if name not in ("grad", "wanted")]
            keeper = ByName(keep, [*self.arguments, "output"]) if keep else None
            self._register_gradient(by, formula, saved, keeper, outputs)
            return function

        return register

    def backward(self, *by: str, flags: str = "", kernel: Callable[..., Outputs] | None = None) -> "Op":
        """Declare `NAME_backward(grad, <the op's arguments>, <flags>)`, which returns the gradients of `by`.

        Its fake kernel, its plain form and this op's gradient all follow, so call this after `plain`.
        The flags may be `bool[N] wanted` or else one bool for each of `by`, and then `bool deterministic`.
        A gradient has its argument's shape and dtype, or no rows if it is not wanted. It is contiguous,
        but the first follows the op's `channels_last`, if it has one.
        """
        declared = str(self.overload._schema).partition("(")[2].rpartition(") ->")[0]
        results = ", ".join(["Tensor"] * len(by))
        op = Op(
            f"{self.name}_backward(Tensor grad, {declared}{flags and ', '}{flags}) -> ({results})", kernel
        )
        switches = [name for name in op.arguments[1 + len(self.arguments) :] if name != "deterministic"]
        listed, ordered = switches == ["wanted"], op.arguments[-1] == "deterministic"

        def wanted_in(values: dict[str, Any]) -> list[bool]:
            return values["wanted"] if listed else [values[name] for name in switches] or [True] * len(by)

        def fake(values: dict[str, Any]) -> Outputs:
            found = [
                values[name].new_empty(values[name].shape)
                if on
                else no_gradient(values[name], values["grad"])
                for name, on in zip(by, wanted_in(values), strict=True)
            ]
            if values.get("channels_last") and wanted_in(values)[0]:
                found[0] = empty_features(found[0], found[0].shape, True)
            return tuple(found) if len(by) > 1 else found[0]

        def plain(values: dict[str, Any]) -> Outputs:
            def forward(*tensors: Tensor) -> Outputs:
                return self._plain(values | dict(zip(names, tensors, strict=True)))

            names = [
                *by,
                *(name for name in self.arguments if isinstance(values[name], Tensor) and name not in by),
            ]
            found = gradients(forward, [values[name] for name in names], values["grad"], wanted_in(values))
            found = [
                no_gradient(values[name], values["grad"]) if gradient is None else gradient.contiguous()
                for name, gradient in zip(by, found, strict=True)
            ]
            if values.get("channels_last") and wanted_in(values)[0]:
                found[0] = as_features(found[0], found[0], True)
            return tuple(found) if len(by) > 1 else found[0]

        def formula(values: dict[str, Any]) -> Outputs:
            options = [values["wanted"]] if listed else values["wanted"][: len(switches)]
            if ordered:
                options.append(deterministic())
            return op(values["grad"], *[values[name] for name in self.arguments], *options)

        op._register_fake(fake)
        op._register_plain(plain)
        self._register_gradient(by, formula, self.arguments, None, 1)
        return op

    def _named(self, arguments: Sequence[object]) -> dict[str, Any]:
        return dict(zip(self.arguments, arguments, strict=True))

    def _register_fake(self, function: Callable[[dict[str, Any]], object]) -> None:
        torch.library.register_fake(self.overload, lambda *arguments: function(self._named(arguments)))

    def _register_gradient(
        self,
        by: Sequence[str],
        formula: Callable[[dict[str, Any]], Any],
        saved: Sequence[str],
        keep: ByName | None,
        outputs: int,
    ) -> None:
        kernel = autograd_kernel(self.overload, by, formula, saved, keep, outputs)
        LIBRARY.impl(self.name, kernel, "Autograd", with_keyset=True)
        self._has_gradient = True

    def _register_plain(self, form: Callable[[dict[str, Any]], Any]) -> None:
        def kernel(*arguments: Any) -> Outputs:
            device = (arguments[0] if isinstance(arguments[0], Tensor) else arguments[0][0]).device.type
            if not (torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)):
                return form(self._named(arguments))
            with torch.autocast(device, enabled=False):
                return form(self._named(arguments))

        def trace(
            mode: ProxyTorchDispatchMode, op: OpOverload, types: tuple, arguments: tuple, keywords: dict
        ) -> object:
            if mode.pre_dispatch or not torch.onnx.is_in_onnx_export():
                return mode.__torch_dispatch__(op, types, arguments, keywords)
            with mode:
                return form(self._named(arguments))

        self._plain = form
        # A kernel for one device, ours or a vendor's, takes precedence over this key.
        LIBRARY.impl(self.name, kernel, "CompositeExplicitAutograd")
        # Not torch's table of decompositions: the compiler would use that too.
        torch.library.register_torch_dispatch(self.overload, ProxyTorchDispatchMode, trace, lib=LIBRARY)


def no_gradient(argument: Tensor | None, grad: Tensor) -> Tensor:
    """What a backward op returns for a gradient that is not wanted."""
    return grad.new_empty(0) if argument is None else argument.new_empty(0, *argument.shape[1:])


def _refuse_cuda(*arguments: object) -> NoReturn:
    raise RuntimeError(
        f"Got a CUDA tensor, but {native.CUDA_PROBLEM}. Put the nvcc of CUDA {torch.version.cuda} on PATH "
        f"(or set CUDA_HOME), then {native.REBUILD}."
    )


LIBRARY.define("vector_bytes() -> int")
LIBRARY.define("cuda_architectures() -> int[]")


def cuda_architectures() -> list[str]:
    """The compute capabilities that the CUDA library was compiled for, such as "8.6"."""
    if native.CUDA_PROBLEM:
        return []
    return [f"{code // 100}.{code // 10 % 10}" for code in torch.ops.mmrot_ops.cuda_architectures()]
