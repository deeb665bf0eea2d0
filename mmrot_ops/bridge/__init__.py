"""Supplies `mmcv._ext`, and cures upstream faults as their modules are imported."""


def install() -> None:
    """Install the import hooks."""
