"""Compiled operators for mmdet and mmrotate.

A `.pth` file imports this package in every interpreter at start-up, so it must import only the bridge.
"""

from . import bridge

__version__ = "0.1.0"

# No `.pth` file is read from a `--target` folder or from PYTHONPATH.
bridge.install()
