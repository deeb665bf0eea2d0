"""Brings a learning-rate schedule to the point at which a run is resumed."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from mmengine.optim import OptimWrapperDict
from mmengine.runner import EpochBasedTrainLoop, Runner


class Schedule:
    """The schedule that a runner's config gives, taken before a checkpoint overwrites it.

    A scheduler's saved state holds the length of the first run, and each value is worked out from the one
    before. So a run that is made longer would stay at its last, lowest rate.
    """

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._states = [dict(scheduler.state_dict()) for scheduler in self._schedulers()]
        self._values = [{k: v for k, v in group.items() if k != "params"} for group in self._groups()]

    def _schedulers(self) -> list[Any]:
        schedulers = self._runner.param_schedulers or []
        return (
            [s for part in schedulers.values() for s in part]
            if isinstance(schedulers, Mapping)
            else schedulers
        )

    def _groups(self) -> Iterator[dict]:
        wrapper = self._runner.optim_wrapper
        for part in wrapper.values() if isinstance(wrapper, OptimWrapperDict) else [wrapper]:
            yield from part.param_groups

    def replay(self) -> None:
        """Step through it from the start, as an unbroken run with this config would have."""
        schedulers, runner = self._schedulers(), self._runner
        if any(getattr(scheduler, "need_val_args", False) for scheduler in schedulers):
            # The scores that moved it are gone, so it goes on from where it stood.
            for scheduler, state in zip(schedulers, self._states, strict=True):
                scheduler.end = state["end"]
            return
        for scheduler, state in zip(schedulers, self._states, strict=True):
            scheduler.load_state_dict(state)
        for group, values in zip(self._groups(), self._values, strict=True):
            group.update(values)
        epoch_length = len(runner.train_dataloader)
        by_epochs = isinstance(runner.train_loop, EpochBasedTrainLoop)
        in_order = sorted(schedulers, key=lambda scheduler: scheduler.by_epoch)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Detected call of")  # ... a scheduler before its optimizer.
            for step in range(1, 1 + (runner.epoch * epoch_length if by_epochs else runner.iter)):
                ends_an_epoch = by_epochs and step % epoch_length == 0
                for scheduler in in_order:
                    if ends_an_epoch or not scheduler.by_epoch:
                        scheduler.step()

    def has_ended(self) -> bool:
        """Whether steps remain, and no scheduler will move the rate in them."""
        schedulers = self._schedulers()
        unfinished = self._runner.iter < self._runner.max_iters
        return unfinished and bool(schedulers) and all(s._global_step >= s.end for s in schedulers)
