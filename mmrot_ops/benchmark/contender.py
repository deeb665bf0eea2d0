"""One implementation, made ready on one workload's arguments, in whichever interpreter can run it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from . import meters
from .catalogue import WORKLOADS
from .workload import Arguments

Call = Callable[[], list[Tensor]]

_ready: dict[str, Call] = {}


@dataclass
class Trial:
    results: list[Tensor]
    seconds: float
    extra_bytes: int | None
    """The peak, beyond the arguments and the results."""


def place(arguments: Arguments, device: str) -> Arguments:
    return tree_map_only(Tensor, lambda t: t.detach().to(device).requires_grad_(t.requires_grad), arguments)


def bind(function: Callable[..., Any], arguments: Arguments, upstream: Tensor | None) -> Call:
    """A call that returns the outputs, then the gradients that `upstream` gives through the first."""
    inputs = [t for t in tree_leaves(arguments) if isinstance(t, Tensor) and t.requires_grad]

    def call() -> list[Tensor]:
        outputs = function(*arguments)
        results = [outputs] if isinstance(outputs, Tensor) else list(outputs)
        return results if upstream is None else [*results, *torch.autograd.grad(results[0], inputs, upstream)]

    return call


def try_out(call: Call, device: str) -> Trial:
    """A call's first use also loads code and fills caches, so a quick one is measured on its second."""
    results: list[Tensor] = []
    for _ in range(2):
        results.clear()
        peak = meters.watch_memory(device)
        seconds = meters.seconds(lambda: results.extend(call()), device)
        extra = max(0, peak() - sum(result.nbytes for result in results)) if peak else None
        if seconds > 1:
            break
    return Trial([result.detach() for result in results], seconds, extra)


def prepare_peer(
    name: str, index: int, arguments: Arguments, upstream: Tensor | None, device: str, threads: int
) -> Trial:
    torch.set_num_threads(threads)
    peer = WORKLOADS[name].peers[index]
    function = peer.load()
    # mmcv misreads any other layout.
    dense = tree_map_only(Tensor, Tensor.contiguous, (peer.convert(*arguments), upstream))
    call = _ready[peer.name] = bind(function, *place(dense, device))
    if peer.compiles:
        call()
    trial = try_out(call, device)
    trial.results = [result.cpu() for result in trial.results] if peer.same_work else []
    return trial


def time_peer(peer: str, device: str, repeats: int) -> float:
    return meters.seconds(_ready[peer], device, repeats)


def release_peers() -> None:
    _ready.clear()
