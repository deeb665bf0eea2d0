"""Loops that bound the memory of a plain-torch form, forward and backward.

They are Python loops on real tensors. In an ONNX export, where the number of turns must stay open, each
becomes a `Scan`. A body must therefore get every tensor through its arguments, and close over constants only.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake as is_traced
from torch.utils._pytree import tree_map_only

# Elements in one piece's largest tensor: enough to keep an accelerator busy, or few enough for a CPU's cache.
PIECE, TRACED_PIECE = 1 << 22, 1 << 18

Tensors = Sequence[Tensor]


def piece_length(cost: int, *shared: Tensor) -> int:
    """How many rows of `cost` elements make one piece."""
    if any(map(is_traced, shared)):
        return max(TRACED_PIECE // max(cost, 1), 1)
    # Each piece gives a whole gradient for a shared tensor, so much smaller pieces would only waste time.
    budget = max([PIECE, *(tensor.numel() for tensor in shared if tensor.requires_grad)])
    return max(budget // max(cost, 1), 1)


def in_pieces(function: Callable[..., Any], rows: Tensors, shared: Tensors, cost: int) -> Any:
    """`function(*rows, *shared)`, a few rows at a time. Its tensor, or each in its tuple, has those rows.

    `cost` is the number of elements that one row needs. The function must accept a row of zeros.
    """
    count = rows[0].shape[0]
    if not isinstance(cost, int):  # It is dynamic, and a Scan's pieces have a fixed length.
        return function(*rows, *shared)
    length = piece_length(cost, rows[0].detach(), *shared)
    if isinstance(count, int) and count <= length:
        return function(*rows, *shared)

    def body(*tensors: Tensor) -> Tensors:
        return _as_tuple(function(*tensors))

    if is_traced(rows[0]):
        index = runs(count, length, rows[0].device).clamp(max=count)
        stacks = _scan(body, [], [with_zero_row(tensor)[index] for tensor in rows], shared)
        results = [
            stack.flatten(0, 1).index_select(0, torch.arange(count, device=index.device)) for stack in stacks
        ]
    else:
        pieces = zip(*(tensor.split(length) for tensor in rows), strict=True)
        results = [
            torch.cat(parts)
            for parts in zip(*(_Recomputed.apply(body, *p, *shared) for p in pieces), strict=True)
        ]
    return results[0] if len(results) == 1 else tuple(results)


def fold(step: Callable[..., Tensors], state: Tensors, items: Tensor, shared: Tensors) -> Tensors:
    """Repeat `state = step(*state, item, *shared)` for each of one or more items."""
    if isinstance(items.shape[0], int) and items.shape[0] == 1:
        return step(*state, items[0], *shared)
    if is_traced(items):

        def body(*tensors: Tensor) -> Tensors:  # The exporter warns about a Scan that stacks nothing.
            return [*step(*tensors), tensors[len(state)].clone()]

        return _scan(body, state, [items], shared)[:-1]
    for item in items:
        state = _Recomputed.apply(step, *state, item, *shared)
    return state


def runs(last: int, length: int, device: torch.device) -> Tensor:
    """0, 1, 2... in rows of `length`, up to the row with `last`. ONNX Runtime cannot scan no rows."""
    rows = last // length + 1
    return torch.arange(rows, device=device)[:, None] * length + torch.arange(length, device=device)


def positions(mask: Tensor) -> tuple[Tensor, ...]:
    """Where the mask is true, along each axis."""
    found = mask.nonzero()
    torch._check(found.shape[0] < 2**48)  # The bound that a trace would infer may not fit ONNX's int64.
    return found.unbind(1)


def with_zero_row(rows: Tensor) -> Tensor:
    return torch.cat([rows, rows.new_zeros(1, *rows.shape[1:])])


def gradients(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    grads: Tensor | Tensors,
    wanted: Sequence[bool] = (),
) -> list[Any]:
    """The gradient of each argument, or of each that is `wanted`, given those of the results."""
    if is_traced(_as_tuple(grads)[0]):  # The trace would go through, and give wrong numbers.
        raise NotImplementedError("An op that computes gradients, such as convex_giou, has no ONNX form")
    wanted = wanted or [True] * len(arguments)
    # Inside an op autograd is off, and leaving inference mode is what turns it on again.
    with torch.inference_mode(False), torch.enable_grad(), torch.autograd.set_multithreading_enabled(False):
        arguments = tree_map_only(
            Tensor, lambda t: t.clone() if t.is_inference() else t.detach(), list(arguments)
        )
        leaves = [argument.requires_grad_() for argument, on in zip(arguments, wanted, strict=False) if on]
        pairs = zip(_as_tuple(function(*arguments)), _as_tuple(grads), strict=True)
        results, grads = zip(*((result, grad) for result, grad in pairs if result.requires_grad), strict=True)
        found = iter(torch.autograd.grad(results, leaves, grads, materialize_grads=True))
    return [next(found).detach() if on else None for on in wanted]


def _as_tuple(values: Tensor | Tensors) -> tuple[Tensor, ...]:
    return (values,) if isinstance(values, Tensor) else tuple(values)


def _scan(body: Callable[..., Tensors], state: Tensors, items: Tensors, shared: Tensors) -> Tensors:
    def dense_body(*tensors: Tensor) -> list[Tensor]:
        return [tensor.contiguous() for tensor in body(*tensors)]

    return torch.ops.higher_order.scan(dense_body, list(state), list(items), tuple(shared))


class _Recomputed(torch.autograd.Function):
    """Keeps a function's inputs alone, and runs it again in the backward pass."""

    @staticmethod
    def forward(ctx: Any, function: Callable[..., Tensors], *inputs: Tensor) -> tuple[Tensor, ...]:
        ctx.function = function
        ctx.save_for_backward(*inputs)
        return tuple(function(*inputs))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return None, *gradients(ctx.function, ctx.saved_tensors, grads, ctx.needs_input_grad[1:])
