"""The `mmdet` extra: its own mmcv-lite and mmdet, and no mmrotate. pip fetches the two."""

import os
import re
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from tests.support.commands import ROOT

EXTRA = re.search(r"^mmdet = (.*)", (ROOT / "pyproject.toml").read_text(), re.MULTILINE)[1]
PINS = dict(re.findall(r'"([\w-]+)==([^"]+)"', EXTRA))
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT)}


def packages_of(folder):
    return Path(sysconfig.get_path("purelib", vars={"base": folder}))


def mmdet_environment(folder):
    """It links to all else of this one's, so that torch is not installed again."""
    venv.create(folder, symlinks=True)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    subprocess.run([*pip, "--target", packages_of(folder), *map("==".join, PINS.items())], check=True)
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not entry.name.startswith(("mmcv", "mmdet", "mmrotate", "mmcls", "__pycache__")):
            (packages_of(folder) / entry.name).symlink_to(entry)
    return folder


def run_in(folder, *arguments, python=None):
    command = [python or folder / "bin/python", *arguments]
    return subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True, timeout=600)
