"""Runs one workload: checks every peer's results against ours, then times all in turns."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from . import contender, meters
from .agreement import Disagreement
from .interpreter import Here, Interpreter
from .workload import Arguments, Peer, Workload

SHORTEST_TURN = 0.02  # seconds; quicker calls are repeated
ALLOWANCE = 3  # seconds of timing, after which a contender takes no more turns


@dataclass
class Clock:
    """The best time of one contender."""

    run: Callable[[int], float]
    best: float = math.inf
    spent: float = 0

    def take_turn(self) -> None:
        if self.spent < ALLOWANCE:
            repeats = max(1, int(SHORTEST_TURN / self.best))
            seconds = self.run(repeats)
            self.best, self.spent = min(self.best, seconds), self.spent + seconds * repeats


@dataclass
class PeerResult:
    peer: Peer
    seconds: float | None = None
    extra_bytes: int | None = None
    excused: int = 0
    absence: str | None = None
    failure: str | None = None


@dataclass
class Result:
    workload: Workload
    seconds: float
    one_thread_seconds: float | None
    floor_seconds: float
    extra_bytes: int | None
    moved_bytes: int
    """The arguments and the results, each counted once."""
    peers: list[PeerResult] = field(default_factory=list)


@dataclass
class Race:
    device: str
    threads: int
    rounds: int
    mmcv: Interpreter

    def _upstream(self, workload: Workload, arguments: Arguments) -> Tensor | None:
        if not any(isinstance(t, Tensor) and t.requires_grad for t in tree_leaves(arguments)):
            return None
        with torch.no_grad():
            output = tree_leaves(workload.ours()(*contender.place(arguments, self.device)))[0]
        return torch.empty_like(output, device="cpu").uniform_(0.5, 1.5)

    def _time_here(self, call: contender.Call, threads: int, repeats: int) -> float:
        torch.set_num_threads(threads)
        seconds = meters.seconds(call, self.device, repeats)
        torch.set_num_threads(self.threads)
        return seconds

    def _enter(
        self,
        workload: Workload,
        index: int,
        arguments: Arguments,
        upstream: Tensor | None,
        ours: Sequence[Tensor],
    ) -> tuple[PeerResult, Clock | None]:
        peer = workload.peers[index]
        place = self.mmcv if peer.needs_mmcv else Here()
        step = peer.cpu_slice if self.device == "cpu" else 1
        if step > 1:
            arguments = (arguments[0][::step].contiguous(), *arguments[1:])
            ours = contender.bind(workload.ours(), arguments, None)()
        try:
            trial = place.call(
                contender.prepare_peer, workload.name, index, arguments, upstream, self.device, self.threads
            )
            excused = workload.check(arguments, ours, trial.results) if peer.same_work else 0
        except ImportError as error:
            return PeerResult(peer, absence=str(error)), None
        except Disagreement as error:
            return PeerResult(peer, failure=f"results disagree: {error}"), None
        except RuntimeError as error:
            return PeerResult(peer, failure=str(error)), None
        clock = Clock(
            partial(place.call, contender.time_peer, peer.name, self.device), trial.seconds, trial.seconds
        )
        return PeerResult(peer, extra_bytes=trial.extra_bytes, excused=excused), clock

    def run(self, workload: Workload, with_peers: bool = True) -> Result:
        torch.manual_seed(0)
        torch.set_num_threads(self.threads)
        torch.backends.cudnn.allow_tf32 = False  # The peers multiply in full float32.
        arguments = workload.make()
        upstream = self._upstream(workload, arguments)
        placed, placed_upstream = contender.place((arguments, upstream), self.device)
        call = contender.bind(workload.ours(), placed, placed_upstream)
        trial = contender.try_out(call, self.device)
        results = [result.cpu() for result in trial.results]
        chosen = [i for i, peer in enumerate(workload.peers) if with_peers and self.device in peer.devices]
        peers = [
            self._enter(workload, i, contender.place(arguments, "cpu"), upstream, results) for i in chosen
        ]

        ours = Clock(partial(self._time_here, call, self.threads), trial.seconds)
        floor = Clock(partial(self._time_here, partial(workload.floor, placed, trial.results), self.threads))
        alone = Clock(partial(self._time_here, call, 1)) if self.device == "cpu" else None
        for contestant in [ours, *(clock for _, clock in peers), alone, floor] * self.rounds:
            if contestant:
                contestant.take_turn()

        for entry, clock in peers:
            if clock:
                entry.seconds = clock.best * (entry.peer.cpu_slice if self.device == "cpu" else 1)
                (self.mmcv if entry.peer.needs_mmcv else Here()).call(contender.release_peers)
        moved = sum(t.nbytes for t in tree_leaves((arguments, upstream, results)) if isinstance(t, Tensor))
        one_thread = alone.best if alone else None
        return Result(
            workload, ours.best, one_thread, floor.best, trial.extra_bytes, moved, [p for p, _ in peers]
        )
