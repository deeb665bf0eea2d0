"""Check the installation."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run() -> int:
    from ..doctor import doctor

    return doctor()
