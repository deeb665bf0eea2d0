"""What runs in a contender's interpreter: a call is made ready, tried, and then timed on request."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from . import meters, peers
from .catalogue import WORKLOADS
from .workload import Arguments, Workload

Call = Callable[[], list[Tensor]]
OURS, FLOOR = "ours", "floor"

_ready: dict[str, Call] = {}


@dataclass
class Trial:
    results: list[Tensor]
    seconds: float
    extra_bytes: int | None
    """The peak, beyond the arguments and the results."""
    upstream: Tensor | None = None


def _place(value: Any, device: str) -> Any:
    return tree_map_only(Tensor, lambda t: t.detach().to(device).requires_grad_(t.requires_grad), value)


def _differentiable(arguments: Arguments) -> list[Tensor]:
    return [t for t in tree_leaves(arguments) if isinstance(t, Tensor) and t.requires_grad]


def bind(function: Callable[..., Any], arguments: Arguments, upstream: Tensor | None) -> Call:
    """A call that returns the outputs, then the gradients that `upstream` gives through the first."""
    inputs = _differentiable(arguments)

    def call() -> list[Tensor]:
        outputs = function(*arguments)
        results = [outputs] if isinstance(outputs, Tensor) else list(outputs)
        return results if upstream is None else [*results, *torch.autograd.grad(results[0], inputs, upstream)]

    return call


def _measure(call: Call, device: str) -> Trial:
    results: list[Tensor] = []
    peak = meters.watch_memory(device)
    seconds = meters.seconds(lambda: results.extend(call()), device)
    extra = max(0, peak() - sum(result.nbytes for result in results)) if peak else None
    return Trial([result.detach() for result in results], seconds, extra)


def enter(key: str, call: Call, device: str, threads: int) -> Trial:
    """A first call gives results, without TF32. It also fills caches, so a second is measured unless slow."""
    torch.set_num_threads(threads)
    _ready[key] = call
    one = torch.ones(1, requires_grad=True)
    torch.autograd.grad(one * 2, one, one.detach())  # A process's first one spends seconds on imports.
    default, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        first = _measure(call, device)
    finally:
        torch.backends.cudnn.allow_tf32 = default
    slow = device == "cpu" and first.seconds > 1
    return replace(first if slow else _measure(call, device), results=_place(first.results, "cpu"))


def _cast(function: Callable[..., Any], workload: Workload, device: str) -> Callable[..., Any]:
    return torch.autocast(device, torch.float16)(function) if workload.amp else function


def enter_ours(name: str, arguments: Arguments, device: str, threads: int) -> Trial:
    workload, arguments, upstream = WORKLOADS[name], _place(arguments, device), None
    function = _cast(workload.ours(), workload, device)
    if _differentiable(arguments):
        torch.manual_seed(1)
        upstream = torch.empty_like(bind(function, arguments, None)()[0]).uniform_(0.5, 1.5)
    trial = enter(OURS, bind(function, arguments, upstream), device, threads)
    _ready[FLOOR] = partial(workload.floor, arguments, _place(trial.results, device))
    return replace(trial, upstream=_place(upstream, "cpu"))


def enter_peer(
    name: str, index: int, bridged: bool, given: tuple[Arguments, Tensor | None], device: str, threads: int
) -> Trial:
    workload, (arguments, upstream) = WORKLOADS[name], given
    peer = workload.peers[index]
    torch.set_num_threads(threads)  # A peer with threads of its own takes their number from here.
    if peer.needs_mmcv:
        peers.choose_kernels(bridged)
    given = peer.convert(*arguments), upstream
    if not bridged:  # mmcv misreads any other layout.
        given = tree_map_only(Tensor, Tensor.contiguous, given)
    call = bind(_cast(peer.load(), workload, device), *_place(given, device))
    if peer.compiles:
        call()
    trial = enter(peer.name, call, device, threads)
    return trial if workload.compares(peer, bridged) else replace(trial, results=[])


def time(key: str, device: str, threads: int, repeats: int) -> float:
    torch.set_num_threads(threads)
    return meters.seconds(_ready[key], device, repeats)


def release() -> None:
    _ready.clear()
    torch.cuda.empty_cache()  # The other interpreters share the card.
