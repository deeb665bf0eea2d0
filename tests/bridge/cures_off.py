"""Runs the tests marked `needs_a_cure` again with the cures off, where each must fail."""

import subprocess
import sys

import pytest

from mmrot_ops.bridge.cures import CURES

CURES_OFF = """
import sys, pytest
from mmrot_ops.bridge.cures import CURES
CURES[:] = [cure for cure in CURES if cure.before]  # without which mmrotate does not import
sys.exit(pytest.main([*sys.argv[1:], "-q", "-m", "xfail", "-p", "no:cacheprovider"]))
"""
needs_a_cure = pytest.mark.xfail(all(cure.before for cure in CURES), reason="the cures are off", strict=True)


def assert_the_faults_show(*files):
    done = subprocess.run([sys.executable, "-c", CURES_OFF, *files], capture_output=True, text=True)
    assert done.returncode == 0 and "xfailed" in done.stdout, done.stdout[-4000:]
