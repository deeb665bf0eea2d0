"""Runs the commands as a user would."""

import os
import subprocess
import sys
from pathlib import Path

from mmrot_ops.cli import main

ROOT = Path(__file__).parents[2]
TINY = Path(__file__).with_name("tiny.py")
OLD_CHECKPOINT = ROOT / "tests/checkpoints/format_1.pth"


def run(*arguments):
    return main([str(argument) for argument in arguments])


def run_python(*arguments, **variables):
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | variables
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
