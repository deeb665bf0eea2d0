"""Checks every contender's results against ours, then times all in turns.

Each runs in a child interpreter, so that an error, a crash or a stall costs one figure and not the run.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from . import contender, meters
from .agreement import Disagreement
from .contender import Trial
from .interpreter import Interpreter
from .workload import Arguments, Workload

SHORTEST_TURN = 0.02  # seconds; quicker calls are repeated


@dataclass
class Entry:
    """One contender's best time, or why it has none."""

    place: str
    """The name of its interpreter."""
    key: str
    threads: int
    seconds: float | None = None
    spent: float = 0
    extra_bytes: int | None = None
    excused: int = 0
    absence: str | None = None
    failure: Exception | None = None

    @property
    def counted(self) -> float | None:
        """A contender that disagrees with us is timed, but gets no ratio."""
        return None if self.failure else self.seconds

    @property
    def reason(self) -> str:
        return str(self.failure).strip().splitlines()[-1]


@dataclass
class Rival:
    entry: Entry
    bridge: Entry | None = None
    """The peer's own Python, on our kernels."""
    same_work: bool = True
    step: int = 1
    """It was timed on every n-th row."""


@dataclass
class Result:
    name: str
    title: str
    ours: Entry
    floor: Entry | None = None
    one_thread: Entry | None = None
    moved_bytes: int = 0
    """The arguments and the results, each counted once."""
    rivals: list[Rival] = field(default_factory=list)
    note: str = ""

    def entries(self) -> list[Entry]:
        return [self.ours, *(e for rival in self.rivals for e in (rival.entry, rival.bridge) if e)]


@dataclass
class Race:
    device: str
    threads: int
    rounds: int
    patience: float
    """Seconds, after which a contender that has not answered has failed."""
    places: dict[str, Interpreter]

    def attempt(self, entry: Entry, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call in the entry's interpreter. On an error, note it in the entry and return None."""
        place = self.places[entry.place]
        try:
            return place.call(function, *arguments, timeout=self.patience)
        except ImportError as error:
            entry.seconds, entry.absence = None, str(error)
        except TimeoutError as error:
            entry.seconds, entry.failure = None, error
        except RuntimeError as error:
            entry.seconds, entry.failure = None, error
            try:  # After a kernel's fault, CUDA refuses all further work of the process.
                place.call(meters.seconds, int, self.device, timeout=self.patience)
            except (RuntimeError, TimeoutError):
                place.close()
        return None

    def enter(self, entry: Entry, function: Callable[..., Trial], *arguments: Any) -> Trial | None:
        if trial := self.attempt(entry, function, *arguments, self.device, self.threads):
            entry.seconds, entry.spent, entry.extra_bytes = trial.seconds, trial.seconds, trial.extra_bytes
        return trial

    def take_turns(self, entries: Sequence[Entry], allowance: float) -> None:
        """An entry takes no more turns once it has run for `allowance` seconds."""
        for entry in [*entries] * self.rounds:
            if entry.seconds is not None and entry.spent < allowance:
                best, repeats = entry.seconds, max(1, int(SHORTEST_TURN / entry.seconds))
                if seconds := self.attempt(
                    entry, contender.time, entry.key, self.device, entry.threads, repeats
                ):
                    entry.seconds, entry.spent = min(best, seconds), entry.spent + seconds * repeats
        for entry in entries:
            if entry.seconds is not None:
                self.attempt(entry, contender.release)

    def _challenge(
        self, workload: Workload, index: int, place: str, arguments: Arguments, ours: Trial
    ) -> Entry:
        peer, bridged, expected = workload.peers[index], place == "bridge", ours.results
        entry = Entry(place, peer.name, self.threads)
        if (step := peer.slice_on(self.device)) > 1:
            arguments = (arguments[0][::step].contiguous(), *arguments[1:])
            expected = contender.bind(workload.ours(), arguments, None)()
        trial = self.enter(
            entry, contender.enter_peer, workload.name, index, bridged, (arguments, ours.upstream)
        )
        if trial and workload.compares(peer, bridged):
            try:
                entry.excused = workload.check(arguments, expected, trial.results)
            except Exception as error:  # Results of the wrong number or kind trip the check itself.
                entry.failure = Disagreement(f"results disagree: {error}")
        return entry

    def run(self, workload: Workload, with_peers: bool = True) -> Result:
        torch.manual_seed(0)
        arguments = workload.make()
        entry = partial(Entry, "ours")
        ours, floor = entry(contender.OURS, self.threads), entry(contender.FLOOR, self.threads)
        one_thread = entry(contender.OURS, 1)
        result = Result(workload.name, workload.title, ours, floor, one_thread)
        trial = self.enter(ours, contender.enter_ours, workload.name, arguments)
        if trial is None:
            ours.absence, ours.failure = None, ours.failure or ImportError(ours.absence)
            return result
        floor.seconds, one_thread.seconds = math.inf, math.inf if self.device == "cpu" else None
        moved = tree_leaves((arguments, trial.upstream, trial.results))
        result.moved_bytes = sum(t.nbytes for t in moved if isinstance(t, Tensor))
        for index, peer in enumerate(workload.peers):
            if with_peers and self.device in peer.devices:
                places = ["mmcv", "bridge"][: 1 + peer.same_work] if peer.needs_mmcv else ["others"]
                theirs, *bridged = (
                    self._challenge(workload, index, place, arguments, trial) for place in places
                )
                bridge = bridged[0] if bridged else None
                result.rivals.append(Rival(theirs, bridge, peer.same_work, peer.slice_on(self.device)))
        self.take_turns([*result.entries(), one_thread, floor], allowance=3)
        return result
