"""Compiled operators for mmdet and mmrotate.

The bridge imports this package in every interpreter at start-up, so it must import nothing itself.
"""

__version__ = "0.1.0"
