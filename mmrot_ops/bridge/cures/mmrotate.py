"""Faults of mmrotate."""

import collections.abc
import itertools
from types import SimpleNamespace
from typing import Any

from ._hook import cure

RELEASED = ">=1.0.0rc0,<=1.0.0rc1"


@cure(
    "mmrotate.models.detectors.refine_single_stage",
    RELEASED,
    "imports Sequence from collections, which fails on Python 3.10 and later",
    before=True,
)
def alias_sequence(module: Any) -> None:
    collections.Sequence = collections.abc.Sequence  # type: ignore[attr-defined]


@cure(
    "mmrotate.evaluation.functional.mean_ap",
    RELEASED,
    "DOTAMetric spends seconds starting four processes for milliseconds of work",
)
def score_in_process(module: Any) -> None:
    pool = SimpleNamespace(starmap=lambda f, rows: list(itertools.starmap(f, rows)), close=lambda: None)
    module.get_context = lambda method: SimpleNamespace(Pool=lambda processes: pool)
