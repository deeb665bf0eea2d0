"""Runs inside the emulator, where a change of schedule stands for a GPU's changing timing."""

import pytest
import torch

from tests.emulator import schedules
from tests.ops.test_table import ROWS
from tests.support.compare import evaluate


@pytest.mark.parametrize("row, case", [pytest.param(r, c, id=f"{r.name}-{c}") for r in ROWS for c in r.cases])
def test_the_order_of_threads_and_blocks_changes_no_bit(row, case, monkeypatch):
    runs = []
    torch.use_deterministic_algorithms(True)
    try:
        for descending in (False, True):
            schedules.apply(monkeypatch, descending, schedules.WIDE)
            runs.append(evaluate(row.op, row, row.arguments(case)))
    finally:
        torch.use_deterministic_algorithms(False)
    torch.testing.assert_close(*runs, rtol=0, atol=0)
