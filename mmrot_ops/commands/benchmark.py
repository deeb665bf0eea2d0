"""Time the ops beside their peers."""

import argparse
from collections.abc import Sequence


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The benchmark parses its own, so `run` is handed the command line as it stands."""


def run(argv: Sequence[str]) -> int:
    from ..benchmark import main

    return main(argv)
