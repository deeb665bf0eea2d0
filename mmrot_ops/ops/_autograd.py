"""Gives an op its first derivative, and makes the second raise.

`torch.library.register_autograd` would serve, but it costs a small call more time than the kernel takes.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._C import DispatchKeySet, _after_autograd_keyset, _AutoDispatchBelowAutograd
from torch._ops import OpOverload
from torch.utils._pytree import tree_map_only

Outputs = Tensor | tuple[Tensor, ...]
# Where each name's tensor, or list of tensors, stands in a flat list.
Places = dict[str, int | slice]


class _FirstOrderOnly(torch.autograd.Function):
    """Ties a gradient to all that it depends on, so that differentiating it by any of those raises."""

    @staticmethod
    def forward(ctx: Any, gradient: Tensor, op: OpOverload, *sources: Tensor) -> Tensor:
        ctx.op = op
        return gradient.clone()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> NoReturn:
        raise NotImplementedError(
            f"{ctx.op.name()} has no second derivative. For one, use the function in mmrot_ops.reference."
        )


def _flatten(values: Mapping[str, Any], names: Sequence[str]) -> tuple[list[Tensor], Places]:
    tensors: list[Tensor] = []
    places: Places = {}
    for name in names:
        value = values[name]
        if isinstance(value, Tensor):
            places[name] = len(tensors)
            tensors.append(value)
        elif type(value) is list and value and isinstance(value[0], Tensor):
            places[name] = slice(len(tensors), len(tensors) + len(value))
            tensors += value
    return tensors, places


def autograd_kernel(
    op: OpOverload,
    by: Sequence[str],
    formula: Callable[[dict[str, Any]], Any],
    saved_names: Sequence[str],
    keep: Callable[[dict[str, Any]], dict[str, object]] | None,
    outputs: int,
) -> Callable[..., Outputs]:
    """See `Op.gradient`."""
    names = [argument.name for argument in op._schema.arguments]

    def run(keys: DispatchKeySet, arguments: tuple) -> Outputs:
        with _AutoDispatchBelowAutograd():
            return op.redispatch(keys & _after_autograd_keyset, *arguments)

    def forward(ctx: Any, call: tuple[DispatchKeySet, tuple, dict, Places], *inputs: Tensor) -> Outputs:
        keys, arguments, values, ctx.inputs = call
        output = run(keys, arguments)
        if isinstance(output, tuple):
            ctx.mark_non_differentiable(*output[outputs:])
        if keep:
            values |= keep(values | {"output": output})
        saved, ctx.places = _flatten(values, saved_names)
        ctx.save_for_backward(*saved)
        ctx.options = {name: values[name] for name in saved_names if name not in ctx.places}
        return output

    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        saved, needed = ctx.saved_tensors, ctx.needs_input_grad[1:]
        wanted = {
            name: any(needed[at]) if type(at) is slice else needed[at] for name, at in ctx.inputs.items()
        }
        values = ctx.options | {name: saved[at] for name, at in ctx.places.items()}
        values["grad"] = grads[0] if outputs == 1 else grads[:outputs]
        values["wanted"] = [wanted.get(name, False) for name in by]
        if torch.is_grad_enabled():
            with torch.no_grad():
                found = formula(values)
            found = tree_map_only(Tensor, lambda g: _FirstOrderOnly.apply(g, op, *saved, *grads), found)
        else:
            found = formula(values)
        gradients: list[Tensor | None] = [None] * len(needed)
        for name, gradient in zip(by, found if len(by) > 1 else [found], strict=True):
            if wanted.get(name):
                gradients[ctx.inputs[name]] = gradient
        return None, *gradients

    # The class's name is what a profile and `grad_fn` show.
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(op.name().replace("::", "_"), (torch.autograd.Function,), methods)

    def kernel(keys: DispatchKeySet, *arguments: object) -> Outputs:
        values = dict(zip(names, arguments, strict=True))
        inputs, places = _flatten(values, by)
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs):
            return function.apply((keys, arguments, values, places), *inputs)
        return run(keys, arguments)

    return kernel
