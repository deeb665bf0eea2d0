"""The operators as functions. They need torch alone."""

from .active_rotated_filter import active_rotated_filter

__all__ = [
    "active_rotated_filter",
]
