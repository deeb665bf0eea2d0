"""Tells the user when a twin is no faster than the stock head."""

import functools

from mmengine import print_log


@functools.cache
def note_stock_code(twin: str, stage: str) -> None:
    """Once for each class and stage."""
    print_log(f"{twin} has an option that is not fused, so it runs the stock code in {stage}", "current")
