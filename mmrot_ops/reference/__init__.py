"""Every op in plain torch, written from its definition. Each has its op's name and arguments."""

from .active_rotated_filter import active_rotated_filter

__all__ = [
    "active_rotated_filter",
]
