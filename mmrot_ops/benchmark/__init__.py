"""Times the ops, and whole detectors, beside their peers. docs/speed.md gives the method."""

from .command import main

__all__ = ["main"]
