"""What a row of the benchmark is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from . import agreement

Arguments = tuple[Any, ...]
# Does the imports and the set-up, untimed, and returns the function to time.
Loader = Callable[[], Callable[..., Any]]


@dataclass(frozen=True)
class Peer:
    name: str
    load: Loader
    convert: Callable[..., Arguments] = lambda *arguments: arguments
    """From our arguments to the peer's, untimed."""
    devices: tuple[str, ...] = ("cpu", "cuda")
    needs_mmcv: bool = False
    """It runs in the peer's interpreter: on the compiled mmcv, and once more on our bridge."""
    same_work: bool = True
    """False for a yardstick, whose results are not ours."""
    compiles: bool = False
    """Its first call is not timed."""
    cpu_slice: int = 1
    """On a CPU it takes every n-th row of the first argument, and its time is multiplied by n."""
    tenfold_slice: int = 1
    slow: bool = False
    """At ten times the size it would take too long on a CPU."""

    def at_tenfold(self) -> "Peer":
        devices = tuple(device for device in self.devices if not (self.slow and device == "cpu"))
        return replace(self, devices=devices, cpu_slice=self.tenfold_slice)

    def slice_on(self, device: str) -> int:
        return self.cpu_slice if device == "cpu" else 1


def write_results(arguments: Arguments, results: Sequence[Tensor]) -> list[Tensor]:
    return [torch.zeros_like(result) for result in results]


def copy_results(arguments: Arguments, results: Sequence[Tensor]) -> list[Tensor]:
    return [result.clone() for result in results]


def sort_scores(arguments: Arguments, results: Sequence[Tensor]) -> list[Tensor]:
    return list(arguments[1].sort(descending=True))


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    make: Callable[[], Arguments]
    """Where a tensor requires a gradient, the backward pass is timed too."""
    ours: Callable[[], partial]
    peers: Sequence[Peer] = ()
    check: agreement.Check = agreement.equal
    floor: Callable[[Arguments, Sequence[Tensor]], list[Tensor]] = write_results
    devices: tuple[str, ...] = ("cpu", "cuda")
    amp: bool = False
    """It runs under autocast, in float16."""

    def compares(self, peer: Peer, bridged: bool) -> bool:
        """Under AMP mmcv computes even coordinates in float16, so its results are no standard."""
        return peer.same_work and (bridged or not self.amp)
